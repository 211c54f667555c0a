"""TensorFlow's private names for what its own snapshots store."""

from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from tensorflow.core.protobuf import snapshot_pb2, struct_pb2
from tensorflow.python.saved_model import nested_structure_coder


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
