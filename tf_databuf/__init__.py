"""The stateful data layer of a TensorFlow training job.

Importing the package is instant: TensorFlow is imported when the first name that needs it is used.
"""

from typing import TYPE_CHECKING

from tf_databuf._keras_registry import register_layers as _register_layers
from tf_databuf._lazy import lazy_getattr
from tf_databuf._platform import require_linux as _require_linux

__version__ = "0.2.0"

_require_linux()  # An install stops here too, because setup.py imports the package.

_MODULE_OF = {
    "load_ops": "_native",
    "snapshot": "snapshots",
    "materialize": "snapshots",
    "from_parquet": "snapshots",
    "keyed": "snapshots",
    "Snapshot": "snapshots",
    "configure_storage": "cloud.settings",
    "concat": "views.joining",
    "pack": "streams.packing",
    "mix": "streams.mixing",
    "legacy_snapshot": "snapshots",
    "import_snapshot": "snapshots",
    "COMPRESSION_NONE": "snapshots",
    "COMPRESSION_GZIP": "snapshots",
    "COMPRESSION_SNAPPY": "snapshots",
    "DataBuffer": "buffers",
    "PrioritizedBuffer": "buffers",
    "TrajectoryBuffer": "buffers",
    "RateLimit": "buffers",
    "Barrier": "sequences",
    "SequenceQueueingStateSaver": "sequences",
    "batch_sequences_with_states": "sequences",
    "segment": "sequences",
    "CarryState": "sequences",
    "bucketed": "buckets",
    "buckets": "buckets",
    "DataLoader": "loader",
    "Dataset": "loader",
    "ArrayDataset": "loader",
    "random_map": "randomness",
    "Checkpointer": "training",
    "fit": "training",
    "load_weights": "training",
}

__all__ = list(_MODULE_OF)

if TYPE_CHECKING:  # For type checkers and editors, which also report a misspelt name.
    from tf_databuf import buckets as buckets
    from tf_databuf._native import load_ops as load_ops
    from tf_databuf.buckets import bucketed as bucketed
    from tf_databuf.buffers import DataBuffer as DataBuffer
    from tf_databuf.buffers import PrioritizedBuffer as PrioritizedBuffer
    from tf_databuf.buffers import RateLimit as RateLimit
    from tf_databuf.buffers import TrajectoryBuffer as TrajectoryBuffer
    from tf_databuf.cloud.settings import configure_storage as configure_storage
    from tf_databuf.loader import ArrayDataset as ArrayDataset
    from tf_databuf.loader import DataLoader as DataLoader
    from tf_databuf.loader import Dataset as Dataset
    from tf_databuf.randomness import random_map as random_map
    from tf_databuf.sequences import Barrier as Barrier
    from tf_databuf.sequences import CarryState as CarryState
    from tf_databuf.sequences import SequenceQueueingStateSaver as SequenceQueueingStateSaver
    from tf_databuf.sequences import batch_sequences_with_states as batch_sequences_with_states
    from tf_databuf.sequences import segment as segment
    from tf_databuf.snapshots.keys.own_keys import keyed as keyed
    from tf_databuf.snapshots.migration.legacy import COMPRESSION_GZIP as COMPRESSION_GZIP
    from tf_databuf.snapshots.migration.legacy import COMPRESSION_NONE as COMPRESSION_NONE
    from tf_databuf.snapshots.migration.legacy import COMPRESSION_SNAPPY as COMPRESSION_SNAPPY
    from tf_databuf.snapshots.migration.legacy import legacy_snapshot as legacy_snapshot
    from tf_databuf.snapshots.migration.stock_import import import_snapshot as import_snapshot
    from tf_databuf.snapshots.stored import Snapshot as Snapshot
    from tf_databuf.snapshots.writing.materializing import from_parquet as from_parquet
    from tf_databuf.snapshots.writing.materializing import materialize as materialize
    from tf_databuf.snapshots.writing.transformation import snapshot as snapshot
    from tf_databuf.streams.mixing import mix as mix
    from tf_databuf.streams.packing import pack as pack
    from tf_databuf.training import Checkpointer as Checkpointer
    from tf_databuf.training import fit as fit
    from tf_databuf.training import load_weights as load_weights
    from tf_databuf.views.joining import concat as concat
else:
    __getattr__ = lazy_getattr(__name__, _MODULE_OF)

_register_layers()


def __dir__() -> list[str]:
    return sorted(__all__)
