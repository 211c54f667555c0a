"""The stateful data layer of a TensorFlow training job.

Importing the package is instant: TensorFlow is imported when the first name that needs it is used.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULE_OF = {
    "load_ops": "_native",
    "snapshot": "snapshots",
    "materialize": "snapshots",
    "Snapshot": "snapshots",
    "DataBuffer": "buffers",
    "PrioritizedBuffer": "buffers",
    "TrajectoryBuffer": "buffers",
    "Barrier": "sequences",
    "SequenceQueueingStateSaver": "sequences",
    "batch_sequences_with_states": "sequences",
    "segment": "sequences",
    "CarryState": "sequences",
    "bucketed": "buckets",
    "DataLoader": "loader",
    "Dataset": "loader",
    "Checkpointer": "training",
    "fit": "training",
}

__all__ = [*_MODULE_OF, "buckets"]


def __getattr__(name: str) -> Any:
    if name == "buckets":
        return importlib.import_module(f"{__name__}.buckets")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
