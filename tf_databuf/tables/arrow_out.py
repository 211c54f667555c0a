"""Stored batches as Arrow's, with the types that their columns had."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.snapshots.columns import ONLY_COLUMN, Leaf, children_of, nest
from tf_databuf.tables import types
from tf_databuf.tables.arrow_in import decoded, is_list, tensor_layout
from tf_databuf.tables.source import child_name

pa = types.pyarrow()
kinds = pa.types

_ARROW_UNITS = ("s", "ms", "us", "ns")


def check(leaves: Any) -> None:
    for leaf in nest.flatten(leaves):
        if not _has_arrow_type(leaf):
            raise TypeError(
                f'Column "{leaf.name}" has the spec {leaf.spec}, for which Arrow has no type. Name '
                "the others in to_arrow(columns=...)."
            )


def _has_arrow_type(leaf: Leaf) -> bool:
    if not leaf.is_regular:
        return False
    dtype = leaf.spec.dtype
    return dtype.is_integer or dtype.is_floating or dtype in (tf.bool, tf.string)


def reader(leaves: Any, empty: Any, batches: Iterable[Any], notes: Mapping[str, str]) -> Any:
    """A RecordBatchReader of `batches`, nests of dense and ragged tensors like `empty`."""
    builder = _Builder(leaves, notes)
    (sample,) = builder.records(empty)
    records = (record for batch in batches for record in builder.records(batch))
    return pa.RecordBatchReader.from_batches(sample.schema, records)


class _TooManyCategories(Exception):
    """Chunks with different categories may have more together than their indices can count."""


class _Builder:
    def __init__(self, leaves: Any, notes: Mapping[str, str]) -> None:
        self._leaves, self._notes = leaves, notes
        self._samples = {name: types.arrow_sample(note) for name, note in notes.items()}

    def records(self, batch: Any) -> Iterator[Any]:
        try:
            array = self._array("", _keyed("", self._leaves, batch), None)
        except _TooManyCategories:
            first = nest.flatten(batch)[0]
            if (rows := first.shape[0] or int(first.nrows())) == 1:
                raise ValueError("One row has more categories than their type can count.") from None
            for half in (slice(rows // 2), slice(rows // 2, None)):
                yield from self.records(nest.map_structure(lambda v, half=half: v[half], batch))
            return
        if kinds.is_struct(array.type):
            yield pa.RecordBatch.from_struct_array(array)
        else:
            yield pa.record_batch([array], [ONLY_COLUMN])

    def _array(self, name: str, value: Any, sample: Any) -> Any:
        """`sample` is an array of no rows with the type to give, if one is noted."""
        if sample is None:
            sample = self._samples.get(name)
        if sample is None or kinds.is_null(sample.type):
            return self._plain(name, value)
        kind = sample.type
        if isinstance(kind, pa.FixedShapeTensorType):
            return self._tensors(name, value, kind)
        if isinstance(kind, pa.BaseExtensionType):
            storage = self._array(name, value, sample.storage)
            return kind.wrap_array(storage) if storage.type == kind.storage_type else storage
        if kinds.is_dictionary(kind):
            return _categorized(self._array(name, value, sample.dictionary), sample)
        if kinds.is_run_end_encoded(kind):
            values = self._array(name, value, sample.values)
            return pa.compute.run_end_encode(values, run_end_type=kind.run_end_type)
        if kinds.is_struct(kind):
            fields = [field for field in kind if field.name in value]
            children = [
                self._array(child_name(name, f.name), value[f.name], sample.field(f.name))
                for f in fields
            ]
            typed = [f.with_type(child.type) for f, child in zip(fields, children, strict=True)]
            return pa.StructArray.from_arrays(children, fields=typed)
        if is_list(kind):
            starts, items = _peeled(value)
            return _lists(starts, self._array(name, items, sample.values), kind)
        values = _values(value)
        if kinds.is_temporal(kind):
            return values.cast(f"int{kind.bit_width}").view(kind)
        return _cast(values, kind)

    def _plain(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            arrays = [self._array(child_name(name, key), value[key], None) for key in value]
            return pa.StructArray.from_arrays(arrays, list(value))
        if value.shape.rank > 1:
            starts, items = _peeled(value)
            size = -1 if isinstance(value, tf.RaggedTensor) else value.shape[1]
            return _lists(starts, self._plain(name, items), pa.list_(pa.null(), size))
        note = self._notes.get(name, "")
        if note.startswith(("datetime64", "timedelta64")):
            return _times(value.numpy().view(note))
        return _values(value).cast(pa.string()) if note == types.TEXT else _values(value)

    def _tensors(self, name: str, value: Any, kind: Any) -> Any:
        shape, places = tensor_layout(kind)
        flat = tf.reshape(value, [value.shape[0], int(np.prod(shape))])
        if places is not None:
            flat = tf.gather(flat, np.argsort(places), axis=1)
        return kind.wrap_array(self._array(name, flat, pa.nulls(0, kind.storage_type)))


def _keyed(name: str, leaves: Any, batch: Any) -> Any:
    """The batch in dicts. A tuple's keys are its stored positions, which a selection shifts."""
    if isinstance(leaves, Leaf):
        return batch
    children = {}
    for (key, below), (_, value) in zip(children_of(leaves), children_of(batch), strict=True):
        if not (found := nest.flatten(below)):
            continue
        if type(leaves) is tuple:
            key = found[0].name.removeprefix(name and f"{name}/").partition("/")[0]
        children[str(key)] = _keyed(child_name(name, key), below, value)
    return children


