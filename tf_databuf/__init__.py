"""The stateful data layer of a TensorFlow training job.

Importing the package is instant: TensorFlow is imported when the first name that needs it is used.
"""

from tf_databuf._lazy import lazy_getattr

__version__ = "0.1.0"

_MODULE_OF = {
    "load_ops": "_native",
    "snapshot": "snapshots",
    "materialize": "snapshots",
    "Snapshot": "snapshots",
    "legacy_snapshot": "snapshots",
    "import_snapshot": "snapshots",
    "COMPRESSION_NONE": "snapshots",
    "COMPRESSION_GZIP": "snapshots",
    "COMPRESSION_SNAPPY": "snapshots",
    "DataBuffer": "buffers",
    "PrioritizedBuffer": "buffers",
    "TrajectoryBuffer": "buffers",
    "Barrier": "sequences",
    "SequenceQueueingStateSaver": "sequences",
    "batch_sequences_with_states": "sequences",
    "segment": "sequences",
    "CarryState": "sequences",
    "bucketed": "buckets",
    "buckets": "buckets",
    "DataLoader": "loader",
    "Dataset": "loader",
    "Checkpointer": "training",
    "fit": "training",
}

__all__ = list(_MODULE_OF)
__getattr__ = lazy_getattr(__name__, _MODULE_OF)


def __dir__() -> list[str]:
    return sorted(__all__)
