"""Parquet files as one table."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from tf_databuf import paths
from tf_databuf.cloud import client
from tf_databuf.tables import frames, types
from tf_databuf.tables.arrow_in import ROWS_FOR_SIZE, check_unique
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.source import rows_per_batch
from tf_databuf.tables.streams import RecordSource

pa = types.pyarrow()

import pyarrow.dataset as ds  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
_INT32 = range(-(2**31), 2**31)
# By default, Arrow holds a whole row group at once.
_READING = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}


class ParquetSource(RecordSource):
    """One of `num_parts` equal shares of the files' rows. It opens nothing until it is asked."""

    seeks = True

    def __init__(
        self,
        files: list[str],
        base: str,
        columns: tuple[str, ...] | None,
        fills: Fills,
        part: int,
        num_parts: int,
    ) -> None:
        super().__init__(fills)
        self._files, self._base, self._columns = files, base, columns
        self._part, self._num_parts = part, num_parts

    @functools.cached_property
    def _footers(self) -> tuple[list[int], Any]:
        """Each file's number of rows, and a schema that holds all their columns."""
        counts, schema = [], pa.schema([])
        for name in self._files:
            with _opened(name) as file:
                counts.append(file.metadata.num_rows)
                fields = [*file.schema_arrow, *(pa.field(i, pa.int64()) for i in _ranges_in(file))]
            fields = [field for field in fields if self._wants(field.name)]
            check_unique([field.name for field in fields])
            try:
                schema = _unified(schema, pa.schema(fields))
            except pa.ArrowException as error:
                raise ValueError(f"{name} does not go with the files before it: {error}") from None
        return counts, schema

    @functools.cached_property
    def _partitioning(self) -> Any:
        folders = (os.path.relpath(name, self._base).split("/")[:-1] for name in self._files)
        names = (
            unquote(each.partition("=")[0]) for path in folders for each in path if "=" in each
        )
        kinds = dict.fromkeys(names, pa.int32())
        as_text = ds.HivePartitioning(pa.schema(dict.fromkeys(kinds, pa.string())))
        for name in self._files:
            for key, value in self._keys_of(name, as_text).items():
                # A code such as 007 is no number.
                if value is not None and not (_NUMBER.fullmatch(value) and int(value) in _INT32):
                    kinds[key] = pa.string()
        return ds.HivePartitioning(pa.schema(kinds))

    def _keys_of(self, name: str, partitioning: Any) -> dict[str, Any]:
        return ds.get_partition_keys(partitioning.parse(os.path.relpath(name, self._base)))

    @functools.cached_property
    def schema(self) -> Any:
        fields = {field.name: field for field in self._footers[1]}
        for field in self._partitioning.schema:
            fields.setdefault(field.name, field)
        names = list(fields) if self._columns is None else check_unique(list(self._columns))
        if missing := [name for name in names if name not in fields]:
            with _opened(self._files[0]) as file:
                known = file.schema_arrow.names + self._partitioning.schema.names
            raise ValueError(f"The Parquet files have no columns {missing}. The first has {known}.")
        return pa.schema([fields[name] for name in names])

    @property
    def first_row(self) -> int:
        return sum(self._footers[0]) * self._part // self._num_parts

    @property
    def num_rows(self) -> int:
        return sum(self._footers[0]) * (self._part + 1) // self._num_parts - self.first_row

    def first_records(self) -> list[Any]:
        return list(itertools.islice(self._read(0, 1), 1))

    def records(self, position: int) -> Iterable[Any]:
        return self._read(self.first_row + position, self.first_row + self.num_rows)

    def _wants(self, column: str) -> bool:
        return frames.is_column(column) if self._columns is None else column in self._columns

    def _read(self, start: int, stop: int) -> Iterator[Any]:
        for name, count in zip(self._files, self._footers[0], strict=True):
            if max(start, 0) < min(stop, count):
                keys = self._keys_of(name, self._partitioning)
                with _opened(name) as file:
                    columns = list(filter(self._wants, file.schema_arrow.names))
                    ranges, row = _ranges_in(file), max(start, 0)
                    for record in _rows_of(file, columns, start, stop):
                        present = dict(zip(record.schema.names, record.columns, strict=True))
                        for key, index in ranges.items():
                            present[key] = pa.array(index[row : row + len(record)], pa.int64())
                        yield self._completed(name, len(record), present, keys)
                        row += len(record)
            start, stop = start - count, stop - count

    def _completed(
        self, name: str, rows: int, present: dict[str, Any], keys: dict[str, Any]
    ) -> Any:
        def column(field: Any) -> Any:
            values = present.get(field.name)
            if values is None and keys.get(field.name) is None:
                return pa.nulls(rows, field.type)
            if values is None:
                values = pa.repeat(pa.scalar(keys[field.name]), rows)
            try:
                return values.cast(field.type)
            except pa.ArrowException as error:
                raise ValueError(
                    f'Column "{field.name}" of {name} does not fit {field.type}, which other files '
                    f"need: {error}"
                ) from None

        return pa.RecordBatch.from_arrays(list(map(column, self.schema)), schema=self.schema)


def _unified(first: Any, second: Any) -> Any:
    """A column that a file lacks is null there. Categories beside plain values are plain."""
    schemas = [first, second]
    for name in set(first.names) & set(second.names):
        coded = [each for each in schemas if pa.types.is_dictionary(each.field(name).type)]
        if len(coded) == 1:
            field = coded[0].field(name)
            plain = coded[0].set(
                coded[0].get_field_index(name), field.with_type(field.type.value_type)
            )
            schemas = [plain if each is coded[0] else each for each in schemas]
    return pa.unify_schemas(schemas, promote_options="permissive")


def _ranges_in(file: Any) -> dict[str, range]:
    """A named index of evenly spaced numbers, which pandas keeps only in the metadata."""
    schema = file.schema_arrow
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] is not None
    }
    rows = file.metadata.num_rows
    return {name: r for name, r in ranges.items() if len(r) == rows and name not in schema.names}


def _rows_of(file: Any, columns: list[str], start: int, stop: int) -> Iterator[Any]:
    """The rows [start, stop), as far as the file has them."""
    # The sizes in the metadata count a value that repeats only once.
    sample = next(file.iter_batches(ROWS_FOR_SIZE, columns=columns))
    most = rows_per_batch(len(sample), types.bytes_in(sample))
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        if max(start, 0) < min(stop, group.num_rows):
            size, place = min(most, rows_per_batch(group.num_rows, group.total_byte_size)), 0
            for record in file.iter_batches(size, [number], columns):
                begin, end = max(start - place, 0), min(stop - place, len(record))
                if begin < end:
                    yield record.slice(begin, end - begin)
                if (place := place + len(record)) >= stop:
                    break
        start, stop = start - group.num_rows, stop - group.num_rows


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            client.Download(name) if paths.is_url(name) else name, **_READING
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # A fault of the disk, and not of the bytes.
            raise
        raise ValueError(
            f"{name} cannot be read as Parquet: {error} To leave it out, give a pattern such as "
            '"data/**/*.parquet".'
        ) from None
