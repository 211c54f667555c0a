"""Single rows as NumPy arrays, for loaders that choose the rows and batch them themselves."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.batches.placement import on_own_cpu
from tf_databuf.batches.values import arrays_of
from tf_databuf.checks import integer
from tf_databuf.snapshots.columns import Leaf, nest
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.views.rows import Rows


class NumpyRows:
    """What `Snapshot.numpy_rows` returns: a map-style dataset, which may be pickled or forked.

    A row is a nest of writable arrays, NumPy scalars and bytes, and is never padded.
    """

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._leaves: list[Leaf] = nest.flatten(rows.leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyRows, (self._rows,)

    def __repr__(self) -> str:
        """Grain restores a state only where this is the same."""
        return f"<NumPy rows of snapshot {self._rows.recipe.identity}>"

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The rows at `indices`, all in one call of the kernel."""
        numbers = self._numbers(indices)
        if not numbers:
            return []
        with on_own_cpu():
            if not self._are_dense:
                return [nest.map_structure(_plain, self._reader.gather(row)) for row in numbers]
            arrays = map(_tf_private.eager.array_over, self._reader.components(numbers))
        cells = [_cells(leaf, arrays) for leaf in self._leaves]
        return _nests(self._rows.leaves, iter(cells), len(numbers))

    _getitems = __getitems__  # Grain's name for it.

    @functools.cached_property
    def _are_dense(self) -> bool:
        return all(leaf.is_regular and type(leaf.spec) is tf.TensorSpec for leaf in self._leaves)

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader.to_gather(self._rows, self._rows.leaves, ragged=True, batched=self._are_dense)

    def _numbers(self, indices: Sequence[int]) -> list[int]:
        size = len(self)
        numbers = [each if type(each) is int else integer("index", each) for each in indices]
        for number in numbers:
            if not -size <= number < size:
                raise IndexError(f"The snapshot has {size} rows, and so no row {number}.")
        return [number % size for number in numbers]


def _cells(leaf: Leaf, arrays: Iterator[np.ndarray]) -> list[Any]:
    """A leaf's value in each row. One whose shape varies comes as flat values and shapes."""
    values = next(arrays)
    if not leaf.varies:
        return list(values)
    shapes = next(arrays)
    bounds = itertools.pairwise([0, *shapes.prod(axis=1).cumsum().tolist()])
    pairs = zip(bounds, shapes.tolist(), strict=True)
    return [values[start:end].reshape(shape) for (start, end), shape in pairs]


def _nests(node: Any, cells: Iterator[list[Any]], count: int) -> list[Any]:
    """A nest like `node` for each row. TensorFlow's own way takes longer than reading the rows."""
    if isinstance(node, Leaf):
        return next(cells)
    if node and type(node) is tuple:
        return list(zip(*[_nests(child, cells, count) for child in node], strict=True))
    if node and type(node) is dict:
        columns = {key: _nests(node[key], cells, count) for key in sorted(node)}
        rows = zip(*[columns[key] for key in node], strict=True)
        return [dict(zip(node, row, strict=True)) for row in rows]
    own = [next(cells) for _ in nest.flatten(node)]
    return [nest.pack_sequence_as(node, [each[row] for each in own]) for row in range(count)]


def _plain(value: Any) -> Any:
    """What NumPy has no form for, such as an extension type, stays as it is."""
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        return arrays_of(value)
    return value.numpy() if isinstance(value, tf.Tensor) and value.dtype != tf.variant else value
