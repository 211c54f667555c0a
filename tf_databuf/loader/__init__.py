"""Batches from Python code, made by worker processes and handed over in shared memory.

Workers import this package, and run `serve`. Nothing that it imports may import TensorFlow, and
so `DataLoader` is loaded on first use.
"""

from typing import TYPE_CHECKING

from tf_databuf._lazy import lazy_getattr
from tf_databuf.loader.dataset import ArrayDataset, Dataset

if TYPE_CHECKING:
    from tf_databuf.loader.data_loader import DataLoader

__all__ = ["ArrayDataset", "DataLoader", "Dataset"]

# An audit event: processes that may be running already begin to work for the calling thread.
WORKERS_EVENT = "tf_databuf.workers"

__getattr__ = lazy_getattr(__name__, {"DataLoader": "data_loader"})
