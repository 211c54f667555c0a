"""Batches from Python code, made by worker processes and handed over in shared memory.

Workers import this package, and run `serve`. Nothing that it imports may import TensorFlow, and
so `DataLoader` is loaded on first use.
"""

from typing import TYPE_CHECKING, Any

from tf_databuf.loader.dataset import Dataset

if TYPE_CHECKING:
    from tf_databuf.loader.data_loader import DataLoader

__all__ = ["DataLoader", "Dataset"]


def __getattr__(name: str) -> Any:
    if name != "DataLoader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tf_databuf.loader.data_loader import DataLoader

    return DataLoader
