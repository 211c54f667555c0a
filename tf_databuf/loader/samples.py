"""Keeps the samples of a batch as they were handed over, although their source may refill them."""

import copy
import mmap
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_databuf.loader.collate import MAX_DEPTH, Allocate, UnwrittenBatch

# Below this size, copying an array is quicker than finding out who else holds it.
_LARGE_BYTES = 32 << 10
_NUMPY_SCALARS = set(np.sctypeDict.values()) - {np.void}  # A record is a view of its array.
_IMMUTABLE = frozenset([int, float, bool, str, bytes, type(None), *_NUMPY_SCALARS])


class Samples:
    """Copies containers, and each array that anyone else could still write to.

    A large array goes straight to its row of the batch, so that it is still copied only once.
    """

    def __init__(self, count: int, allocate: Allocate | None) -> None:
        """Without `allocate`, samples are for a collate_fn, and their parts keep their types."""
        self.kept: list[Any] = []
        self.reserved: np.ndarray | None = None
        self._count = count
        self._allocate = allocate
        self._as_arrays = allocate is not None
        self._large: list[np.ndarray] = []  # Those of the last sample.
        self._fields: dict[int, np.ndarray] | None = None  # By the place in `_large`.
        self._copies: dict[int, np.ndarray] = {}

    def secure_last(self) -> None:
        """To be called before the source runs again. Only `kept` may hold the sample for us."""
        kept = self.kept
        if flat := _copy_flat_tuple(kept[-1]):
            kept[-1] = flat
            return
        try:
            kept[-1] = self._copy(kept[-1], 0)
        except RecursionError:  # A tree or a graph, which only a collate_fn can take.
            self._large = []
        if self._large:
            # The source's own containers are gone by now, unless it holds on to them.
            if shared := _shared(self._large):
                self._copies = {id(self._large[place]): self._move(place) for place in shared}
                kept[-1] = self._copy(kept[-1], 0)
            self._large, self._copies = [], {}

    def _move(self, place: int) -> np.ndarray:
        if self._fields is None:
            self._fields = self._reserve()
        array, field = self._large[place], self._fields.get(place)
        if field is None or (field.shape[1:], field.dtype) != (array.shape, array.dtype):
            return array.copy("K")
        row = field[len(self.kept) - 1]
        row[...] = array
        return row

    def _reserve(self) -> dict[int, np.ndarray]:
        """Guesses that samples are like the last. `UnwrittenBatch.write` mends a wrong guess."""
        if self._allocate is None:
            return {}
        unwritten = UnwrittenBatch(self.kept[-1:] * self._count, range(self._count))
        self.reserved, fields = unwritten.reserve(self._allocate)
        # An array may occur twice in this sample, but two places must never share a field.
        return {place: fields.pop(id(a)) for place, a in enumerate(self._large) if id(a) in fields}

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is np.ndarray or isinstance(value, np.ndarray):
            if value.nbytes < _LARGE_BYTES:
                return value.copy("K")
            if self._as_arrays and kind is not np.ndarray:
                value = np.asarray(value)
            self._large.append(value)
            return self._copies.get(id(value), value)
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


def _copy_flat_tuple(sample: Any) -> tuple[Any, ...] | None:
    """A short cut for the samples that load quickest: small arrays beside their labels."""
    if type(sample) is not tuple:
        return None
    items = []
    for item in sample:
        if type(item) is np.ndarray and item.nbytes < _LARGE_BYTES:
            items.append(item.copy("K"))
        elif type(item) in _IMMUTABLE:
            items.append(item)
        else:
            return None
    return tuple(items)


def _shared(arrays: list[np.ndarray]) -> list[int]:
    """The places of those whose memory can be changed other than through the nest they are in."""
    # A probe that is held in the same way tells what the counts are in this version of Python.
    nest = [np.empty(1)[:]]
    arrays.append(nest[0])
    *counts, alone = [(sys.getrefcount(array), sys.getrefcount(array.base)) for array in arrays]
    arrays.pop()
    return [
        place
        for place, (array, (own, of_base)) in enumerate(zip(arrays, counts, strict=True))
        if not (
            _is_constant(array) or (own == alone[0] and _is_private(array, of_base == alone[1]))
        )
    ]


def _is_private(array: np.ndarray, is_only_view: bool) -> bool:
    base = array.base
    return base is None or (is_only_view and type(base) is np.ndarray and base.base is None)


def _is_constant(memory: Any) -> bool:
    while isinstance(memory, np.ndarray):
        memory = memory.base
    return isinstance(memory, bytes | mmap.mmap) and memoryview(memory).readonly
