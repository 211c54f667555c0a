"""Turns samples into a batch, copying each value once: to where TensorFlow will read it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_databuf.loader.fields import Field, flat_fields, is_array_like
from tf_databuf.loader.memory import align
from tf_databuf.tuples import tuple_like

MAX_DEPTH = 32
_LEAF_TYPES = frozenset([np.ndarray, int, float, str, bytes])
# Smaller fields stay out of a batch's memory, so that keeping its labels doesn't pin its images.
_MIN_PLACED_BYTES = 4096


# An array of numbers: its offset in the batch's memory or else its bytes, its shape, and its type.
# A plain tuple, because arrays and classes take several times as long to pickle.
Packed = tuple[int | bytes, tuple[int, ...], str]
# Gives so many aligned bytes. A second call for one batch may give the same memory again.
Allocate = Callable[[int], np.ndarray]


class Batch(NamedTuple):
    structure: Any  # A nest of indices into `leaves`.
    leaves: list[Packed | np.ndarray]
    memory: np.ndarray | None


class Flat(NamedTuple):
    """A field of samples whose shapes may differ: all its values in a vector, and each shape."""

    values: Any
    shapes: Any


class UnwrittenBatch:
    """A batch whose samples have been checked, but not yet copied."""

    def __init__(
        self,
        samples: Sequence[Any],
        labels: Sequence[int],
        name: str = "sample",
        flat: bool = False,
    ) -> None:
        """With `flat`, each field becomes a `Flat` instead of being stacked."""
        self._labels, self._flat = labels, flat
        self._fields: list[Field] = []
        self._structure = self._gather(name, samples, depth=0)

    @classmethod
    def of_batch(cls, batch: Any) -> "UnwrittenBatch":
        """For something that the user's code has batched already."""
        unwritten = cls([batch], [0], name="batch")
        for field in unwritten._fields:
            field.unstack()
        return unwritten

    def drop_rows(self) -> None:
        for field in self._fields:
            field.drop_rows()

    def reserve(self, allocate: Allocate) -> tuple[np.ndarray | None, dict[int, np.ndarray]]:
        """The memory that `write` would fill, and each field in it by the id of its first value."""
        offsets, size = self._layout()
        memory = allocate(size) if size else None
        return memory, {
            id(field.first): np.ndarray(field.shape, field.dtype, memory, offset)
            for field, offset in offsets.items()
        }

    def write(self, allocate: Allocate, reserved: np.ndarray | None = None) -> Batch:
        """Copies the values, except those that are at their place in `reserved` already."""
        offsets, size = self._layout()
        memory = reserved
        if reserved is not None:
            for field in self._fields:
                field.move_strays(reserved, offsets.get(field))
        if reserved is None or reserved.size != size:
            memory = allocate(size) if size else None

        def pack(field: Field) -> Packed | np.ndarray:
            shape, dtype = field.shape, field.dtype
            if field in offsets:
                field.write(np.ndarray(shape, dtype, memory, offsets[field]))
                return offsets[field], shape, dtype.str
            array = field.write(np.empty(shape, dtype))
            return (array.tobytes(), shape, dtype.str) if field.is_plain and array.size else array

        return Batch(self._structure, list(map(pack, self._fields)), memory)

    def _layout(self) -> tuple[dict[Field, int], int]:
        offsets, size = {}, 0
        for field in self._fields:
            if field.is_plain and field.nbytes >= _MIN_PLACED_BYTES:
                offsets[field], size = size, align(size + field.nbytes)
        return offsets, size

    def _gather(self, name: str, values: Sequence[Any], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"{name} is nested more than {MAX_DEPTH} deep.")
        first, keys = values[0], self._common_keys(name, values)
        if keys is None and self._flat:
            self._fields += flat_fields(name, values, self._labels)
            return Flat(len(self._fields) - 2, len(self._fields) - 1)
        if keys is None:
            self._fields.append(Field(name, values, self._labels))
            return len(self._fields) - 1
        names = getattr(first, "_fields", None)
        children = [
            self._gather(
                f"{name}.{names[key]}" if names else f"{name}[{key!r}]",
                [value[key] for value in values],
                depth + 1,
            )
            for key in keys
        ]
        return _like(first, children)

    def _common_keys(self, name: str, values: Sequence[Any]) -> Any:
        kinds = set(map(type, values))
        if kinds <= _LEAF_TYPES:
            return None
        keys = _keys(values[0])
        if kinds == {tuple} and len(set(map(len, values))) == 1:
            return keys
        for value, label in zip(values, self._labels, strict=True):
            if _keys(value) != keys:
                raise ValueError(
                    f"{name} is {_describe(values[0])} in sample {self._labels[0]}, "
                    f"but {_describe(value)} in sample {label}."
                )
        return keys


def fill(structure: Any, leaves: Sequence[Any]) -> Any:
    """A batch's `structure` with each index replaced by that leaf."""
    if isinstance(structure, int):
        return leaves[structure]
    children = structure.values() if isinstance(structure, dict) else structure
    return _like(structure, [fill(child, leaves) for child in children])


def _keys(value: Any) -> Any:
    """What indexes the children of a nest, or None for a leaf."""
    if isinstance(value, tuple) or (isinstance(value, list) and not is_array_like(value)):
        return range(len(value))
    return value.keys() if isinstance(value, Mapping) else None


def _like(nest: Any, children: list[Any]) -> Any:
    if isinstance(nest, tuple):
        return tuple_like(nest, children)
    return children if isinstance(nest, list) else dict(zip(nest, children, strict=True))


def _describe(value: Any) -> str:
    keys, kind = _keys(value), type(value).__name__
    if keys is None:
        return f"one {kind}"
    return f"a {kind} of {len(keys)}" if isinstance(keys, range) else f"a {kind} of {list(keys)}"
