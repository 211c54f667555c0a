"""Pickles an array so that all workers read the same memory: a file's, or the shipment's."""

import functools
import os
from typing import Any

import numpy as np


def reduce_array(array: np.ndarray) -> Any:
    """NumPy itself would put a strided or file-backed array into the pickle, for each to copy."""
    root: Any = array
    while hasattr(root.base, "base"):  # NumPy's stride tricks put other objects in the chain.
        root = root.base
    if isinstance(root, np.memmap) and root.mode != "c" and os.path.isfile(root.filename or ""):
        offset = root.offset + array.ctypes.data - root.ctypes.data
        mode = "r+" if array.flags.writeable else "r"
        return _map_array, (root.filename, mode, array.shape, array.dtype, offset, array.strides)
    plain = np.asarray(array)
    if plain.flags.forc:
        return plain.__reduce_ex__(5)
    reaches = [(size - 1) * stride for size, stride in zip(plain.shape, plain.strides, strict=True)]
    extent = sum(map(abs, reaches)) + plain.itemsize
    if extent >= plain.nbytes:
        return plain.copy().__reduce_ex__(5)
    # Elements overlap, as sliding windows do, so a copy would be larger than the memory behind it.
    lowest = plain[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    memory = np.lib.stride_tricks.as_strided(lowest.view(np.uint8), (extent,), (1,))
    offset = plain.ctypes.data - lowest.ctypes.data
    return np.ndarray, (plain.shape, plain.dtype, memory, offset, plain.strides)


def _map_array(
    path: str, mode: str, shape: Any, dtype: np.dtype, offset: int, strides: Any
) -> np.ndarray:
    return np.ndarray(shape, dtype, _map_file(path, mode), offset, strides)


@functools.cache
def _map_file(path: str, mode: Any) -> np.memmap:
    return np.memmap(path, mode=mode)
