"""Columns that are arrays, tensors or lists. Each gives the cells of any run of its rows."""

import abc
import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.tables import cells, types
from tf_databuf.tables.fills import Fills, null_error, unfit_error

_NUMBER_CODES = frozenset("?bBhHiIlLqQefdFD")


class Column(abc.ABC):
    """Has `length` rows of `spec`, which may be a nest, in about `size` bytes."""

    spec: Any
    length: int
    size: int
    type: str | None = None  # See `types.py`.

    @abc.abstractmethod
    def cells(self, start: int, stop: int) -> list[Any]: ...


def is_number(dtype: np.dtype) -> bool:
    return dtype.char in _NUMBER_CODES or dtype.name == "bfloat16"


def native(array: np.ndarray) -> np.ndarray:
    """In C's order and this machine's, without a copy if it is so."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


class _Nulls:
    """Replaces what is masked, NaT or NaN in a column's arrays."""

    def __init__(self, name: str, dtype: np.dtype, fills: Fills) -> None:
        self._name, self._fill = name, fills.get(name)
        self._is_time, self._is_float = dtype.kind in "mM", dtype.kind not in "mMbiu"
        if self._fill is None:
            return
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            given = np.array(self._fill)
            value = given.astype(dtype)
            if self._is_float or (given.dtype.kind != "f" if self._is_time else value == given):
                self._fill = value
                return
        raise unfit_error(name, self._fill, dtype)

    def filled(self, array: Any, row_of: Callable[[np.ndarray], int]) -> np.ndarray:
        """`row_of` is given the indices of a null."""
        values, nulls = native(np.asarray(array)), np.ma.getmask(array)
        if self._is_time or (self._is_float and self._fill is not None):
            nulls = nulls | (values != values)
        if nulls.any():
            if self._fill is None and not self._is_float:
                raise null_error(self._name, row_of(np.argwhere(nulls)[0]))
            values = values.copy()
            values[nulls] = np.nan if self._fill is None else self._fill
        return values


class Numbers(Column):
    """Numbers, times or durations, in anything that slices like an array, such as HDF5's."""

    def __init__(self, name: str, array: Any, fills: Fills) -> None:
        self._array = array
        dtype = array.dtype.newbyteorder("=")
        if dtype.kind in "mM":
            self.type = dtype.name
        elif not is_number(dtype):
            raise TypeError(
                f'Column "{name}" holds {dtype}, for which there is no tensor. Convert it with '
                "astype(), or leave it out."
            )
        self.spec = tf.TensorSpec(array.shape[1:], tf.int64 if self.type else tf.as_dtype(dtype))
        self.length, self.size = array.shape[0], math.prod(array.shape) * dtype.itemsize
        self._nulls = _Nulls(name, dtype, fills)

    def cells(self, start: int, stop: int) -> list[Any]:
        values = self._nulls.filled(self._array[start:stop], lambda place: start + place[0])
        return [values.view(np.int64) if self.type else values]


class Strings(Column):
    """Text or bytes. None and NaN among them are nulls."""

    def __init__(self, name: str, array: np.ndarray, fills: Fills) -> None:
        self._name, self._array, self._fill = name, array, fills.get(name)
        if not isinstance(self._fill, str | bytes | None):
            raise unfit_error(name, self._fill, "strings")
        self.spec = tf.TensorSpec(array.shape[1:], tf.string)
        self.length, self.size = len(array), array.nbytes
        has_bytes = array.dtype.kind == "S" or isinstance(self._fill, bytes)
        if array.dtype == object:
            self.size += sum(len(item) for item in array.flat if isinstance(item, str | bytes))
            has_bytes |= any(isinstance(item, bytes) for item in array.flat)
        self.type = types.BYTES if has_bytes else types.TEXT

    @staticmethod
    def fit(objects: np.ndarray) -> bool:
        others = [item for item in objects.flat if not isinstance(item, str | bytes)]
        return len(others) < objects.size and all(map(_is_null, others))

    def cells(self, start: int, stop: int) -> list[Any]:
        items = self._array[start:stop].reshape(-1).tolist()
        for place, item in enumerate(items):
            if not isinstance(item, str | bytes):
                item = self._fill
            try:
                items[place] = item if isinstance(item, bytes) else item.encode()
            except (AttributeError, UnicodeEncodeError):
                row = start + place // self.spec.shape.num_elements()
                if item is None:
                    raise null_error(self._name, row) from None
                raise ValueError(
                    f'Column "{self._name}" has text that is no valid Unicode in row {row}. Encode '
                    "it as bytes."
                ) from None
        return cells.packed(items)


