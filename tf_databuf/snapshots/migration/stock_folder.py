"""Finds its way in what tf.data's `snapshot`, `save` and older `snapshot` have written."""

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private, paths

_METADATA = "snapshot.metadata"
_SPEC = "dataset_spec.pb"
_MAX_DESCRIPTION_BYTES = 64 << 20

# Version 1 is the older transformation's: one sequence of files with a framing of its own. Version
# 2 has a folder of TFRecord files for each shard, and starts new files at every checkpoint.
OLDER_VERSION, TFRECORD_VERSION = 1, 2

_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6)
_ZLIB_HEADER = b"\x78"
# A length, then a message whose first tensor starts with its dtype. Snappy's has no dtypes.
_OLDER_RAW_HEADER = re.compile(rb".{8}\x0a[\x80-\xff]*[\x00-\x7f]\x08", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class StockFolder:
    """A finished stock snapshot."""

    path: str  # Holds its metadata.
    record: Any
    shards: list[list[str]]  # The files of each, in the order of writing.

    @classmethod
    def find(cls, source: str) -> "StockFolder":
        """The one in `source`, or in the only folder below it that has one."""
        if not tf.io.gfile.isdir(source):
            raise tf.errors.NotFoundError(None, None, f"There is no folder {source}.")
        is_root = not tf.io.gfile.exists(f"{source}/{_METADATA}")
        folders = [f"{source}/{name}" for name in _names_in(source)] if is_root else [source]
        records = {folder: record for folder in folders if (record := _record_in(folder))}
        finished = [folder for folder, record in records.items() if record.finalized]
        if not records:
            raise ValueError(
                f"{source} holds nothing that Dataset.snapshot or Dataset.save wrote, or its "
                f"{_METADATA} is damaged. tdb.Snapshot.open opens tf_databuf's own snapshots, and "
                "tdb.materialize(tf.data.Dataset.load(...), path) converts a distributed save."
            )
        if not finished:
            raise ValueError(f"The snapshot in {source} was never finished, so rows are missing.")
        if len(finished) > 1:
            raise ValueError(f"{source} holds several snapshots. Pass one of {finished}.")
        (path,) = finished
        return cls(path, records[path], _shards_of(path, records[path]))

    @property
    def dtypes(self) -> list[tf.DType]:
        try:
            return [tf.as_dtype(dtype) for dtype in self.record.dtype]
        except TypeError:
            raise damage(self.path, f"{self.record.dtype} are not all dtypes.") from None

    def saved_spec(self) -> Any:
        """The element spec that `Dataset.save` left, or None."""
        return _tf_private.files.parse_stock_spec(_description(f"{self.path}/{_SPEC}"))

    @contextlib.contextmanager
    def readable(self) -> Iterator["StockFolder"]:
        """This snapshot, with every file of the older version alone in a folder.

        TensorFlow reads that version by the folder, and fails when it moves on to a second file.
        """
        if self.record.version != OLDER_VERSION or len(self.shards[0]) == 1:
            yield self
            return
        if paths.is_url(self.path):
            raise ValueError(f"{self.path} has several files of the older kind. Copy it to a disk.")
        with tempfile.TemporaryDirectory() as folder:
            links = [f"{folder}/{i}/00000000.snapshot" for i in range(len(self.shards[0]))]
            for file, link in zip(self.shards[0], links, strict=True):
                os.mkdir(os.path.dirname(link))
                os.symlink(file, link)
            yield dataclasses.replace(self, shards=[links])

    def compression(self) -> str:
        """TensorFlow's name for it. Nothing records it, but a file's first bytes tell."""
        with tf.io.gfile.GFile(self.shards[0][0], "rb") as file:
            head = file.read(32)
        if head.startswith(_GZIP_HEADER):
            return "GZIP"
        if self.record.version == OLDER_VERSION:
            return "" if _OLDER_RAW_HEADER.match(head) else "SNAPPY"
        if head[4:8] == bytes(4):  # The high half of a record's length.
            return ""
        return "ZLIB" if head.startswith(_ZLIB_HEADER) else "SNAPPY"


def is_stock(path: str) -> bool:
    """Whether `path` is a stock snapshot, or holds such snapshots and no others."""
    with contextlib.suppress(tf.errors.OpError, UnicodeError):  # gfile lists only UTF-8 names.
        folders = [path, *(f"{path}/{name}" for name in _names_in(path))]
        described = (folder for folder in folders if _description(f"{folder}/{_METADATA}"))
        return {_record_in(folder) is not None for folder in described} == {True}
    return False


def damage(path: str, problem: str) -> tf.errors.DataLossError:
    return tf.errors.DataLossError(None, None, f"The stock snapshot {path} is damaged: {problem}")


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(name.rstrip("/") for name in tf.io.gfile.listdir(folder))
    except tf.errors.NotFoundError:
        return []


def _description(path: str) -> bytes:
    """Empty if there is no such file, or if it is too large to be what its name says."""
    if not tf.io.gfile.exists(path) or tf.io.gfile.stat(path).length > _MAX_DESCRIPTION_BYTES:
        return b""
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def _record_in(folder: str) -> Any:
    return _tf_private.files.parse_stock_metadata(_description(f"{folder}/{_METADATA}"))


def _numbered(folder: str, ending: str) -> list[str]:
    """The paths in `folder` that are a number and `ending`, by number."""
    matches = (re.fullmatch(rf"(-?\d+)\.{ending}", name) for name in _names_in(folder))
    in_order = sorted(filter(None, matches), key=lambda match: int(match[1]))
    return [f"{folder}/{match[0]}" for match in in_order]


def _shards_of(path: str, record: Any) -> list[list[str]]:
    if record.version not in (OLDER_VERSION, TFRECORD_VERSION):
        raise ValueError(
            f"{path} has version {record.version} of tf.data's format, and only versions 1 and 2 "
            "can be imported. Pass a dataset that reads it to tdb.materialize."
        )
    if not re.fullmatch(r"\w+", record.run_id):
        raise damage(path, f"{record.run_id!r} is not the name of a run.")
    run = f"{path}/{record.run_id}"
    if not tf.io.gfile.isdir(run):
        raise damage(path, f"{run} is missing.")
    if record.version == OLDER_VERSION:
        files = _numbered(run, "snapshot")
        if not files or files[-1] != f"{run}/{len(files) - 1:08d}.snapshot":
            raise damage(path, f"files of {run} are missing.")
        return [files]
    shards = [_numbered(shard, "snapshot") for shard in _numbered(run, "shard")]
    if not all(shards):
        raise damage(path, f"a shard of {run} has no files.")
    return shards
