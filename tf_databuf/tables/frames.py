"""Brings whatever is a table, or a column of one, into Arrow's form."""

import datetime
import itertools
import re
from typing import Any

import numpy as np

from tf_databuf.checks import is_a
from tf_databuf.tables import types
from tf_databuf.tables.arrays import native
from tf_databuf.tables.arrow_in import check_unique
from tf_databuf.tables.nests import is_of_pandas
from tf_databuf.tables.source import child_name

pa = types.pyarrow()

# What pyarrow calls an index of pandas that has no name.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def chunked(name: str, data: Any) -> Any:
    """All of `data` as a chunked array, of structs for a table. It shares what buffers it can."""
    if is_a(data, "pandas", "DataFrame"):
        data = _from_frame(name, data)
    if is_of_pandas(data):
        return of_objects(name, data)
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Table):
        return structs(data.to_batches(), data.schema)
    return pa.chunked_array([data] if isinstance(data, pa.Array) else data)


def structs(batches: list[Any], schema: Any) -> Any:
    """The rows of record batches as one chunked array."""
    kept = [i for i, field in enumerate(schema) if is_column(field.name)]
    if not kept:
        raise ValueError("The table has no columns.")
    chunks = [batch.select(kept).to_struct_array() for batch in batches]
    return pa.chunked_array(chunks, pa.struct([schema.field(i) for i in kept]))


def is_column(name: str) -> bool:
    return not _UNNAMED_INDEX.fullmatch(name)


def of_objects(name: str, values: Any) -> Any:
    """From a column of pandas, or a list. NaN is a null, as in pandas."""
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and not dtype.isnative:
        values = native(np.asarray(values))
    try:
        array = pa.array(values, from_pandas=True)
        if isinstance(values, list) or values.dtype == object:
            array = _unmixed(values, array)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f'Column "{name}" has values that make no tensor together ({error}). Give them one '
            "type, as with astype(str) or pandas.to_numeric(), or leave it out. Arrays of several "
            "dimensions go in a list of their own, beside the table in a tuple or a dict."
        ) from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _unmixed(objects: Any, array: Any) -> Any:
    """Arrow would cut a time off to go with dates, and take True or 7 for a float or a time."""
    if pa.types.is_temporal(array.type) or pa.types.is_floating(array.type):
        present = list(itertools.compress(objects, array.is_valid().to_numpy(False)))
        if len(kinds := set(map(_kind_of, present))) > 1:
            raise TypeError(f"it mixes {' and '.join(sorted(kinds))}")
        if pa.types.is_timestamp(array.type) and any(getattr(x, "nanosecond", 0) for x in present):
            return pa.array(objects, pa.timestamp("ns", array.type.tz), from_pandas=True)
    return array


def _kind_of(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return "times with a zone" if value.tzinfo else "times without a zone"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "durations"
    if isinstance(value, bool | np.bool_):
        return "booleans"
    return "numbers" if isinstance(value, int | float | np.number) else type(value).__name__


def _from_frame(name: str, frame: Any) -> Any:
    columns = list(frame.items())
    for level, label in enumerate(frame.index.names):
        if label is None:
            continue
        index = frame.index.get_level_values(level)
        # After set_index(drop=False), it only repeats a column.
        if label not in frame.columns or index.tolist() != np.ravel(frame[label]).tolist():
            columns.append((label, index))
    names = check_unique([str(label) for label, _ in columns])
    pairs = zip(names, columns, strict=True)
    return pa.table([of_objects(child_name(name, key), data) for key, (_, data) in pairs], names)
