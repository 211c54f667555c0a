"""A nest of arrays and tables that are at hand, in memory or mapped."""

import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import is_a
from tf_databuf.loader.dataset import looks_like_columns
from tf_databuf.snapshots.columns import nest
from tf_databuf.snapshots.spec_json import MAX_DEPTH
from tf_databuf.tables import arrays
from tf_databuf.tables.arrays import Column
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.source import Batch, Source, child_name, rows_per_batch
from tf_databuf.tuples import tuple_like

_NUMBERS = (int, float, complex, np.number, np.bool_)
_HELD = (
    *(("pyarrow", name) for name in ("Table", "RecordBatch", "ChunkedArray")),
    *((package, name) for package in ("pandas", "polars") for name in ("DataFrame", "Series")),
)


class NestSource(Source):
    """A position is the number of a row."""

    seeks = True

    def __init__(self, data: Any, fills: Fills) -> None:
        self._fills = fills
        self._named: dict[str, Column] = {}
        self._columns = self._columns_of("", data, depth=0)
        lengths = {column.length: name for name, column in reversed(self._named.items())}
        if not lengths:
            raise ValueError(f"There are no arrays in {data!r}.")
        if len(lengths) > 1:
            found = " and ".join(f'"{name}" has {length}' for length, name in lengths.items())
            raise ValueError(f"The columns must have the same number of rows, but {found}.")
        (self._length,) = lengths
        self.positions = f"{self._length} rows"
        self._spec = nest.map_structure(lambda column: column.spec, self._columns)
        fills.check_all_used()

    @property
    def spec(self) -> Any:
        return self._spec

    @functools.cached_property
    def types(self) -> dict[str, str]:
        return {name: column.type for name, column in self._named.items() if column.type}

    @property
    def num_rows(self) -> int:
        return self._length

    @property
    def columns(self) -> dict[str, Column]:
        """By name, in their stored order."""
        names = {id(column): name for name, column in self._named.items()}
        return {names[id(column)]: column for column in nest.flatten(self._columns)}

    def batches(self, position: int) -> Iterator[Batch]:
        return slices(nest.flatten(self._columns), position, self._length)

    def batches_before(self, position: int) -> Iterator[Batch]:
        return slices(nest.flatten(self._columns), 0, position)

    def _columns_of(self, name: str, data: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"A snapshot's elements can nest at most {MAX_DEPTH} levels deep.")

        def child(key: Any, value: Any) -> Any:
            return self._columns_of(child_name(name, key), value, depth + 1)

        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {field: data[field] for field in data.dtype.names}
        if isinstance(data, Mapping):
            return {key: child(key, value) for key, value in data.items()}
        if isinstance(data, tuple):
            children = map(child, getattr(data, "_fields", range(len(data))), data)
            return tuple_like(data, children)
        if name in self._named:
            raise ValueError(f'Several columns are called "{name}". Rename all but one.')
        self._named[name] = _column(name, data, self._fills)
        return self._named[name]


def slices(columns: list[Column], start: int, stop: int, first: int = 0) -> Iterator[Batch]:
    """The rows [start, stop) of columns whose row 0 has the position `first`."""
    step = rows_per_batch(columns[0].length, sum(column.size for column in columns))
    for begin in range(start, stop, step):
        end = min(begin + step, stop)
        tensors = [cell for column in columns for cell in column.cells(begin, end)]
        yield Batch([np.array(end - begin), *tensors], first + end)


def is_stream(data: Any) -> bool:
    """Whether it is a table that is not known to hold its rows, and may compute them."""
    return hasattr(data, "__arrow_c_stream__") and not any(is_a(data, *kind) for kind in _HELD)


def is_of_pandas(data: Any) -> bool:
    kinds = (["DataFrame"], ["Series"], ["Index"], ["api", "extensions", "ExtensionArray"])
    return any(is_a(data, "pandas", *kind) for kind in kinds)


def _column(name: str, data: Any, fills: Fills) -> Column:
    if isinstance(data, tf.Variable):
        data = data.value()
    if isinstance(data, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return arrays.Tensors(name, data)
    is_arrow = hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")
    if is_arrow or is_of_pandas(data):  # NumPy would make floats of integers with a null.
        return _from_arrow(name, data, fills)
    if isinstance(data, list | range):
        return _from_objects(name, data, fills)
    # What slices as NumPy does may be larger than memory, and is read a batch at a time.
    if not isinstance(getattr(data, "dtype", None), np.dtype) and hasattr(data, "__array__"):
        data = np.asarray(data)
    if not isinstance(getattr(data, "dtype", None), np.dtype) or not getattr(data, "shape", ()):
        subject = f'Column "{name}" is' if name else "materialize was given"
        raise TypeError(
            f"{subject} a {type(data).__name__}, which has no rows to store. It takes a "
            "tf.data.Dataset, a table, a tdb.DataLoader, or arrays in tuples and dicts."
        )
    if data.dtype == object:
        objects = np.where(data.mask, np.array(None), data) if np.ma.is_masked(data) else data
        return _from_objects(name, np.asarray(objects), fills)
    if data.dtype.kind in "SUT":
        return arrays.Strings(name, np.asanyarray(data), fills)
    return arrays.Numbers(name, data, fills)


def _from_objects(name: str, items: Any, fills: Fills) -> Column:
    """As in tf.data, a list holds rows and not columns."""
    if looks_like_columns(items):
        warnings.warn(
            f"A list of {len(items)} arrays is stored as {len(items)} rows. To pair the arrays' "
            "rows, pass a tuple or a dict.",
            stacklevel=2,
        )
    if len(items) and all(isinstance(item, np.ndarray | tf.Tensor) for item in items):
        rows = [np.asanyarray(item) for item in items]
        if all(arrays.is_number(row.dtype) for row in rows):
            return arrays.RowArrays(name, rows, fills)
    try:
        objects = np.asarray(items, object)
    except ValueError:  # Arrays whose first sizes agree.
        return _from_arrow(name, list(items), fills)
    if arrays.Strings.fit(objects):
        return arrays.Strings(name, objects, fills)
    if (numbers := _as_numbers(objects)) is not None:
        return arrays.Numbers(name, numbers, fills)
    return _from_arrow(name, objects.tolist(), fills)


def _as_numbers(objects: np.ndarray) -> np.ndarray | None:
    kinds = set(map(type, objects.flat))
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return None
    if 0 < len(kinds & {bool, np.bool_}) < len(kinds):
        return None
    numbers = np.array(objects.tolist())
    are_whole = kinds and all(issubclass(kind, int | np.integer) for kind in kinds)
    if are_whole and numbers.dtype.kind == "f":  # What NumPy makes of integers beyond int64.
        return objects.astype(np.uint64) if numbers.min() >= 0 else None
    return None if numbers.dtype == object else numbers


def _from_arrow(name: str, data: Any, fills: Fills) -> Column:
    from tf_databuf.tables import frames
    from tf_databuf.tables.arrow_in import ArrowColumn

    convert = frames.of_objects if isinstance(data, list) else frames.chunked
    return ArrowColumn(name, convert(name, data), fills)