class RowArrays(Column):
    """An array of numbers for each row. Their sizes may differ."""

    def __init__(self, name: str, rows: Sequence[np.ndarray], fills: Fills) -> None:
        self._rows = rows
        if len(ranks := {row.ndim for row in rows}) > 1:
            raise ValueError(
                f'Column "{name}" is a list of arrays with {sorted(ranks)} dimensions, and each '
                "counts as one row. To pair the arrays' rows, pass a tuple or a dict."
            )
        self._shapes = np.array([row.shape for row in rows], np.int64)
        dtypes = {row.dtype for row in rows if row.size} or {rows[0].dtype}
        self._dtype = np.result_type(*dtypes).newbyteorder("=")
        if self._dtype.kind == "f" and all(dtype.kind in "biu" for dtype in dtypes):
            raise TypeError(f'Column "{name}" mixes uint64 with signed integers. Give it one type.')
        self._nulls = _Nulls(name, self._dtype, fills)
        shape = common_shape(self._shapes)
        self.spec = tf.TensorSpec(shape, tf.as_dtype(self._dtype))
        self.length, self.size = len(rows), sum(row.nbytes for row in rows)

    def cells(self, start: int, stop: int) -> list[Any]:
        flat = [row.reshape(-1) for row in self._rows[start:stop]]
        values = np.concatenate(flat, dtype=self._dtype, casting="unsafe")
        if any(map(np.ma.is_masked, flat)):
            values = np.ma.array(values, mask=np.concatenate(list(map(np.ma.getmaskarray, flat))))
        ends = np.cumsum(self._shapes[start:stop].prod(axis=1))
        values = self._nulls.filled(
            values, lambda at: start + int(ends.searchsorted(at[0], "right"))
        )
        if self.spec.shape.is_fully_defined():
            return [values.reshape(stop - start, *self.spec.shape)]
        return [values, self._shapes[start:stop]]


class Tensors(Column):
    """A dense, ragged or sparse tensor."""

    def __init__(self, name: str, tensor: Any) -> None:
        self._tensor = tensor
        self.spec = cells.row_spec(name, tf.type_spec_from_value(tensor))
        is_ragged = isinstance(tensor, tf.RaggedTensor)
        self.length = int(tensor.nrows() if is_ragged else tensor.shape[0])
        values = tensor.flat_values if is_ragged else getattr(tensor, "values", tensor)
        self.size = size_of(values)

    def cells(self, start: int, stop: int) -> list[Any]:
        if not isinstance(self._tensor, tf.SparseTensor):
            return cells.of_tensor(self._tensor[start:stop], self.spec)
        inner = self._tensor.shape[1:].as_list()
        part = tf.sparse.slice(self._tensor, [start] + [0] * len(inner), [stop - start, *inner])
        return cells.of_tensor(tf.sparse.reorder(part), self.spec)


def size_of(tensor: tf.Tensor) -> int:
    size = tensor.shape.num_elements() * tensor.dtype.size
    return (
        size + int(tf.strings.length(tensor).numpy().sum()) if tensor.dtype == tf.string else size
    )


def common_shape(shapes: np.ndarray) -> tf.TensorShape:
    """From a matrix of the shapes of one or more rows."""
    varies = (shapes != shapes[0]).any(axis=0)
    return tf.TensorShape([None if v else size for v, size in zip(varies, shapes[0], strict=True)])


def _is_null(item: Any) -> bool:
    return item is None or (isinstance(item, float) and math.isnan(item))
