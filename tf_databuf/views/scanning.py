"""Goes through a snapshot's rows in order, a large batch at a time, for Python."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots.columns import Leaf, nest
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.tables import types
from tf_databuf.tables.source import rows_per_batch
from tf_databuf.views.rows import Rows

PADDED_ROWS = 1024  # One long row makes all of its batch as long.


def batch_size(rows: Rows, leaves: Any) -> int:
    """The rows that make some megabytes."""
    return rows_per_batch(len(rows), _bytes_in(rows, nest.flatten(leaves)))


def steps(rows: Rows, leaves: Any, first: int = 0, size: int | None = None) -> Iterator[range]:
    """The rows of each batch from `first` on."""
    size = size or batch_size(rows, leaves)
    return (range(start, min(start + size, len(rows))) for start in range(first, len(rows), size))


def batches(
    rows: Rows, leaves: Any, first: int = 0, size: int | None = None, ragged: bool = True
) -> Iterator[tuple[range, Any]]:
    reader = Reader.to_gather(rows, leaves, ragged=ragged)
    return ((step, batch_at(reader, step)) for step in steps(rows, leaves, first, size))


def batch_at(reader: Reader, step: range) -> Any:
    with tf.device("CPU"):
        return reader.gather(np.arange(step.start, step.stop))


def _bytes_in(rows: Rows, leaves: list[Leaf]) -> int:
    specs = [leaf.spec for leaf in leaves]
    if any(type(s) is not tf.TensorSpec or s.dtype == tf.string for s in specs) or any(
        leaf.varies for leaf in leaves
    ):
        return rows.recipe.size
    return len(rows) * sum(math.prod(spec.shape) * spec.dtype.size for spec in specs)


class BatchFunction:
    """A function of the user's, and how it gets the rows.

    It gets NumPy arrays, which TensorFlow's ops take too, or else tensors if it asks its first
    batch for an attribute that arrays lack.
    """

    def __init__(self, function: Callable[[Any], Any], size: Any, ragged: Any) -> None:
        if not callable(function):
            raise TypeError(f"Expected a function of a batch, not {function!r}.")
        self.function, self.ragged = function, boolean("ragged", ragged)
        self._size = None if size is None else integer("batch_size", size, 1)
        self._takes_arrays: bool | None = None

    def over(self, rows: Rows, leaves: Any, first: int = 0) -> Iterator[tuple[range, Any]]:
        """What it gives for each batch from row `first` on."""
        size = self._size or batch_size(rows, leaves)
        if not (self._size or self.ragged) and any(leaf.varies for leaf in nest.flatten(leaves)):
            size = min(size, PADDED_ROWS)
        kinds = kinds_of(rows, leaves)
        for step, batch in batches(rows, leaves, first, size, self.ragged):
            yield step, self._call(leaves, kinds, batch)

    def over_no_rows(self, rows: Rows, leaves: Any) -> Any:
        batch = batch_at(Reader.to_gather(rows, leaves, ragged=self.ragged), range(0))
        return self._call(leaves, kinds_of(rows, leaves), batch)

    def _call(self, leaves: Any, kinds: dict[str, str], batch: Any) -> Any:
        if self._takes_arrays is False:
            return self.function(batch)
        arrays = nest.map_structure_up_to(
            leaves, lambda leaf, value: _as_array(value, kinds.get(leaf.name)), leaves, batch
        )
        try:
            result = self.function(arrays)
        except AttributeError:
            if self._takes_arrays:
                raise
            result, self._takes_arrays = self.function(batch), False
        else:
            self._takes_arrays = True
        return result


def kinds_of(rows: Rows, leaves: Any) -> dict[str, str]:
    """Of the leaves that a function gets as text or as times, which of those."""
    names = {leaf.name for leaf in nest.flatten(leaves)}
    return {
        name: kind
        for name, kind in rows.meanings.items()
        if name in names and kind.startswith((types.TEXT, "datetime64", "timedelta64"))
    }


def _as_array(value: Any, kind: str | None) -> Any:
    if not isinstance(value, tf.Tensor) or value.dtype == tf.variant:
        return value
    array = value.numpy()
    if value.dtype != tf.string:
        return array if kind is None else array.astype(kind)
    if kind == types.TEXT:
        array.flat = [item.decode(errors="surrogateescape") for item in array.flat]
    return array.view(Strings)


class Strings(np.ndarray):
    """Objects that are str or bytes. `==` and `np.isin` take either for the other."""

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == self._alike(other)

    def __ne__(self, other: object) -> Any:
        return ~self.__eq__(other)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if function is np.isin and args[0] is self and len(args) > 1:
            wanted = np.array(
                [self._alike(item) for item in np.array(args[1], object).flat], object
            )
            args = (np.asarray(self), wanted, *args[2:])
        return super().__array_function__(function, kinds, args, kwargs)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        """What is computed from strings is a plain array."""
        return np.asarray(array)

    def _alike(self, other: object) -> object:
        if isinstance(other, str) and self.size and isinstance(self.flat[0], bytes):
            return other.encode()
        if isinstance(other, bytes) and self.size and isinstance(self.flat[0], str):
            return other.decode(errors="surrogateescape")
        return other
