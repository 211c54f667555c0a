"""TensorFlow's reads of files, and what its own snapshots store."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from tensorflow.core.protobuf import snapshot_pb2, struct_pb2
from tensorflow.python.data.ops import readers
from tensorflow.python.framework import ops
from tensorflow.python.lib.io import file_io
from tensorflow.python.ops import gen_io_ops
from tensorflow.python.saved_model import nested_structure_coder


def audit_files(opened: str, listed: str, globbed: str) -> None:
    """Has tf.io.gfile, and the file readers when run eagerly, raise audit events as Python does.

    `opened` comes with a name and a mode, `listed` with a folder and `globbed` with a pattern.
    """

    def precede(owner: Any, name: str, note: Callable[..., object]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def audited(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(TypeError):  # The call will say what is wrong with it.
                note(*args, **kwargs)
            return function(*args, **kwargs)

        setattr(owner, name, audited)

    def open_file(self: Any, name: Any, mode: str, *_: Any, **__: Any) -> None:
        sys.audit(opened, name, mode)

    def copy(source: Any, target: Any, *_: Any) -> None:
        sys.audit(opened, source, "r")
        sys.audit(opened, target, "w")

    def read(filename: Any, *_: Any, **__: Any) -> None:
        if tf.executing_eagerly():
            for names in tf.nest.flatten(filename):
                names = names.numpy() if isinstance(names, ops.EagerTensor) else names
                for name in getattr(names, "flat", [names]):
                    sys.audit(opened, name, "r")

    native = file_io._pywrap_file_io
    precede(file_io.FileIO, "__init__", open_file)
    precede(native, "CopyFile", copy)
    precede(native, "GetChildren", functools.partial(sys.audit, listed))
    precede(native, "GetMatchingFiles", functools.partial(sys.audit, globbed))
    precede(gen_io_ops, "read_file", read)
    precede(readers, "_create_or_validate_filenames_dataset", read)


def parse_stock_metadata(encoded: bytes) -> Any:
    """The record in a stock snapshot.metadata, or None if the bytes are something else."""
    try:
        record = snapshot_pb2.SnapshotMetadataRecord.FromString(encoded)
    except DecodeError:
        return None
    return record if record.run_id else None


def parse_stock_spec(encoded: bytes) -> Any:
    """The spec in a dataset_spec.pb, or None. It is a protocol buffer: nothing is imported."""
    try:
        return nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(encoded))
    except (DecodeError, nested_structure_coder.NotEncodableError, TypeError, ValueError):
        return None