def _values(vector: tf.Tensor) -> Any:
    if vector.dtype == tf.string:
        return pa.array(vector.numpy(), pa.binary())
    return pa.array(
        (tf.cast(vector, tf.float32) if vector.dtype == tf.bfloat16 else vector).numpy()
    )


def _cast(values: Any, kind: Any) -> Any:
    if kinds.is_string_view(kind) or kinds.is_binary_view(kind):
        # What older releases of pyarrow cast to a view may lack a buffer, and crash its reader.
        return pa.array(values.to_numpy(zero_copy_only=False), kind)
    return values.cast(kind)


def _times(times: np.ndarray) -> Any:
    unit, count = np.datetime_data(times.dtype)
    if unit in _ARROW_UNITS and count == 1:
        return pa.array(times)
    is_date = times.dtype.kind == "M" and unit in ("D", "W", "M", "Y")
    finer = "D" if is_date else unit if unit in _ARROW_UNITS else "ns" if unit[-1] == "s" else "s"
    return pa.array(times.astype(f"{times.dtype.kind}8[{finer}]"))


def _peeled(value: Any) -> tuple[np.ndarray, Any]:
    """Where each list of the first dimension starts, and the same nest of the lists' items."""

    def items_of(lists: Any) -> Any:
        if isinstance(lists, tf.RaggedTensor):
            return lists.values
        rows, size, *rest = lists.shape
        return tf.reshape(lists, [rows * size, *rest])

    first = nest.flatten(value)[0]
    if isinstance(first, tf.RaggedTensor):
        starts = first.row_splits.numpy()
    else:
        starts = np.arange(first.shape[0] + 1) * first.shape[1]
    return starts, nest.map_structure(items_of, value)


def _lists(starts: np.ndarray, items: Any, kind: Any) -> Any:
    """Lists of the same kind as `kind`, whatever their items' type."""
    field = kind.value_field.with_type(items.type)
    if kinds.is_fixed_size_list(kind):
        kind, buffers = pa.list_(field, kind.list_size), []
    else:
        is_large = kinds.is_large_list(kind) or kinds.is_large_list_view(kind)
        offsets = pa.array(starts, pa.int64() if is_large else pa.int32()).to_numpy()
        if kinds.is_list_view(kind) or kinds.is_large_list_view(kind):
            kind = (pa.large_list_view if is_large else pa.list_view)(field)
            buffers = [offsets, np.diff(offsets)]
        else:
            kind, buffers = (pa.large_list if is_large else pa.list_)(field), [offsets]
    return pa.Array.from_buffers(
        kind, len(starts) - 1, [None, *map(pa.py_buffer, buffers)], children=[items]
    )


def _categorized(values: Any, sample: Any) -> Any:
    """With the noted categories in their order, and then any others."""
    kind, plain = sample.type, decoded(values)
    if kinds.is_nested(plain.type) or values.type != kind.value_type:  # Arrow cannot look them up.
        return values
    limit = np.iinfo(kind.index_type.to_pandas_dtype()).max
    found = pa.compute.unique(plain)
    known = pa.compute.unique(pa.concat_arrays([decoded(sample.dictionary).drop_null(), found]))
    categories = known if len(known) - 1 <= limit else found
    if len(categories) - 1 > limit:
        raise _TooManyCategories
    indices = pa.compute.index_in(plain, categories).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(
        indices, _cast(categories, kind.value_type), ordered=kind.ordered
    )
