"""Keeps the samples of a batch as they were handed over, although their source may refill them."""

import copy
import mmap
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_databuf.loader.collate import MAX_DEPTH

# Below this size, copying an array is quicker than finding out who else holds it.
_LARGE_BYTES = 32 << 10
_NUMPY_SCALARS = set(np.sctypeDict.values()) - {np.void}  # A record is a view of its array.
_IMMUTABLE = frozenset([int, float, bool, str, bytes, type(None), *_NUMPY_SCALARS])


class Samples:
    """Copies containers, and each array that anyone else could still write to."""

    def __init__(self, as_arrays: bool) -> None:
        """With `as_arrays`, other objects that NumPy can read, such as tensors, become arrays."""
        self.kept: list[Any] = []
        self._as_arrays = as_arrays
        self._large: list[np.ndarray] = []
        self._shared: set[int] = set()

    def secure_last(self) -> None:
        """To be called before the source runs again. Only `kept` may hold the sample for us."""
        kept = self.kept
        try:
            kept[-1] = self._copy(kept[-1], 0)
        except RecursionError:  # A tree or a graph, which only a collate_fn can take.
            self._large = []
        if self._large:
            # The source's own containers are gone by now, unless it holds on to them.
            self._shared = _shared(self._large)
            if self._shared:
                kept[-1] = self._copy(kept[-1], 0)
            self._large, self._shared = [], set()

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is np.ndarray or isinstance(value, np.ndarray):
            if value.nbytes < _LARGE_BYTES or id(value) in self._shared:
                return value.copy("K")
            self._large.append(value)
            return value
        if depth > MAX_DEPTH:
            raise RecursionError
        if kind is list and _IMMUTABLE.issuperset(map(type, value)):
            return value.copy()
        if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items = [v if type(v) in _IMMUTABLE else self._copy(v, depth + 1) for v in value]
            return tuple(items) if kind is tuple else items if kind is list else kind._make(items)
        if isinstance(value, dict) or (self._as_arrays and isinstance(value, Mapping)):
            mapping: Any = dict(value) if self._as_arrays else copy.copy(value)
            for key, item in mapping.items():
                if type(item) not in _IMMUTABLE:
                    mapping[key] = self._copy(item, depth + 1)
            return mapping
        if self._as_arrays and kind not in _IMMUTABLE and hasattr(kind, "__array__"):
            return self._copy(np.asarray(value), depth)
        return copy.copy(value) if kind is bytearray else value


def _shared(arrays: list[np.ndarray]) -> set[int]:
    """The ids of those whose memory can be changed other than through the one nest they are in."""
    # A probe that is held in the same way tells what the counts are in this version of Python.
    nest = [np.empty(1)[:]]
    arrays.append(nest[0])
    *counts, alone = [(sys.getrefcount(array), sys.getrefcount(array.base)) for array in arrays]
    return {
        id(array)
        for array, (own, of_base) in zip(arrays, counts, strict=False)
        if not (
            _is_constant(array) or (own == alone[0] and _is_private(array, of_base == alone[1]))
        )
    }


def _is_private(array: np.ndarray, is_only_view: bool) -> bool:
    base = array.base
    return base is None or (is_only_view and type(base) is np.ndarray and base.base is None)


def _is_constant(memory: Any) -> bool:
    while isinstance(memory, np.ndarray):
        memory = memory.base
    return isinstance(memory, bytes | mmap.mmap) and memoryview(memory).readonly
