"""An Arrow array as a column. A table is an array of structs, and so a dict of columns."""

import collections
import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.snapshots.columns import nest
from tf_databuf.snapshots.spec_json import MAX_DEPTH
from tf_databuf.tables import cells, types
from tf_databuf.tables.arrays import Column
from tf_databuf.tables.fills import Fills, null_error, unfit_error
from tf_databuf.tables.source import child_name

pa = types.pyarrow()
kinds = pa.types

ROWS_FOR_SIZE = 64

# A dimension of lists: their one size, or the length of each.
Level = int | np.ndarray


class ArrowColumn(Column):
    """`first_row` is where `array`, a chunked one, begins in its table. It is for messages."""

    def __init__(self, name: str, array: Any, fills: Fills, first_row: int = 0) -> None:
        self._name, self._array, self._fills, self._first_row = name, array, fills, first_row
        self.length = len(array)

    @functools.cached_property
    def size(self) -> int:  # type: ignore[override]
        """Categories and runs grow when they are decoded, by as much as the first rows do."""
        kind, rows = str(self._array.type), min(self.length, ROWS_FOR_SIZE)
        if not rows or ("dictionary<" not in kind and "run_end_encoded<" not in kind):
            return types.bytes_in(self._array)
        sample = sum(getattr(cell, "nbytes", 0) for cell in self.cells(0, rows))
        return max(types.bytes_in(self._array), sample * self.length // rows)

    @functools.cached_property
    def spec(self) -> Any:
        leaves = _Walk(self._fills, 0).leaves(self._name, pa.nulls(0, self._array.type))
        return nest.map_structure(_Leaf.spec, leaves)

    @functools.cached_property
    def type(self) -> str:  # type: ignore[override]
        return types.note_of(self._array)

    def cells(self, start: int, stop: int) -> list[Any]:
        leaves = _Walk(self._fills, self._first_row + start).leaves(
            self._name, self._array.slice(start, stop - start)
        )
        return [cell for leaf in nest.flatten(leaves) for cell in leaf.cells(stop - start)]


@dataclasses.dataclass(slots=True)
class _Leaf:
    """Values without nulls, within levels of lists."""

    values: Any  # An array of NumPy for numbers, and of Arrow for strings.
    levels: tuple[Level, ...]

    @property
    def ragged_levels(self) -> int:
        """How many levels there are up to the last whose lists differ in length."""
        varying = [depth for depth, level in enumerate(self.levels, 1) if type(level) is not int]
        return max(varying, default=0)

    def spec(self) -> tf.TypeSpec:
        shape = [level if type(level) is int else None for level in self.levels]
        is_number = isinstance(self.values, np.ndarray)
        dtype = tf.as_dtype(self.values.dtype) if is_number else tf.string
        if self.ragged_levels > 1:
            return tf.RaggedTensorSpec(shape, dtype, self.ragged_levels - 1)
        return tf.TensorSpec(shape, dtype)

    def cells(self, rows: int) -> list[Any]:
        is_number = isinstance(self.values, np.ndarray)
        if not self.levels:
            return [self.values] if is_number else _packed(self.values)
        if self.ragged_levels > 1:
            return cells.of_tensor(self._ragged(rows), self.spec())
        if not self.ragged_levels:
            return [self.values.reshape(rows, *self.levels)] if is_number else _packed(self.values)
        shapes = np.column_stack([np.broadcast_to(level, rows) for level in self.levels])
        return [*([self.values] if is_number else _packed(self.values)), shapes.astype(np.int64)]

    def _ragged(self, count: int) -> tf.RaggedTensor:
        lengths = []
        for level in self.levels[: self.ragged_levels]:
            lengths.append(np.broadcast_to(level, count).astype(np.int64))
            count = lengths[-1].sum()
        values, dtype = self.values, None
        if not isinstance(values, np.ndarray):
            values, dtype = values.cast(pa.large_binary()).to_numpy(False), tf.string
        values = tf.constant(values.reshape(count, *self.levels[self.ragged_levels :]), dtype)
        return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


@dataclasses.dataclass(frozen=True)
class _Walk:
    """Goes down an array's type. On no rows it finds the spec, and each fault of types."""

    fills: Fills
    first_row: int

    def leaves(self, name: str, array: Any, levels: tuple[Level, ...] = (), depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f'Column "{name}" nests more than {MAX_DEPTH} levels deep.')
        if (
            array.type.id in _NUMBER_IDS
            and len(array)
            and not (array.null_count or self.fills.values)
        ):
            return _Leaf(array.to_numpy(), levels)  # A short cut for wide tables.
        if not kinds.is_struct(array.type):
            array = decoded(array)
        kind = array.type
        if kinds.is_struct(kind) and kind.num_fields:
            return {
                key: self.leaves(child_name(name, key), child, levels, depth + 1)
                for key, child in zip(_field_names(name, kind), array.flatten(), strict=True)
            }
        if isinstance(kind, pa.FixedShapeTensorType):
            items = self._without_nulls(name, array.storage, levels, is_list=True).flatten()
            shape, places = tensor_layout(kind)
            if places is not None:
                items = items.take((np.arange(len(array))[:, None] * places.size + places).ravel())
            return self.leaves(name, items, (*levels, *shape), depth + 1)
        if is_list(kind):
            array = self._without_nulls(name, array, levels, is_list=True)
            level = getattr(kind, "list_size", None)
            if level is None:
                level = pa.compute.list_value_length(array).to_numpy()
            return self.leaves(name, array.flatten(), (*levels, level), depth + 1)
        return _Leaf(self._values(name, array, levels), levels)

    def _values(self, name: str, array: Any, levels: tuple[Level, ...]) -> Any:
        if kinds.is_null(array.type):  # Only what fills it gives it a type.
            if (fill := self.fills.get(name, len(levels))) is None:
                raise TypeError(
                    f'Column "{name}" has nothing but nulls or empty lists, and so no type. Give '
                    f'it one with fill={{"{name}": ...}}, or leave it out.'
                )
            array = array.cast(pa.scalar(fill).type)
        kind = array.type
        is_time = kinds.is_temporal(kind) and not kinds.is_interval(kind)
        is_number = kinds.is_integer(kind) or kinds.is_floating(kind) or kinds.is_boolean(kind)
        if not (is_time or is_number or kind in _OFFSETS):
            raise TypeError(
                f'Column "{name}" holds {kind}, for which there is no tensor. {_remedy(kind)}, or '
                "leave it out."
            )
        array = self._without_nulls(name, array, levels)
        if is_time:
            return array.view(f"int{kind.bit_width}").to_numpy().astype(np.int64, copy=False)
        return array.to_numpy(zero_copy_only=False) if is_number else array

    def _without_nulls(
        self, name: str, array: Any, levels: tuple[Level, ...], is_list: bool = False
    ) -> Any:
        """Leaves those of floats that nothing fills, which NumPy makes NaN."""
        fill = self.fills.get(name, len(levels), is_list)
        filler = None if fill is None else _filler(name, fill, array.type)
        is_float = kinds.is_floating(array.type)
        if filler is None if is_float else not array.null_count:
            return array
        nulls = np.isnan(array.to_numpy(False)) if is_float else array.is_null().to_numpy(False)
        if filler is None:
            row = self.first_row + _row_of(int(nulls.argmax()), levels)
            raise null_error(name, row, len(levels), is_list)
        places = np.where(nulls, len(array), np.arange(len(array)))
        return pa.concat_arrays([array, filler]).take(places)


_NUMBER_IDS = {pa.type_for_alias(name).id for name in ("f4", "f8", "i4", "i8")}
_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
_WITH_OFFSETS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_list(kind: Any) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, (*lists, pa.FixedSizeListType)) and not kinds.is_map(kind)


