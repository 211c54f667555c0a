"""What a snapshot notes of a column's type, so that a table comes back as it went in.

A note is "text", "bytes", the name of a NumPy type of times or durations, or "arrow:" and an Arrow
stream in Base64, of one field and no rows. Unlike a schema, such a stream keeps the categories.
"""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from tf_databuf.tables.source import child_name

TEXT, BYTES = "text", "bytes"
_ARROW = "arrow:"

# More categories are not kept in their order, and unused ones not at all.
MAX_CATEGORY_BYTES = 1 << 20


def pyarrow() -> Any:
    try:
        import pyarrow
        import pyarrow.compute
    except ImportError as error:
        raise ImportError(
            "Tables need pyarrow. Install tf_databuf with its `arrow` extra."
        ) from error
    return pyarrow


def bytes_in(data: Any) -> int:
    """Of an Arrow array or record batch, without the rest of what it is a slice of."""
    try:
        return data.nbytes
    except TypeError:  # Older releases cannot tell that for views.
        return data.get_total_buffer_size()


def note_of(column: Any) -> str:
    """For a chunked array, with the categories of its first chunk."""
    pa = pyarrow()
    first = column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)
    batch = pa.record_batch([_without_rows(first)], ["column"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return _ARROW + base64.b64encode(sink.getvalue()).decode()


def arrow_sample(note: str | None) -> Any:
    """An Arrow array of no rows, or None for another kind of note."""
    if note is None or not note.startswith(_ARROW):
        return None
    with pyarrow().ipc.open_stream(base64.b64decode(note.removeprefix(_ARROW))) as stream:
        sample = stream.read_next_batch().column(0)
    sample.validate(full=True)
    return sample


def by_column(notes: Mapping[str, str]) -> dict[str, str]:
    """A note for each stored column, which may then be moved without the others."""
    found: dict[str, str] = {}
    for name, note in notes.items():
        if (sample := arrow_sample(note)) is None:
            found[name] = note
            continue
        for column, part in _columns_in(name, sample):
            found[column] = note_of(pyarrow().chunked_array([part]))
    return found


def subtleties(notes: Mapping[str, str]) -> dict[str, str]:
    """By stored column, `meanings` that also tell zones and ordered categories apart."""
    found = meanings(notes)
    for name, note in notes.items():
        if (sample := arrow_sample(note)) is None:
            continue
        kinds = pyarrow().types
        for column, part in _columns_in(name, sample):
            if kinds.is_timestamp(part.type) and part.type.tz:
                found[column] += " in a time zone"
            elif kinds.is_dictionary(part.type) and part.type.ordered:
                found[column] = f"the ordered categories {part.dictionary.to_pylist()}"
    return found


def _columns_in(name: str, sample: Any) -> Iterator[tuple[str, Any]]:
    """A list of structs becomes a list for each field."""
    pa = pyarrow()
    inner = getattr(sample, "storage", sample)
    if pa.types.is_struct(inner.type):
        for field in inner.type:
            yield from _columns_in(child_name(name, field.name), inner.field(field.name))
    elif "struct<" in str(inner.type) or "map<" in str(inner.type):
        is_list = hasattr(inner, "offsets") or pa.types.is_fixed_size_list(inner.type)
        items = inner.dictionary if pa.types.is_dictionary(inner.type) else inner.values
        for column, part in _columns_in(name, items):
            yield column, pa.ListArray.from_arrays([0], part) if is_list else part
    else:
        yield name, sample


def meanings(notes: Mapping[str, str]) -> dict[str, str]:
    """By stored column, what the parts of a snapshot must agree on: text or bytes, and units."""
    found: dict[str, str] = {}
    for name, note in notes.items():
        sample = arrow_sample(note)
        found.update([(name, note)] if sample is None else _meanings_in(name, sample.type))
    return found


def _meanings_in(name: str, kind: Any) -> Iterator[tuple[str, str]]:
    kinds = pyarrow().types
    if kinds.is_struct(kind):
        for field in kind:
            yield from _meanings_in(child_name(name, field.name), field.type)
    elif inner := next(
        (each for each in ("storage_type", "value_type") if hasattr(kind, each)), None
    ):
        yield from _meanings_in(name, getattr(kind, inner))
    elif kinds.is_date(kind):
        yield name, "datetime64[D]" if kinds.is_date32(kind) else "datetime64[ms]"
    elif kinds.is_temporal(kind):
        yield name, f"{'datetime64' if kinds.is_timestamp(kind) else 'timedelta64'}[{kind.unit}]"
    elif kinds.is_int64(kind):
        yield name, "integers"
    elif "string" in str(kind) or "binary" in str(kind):
        yield name, TEXT if "string" in str(kind) else BYTES


def _without_rows(array: Any) -> Any:
    pa, kind = pyarrow(), array.type
    if pa.types.is_struct(kind):
        children = [_without_rows(array.field(i)) for i in range(kind.num_fields)]
        fields = [field.with_type(child.type) for field, child in zip(kind, children, strict=True)]
        return pa.StructArray.from_arrays(children, fields=fields)
    if pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType):
        return pa.nulls(0, kind.value_type)  # Arrow cannot read a stream of such categories.
    if pa.types.is_dictionary(kind) and bytes_in(array.dictionary) > MAX_CATEGORY_BYTES:
        return pa.nulls(0, pa.dictionary(kind.index_type, kind.value_type, ordered=False))
    if pa.types.is_dictionary(kind):
        indices = pa.array([], kind.index_type)
        categories = pa.concat_arrays([array.dictionary])  # Without what a slice leaves over.
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=kind.ordered)
    return pa.nulls(0, kind)