def decoded(array: Any) -> Any:
    """One array of the plain values behind chunks, categories, runs, views and extensions."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        chunks = array.chunks or [pa.nulls(0, kind)]
        if len(chunks) > 1 and not (kinds.is_dictionary(kind) or kinds.is_run_end_encoded(kind)):
            chunks = [pa.concat_arrays(chunks)]
        return pa.concat_arrays(map(decoded, chunks)) if len(chunks) > 1 else decoded(chunks[0])
    if kinds.is_dictionary(kind):
        return decoded(array.dictionary).take(array.indices)
    if kinds.is_run_end_encoded(kind):
        return decoded(pa.compute.run_end_decode(array))
    if isinstance(kind, pa.BaseExtensionType):
        return array if isinstance(kind, pa.FixedShapeTensorType) else decoded(array.storage)
    if kinds.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    return array.cast(_WITH_OFFSETS[kind]) if kind in _WITH_OFFSETS else array


def tensor_layout(kind: Any) -> tuple[list[int], np.ndarray | None]:
    """A tensor type's shape and, unless that is C's order, where each element is stored."""
    order = kind.permutation or []
    if order == sorted(order):
        return kind.shape, None
    places = np.arange(np.prod(kind.shape)).reshape(kind.shape).transpose(order)
    return list(places.shape), places.ravel()


def check_unique(names: list[str]) -> list[str]:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f'Several columns are called "{repeated[0]}". Rename or drop all but one.')
    return names


def _field_names(name: str, kind: Any) -> list[str]:
    check_unique([child_name(name, field.name) for field in kind])
    return [field.name for field in kind]


def _packed(strings: Any) -> list[np.ndarray]:
    """Views of Arrow's own buffers."""
    _, offsets, data = strings.buffers()
    if not len(strings) or data is None:
        return cells.packed([b""] * len(strings))
    dtype = np.dtype(_OFFSETS[strings.type])
    starts = np.frombuffer(offsets, dtype, len(strings) + 1, strings.offset * dtype.itemsize)
    return [np.frombuffer(data, np.uint8)[starts[0] : starts[-1]], starts]


def _filler(name: str, fill: Any, kind: Any) -> Any:
    """An array of one value. Arrow's casts refuse to round or to wrap around."""
    try:
        if is_list(kind):
            return pa.array([np.ravel(fill) if isinstance(fill, np.ndarray) else fill], kind)
        if kinds.is_temporal(kind) and isinstance(fill, int | np.integer):
            return pa.array([fill], f"int{kind.bit_width}").view(kind)
        return pa.array([fill]).cast(kind)
    except (pa.ArrowException, OverflowError):
        raise unfit_error(name, fill, kind) from None


def _row_of(item: int, levels: tuple[Level, ...]) -> int:
    for level in reversed(levels):
        if isinstance(level, int):
            item //= level
        else:
            item = int(np.searchsorted(np.cumsum(level), item, "right"))
    return item


def _remedy(kind: Any) -> str:
    if kinds.is_decimal(kind):
        return "Cast it to float64, or scale it and cast it to int64"
    if kinds.is_map(kind):
        return "Cast it to a list of structs, or make a column of each key"
    return "Cast it to numbers, text or lists"
