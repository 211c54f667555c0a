"""Parquet files as one table."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tf_databuf import paths
from tf_databuf.tables import frames, types
from tf_databuf.tables.arrow_in import ROWS_FOR_SIZE, check_unique
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.source import rows_per_batch
from tf_databuf.tables.streams import RecordSource

pa = types.pyarrow()

import pyarrow.dataset as ds  # noqa: E402
import pyarrow.fs  # noqa: E402, F401
import pyarrow.parquet as pq  # noqa: E402

Files = paths.PathLike | Iterable[paths.PathLike]

KEY_PREFIX = "parquet-"
_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
# By default, Arrow holds a whole row group at once.
_READING = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}


def find(files: Files, snapshots: str) -> tuple[list[str], str]:
    """The files in their order, and the folder below which names such as year=2024 are columns.

    No folder or pattern leads to what lies in `snapshots`.
    """
    found, bases = [], []
    for entry in [files] if isinstance(files, str | bytes | os.PathLike) else files:
        path = paths.resolve(entry)
        if paths.is_url(path):
            raise ValueError(
                f"from_parquet reads local files, not {path}. Copy them, or pass materialize a "
                "stream: pyarrow.dataset.dataset(url).scanner().to_reader()."
            )
        base = os.path.dirname(path) if os.path.isfile(path) else path
        while not os.path.isdir(base):
            base = os.path.dirname(base)
        matches = [path] if os.path.exists(path) else _matches(base, path, snapshots)
        if not (names := sorted({name for each in matches for name in _below(each, snapshots)})):
            raise FileNotFoundError(f"There are no Parquet files at {path}.")
        found += names
        bases.append(base)
    if not found:
        raise ValueError("from_parquet was given no files.")
    return found, os.path.commonpath(bases)


def _matches(base: str, pattern: str, snapshots: str) -> list[str]:
    names = glob.glob(os.path.relpath(pattern, base), root_dir=base, recursive=True)
    visible = (name for name in names if not any(map(_is_hidden, name.split("/"))))
    matches = (os.path.normpath(os.path.join(base, name)) for name in visible)
    return [match for match in matches if base == snapshots or not _lies_in(match, snapshots)]


def _below(path: str, snapshots: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        inner = os.path.join(path, name)
        # With the snapshots beside the files, their folders are known by their key.
        is_ours = inner == snapshots or (path == snapshots and name.startswith(KEY_PREFIX))
        if not _is_hidden(name) and not (is_ours and os.path.isdir(inner)):
            yield from _below(inner, snapshots)


def _lies_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _is_hidden(name: str) -> bool:
    """Spark leaves _SUCCESS, _temporary and .crc files beside its data."""
    return name.startswith((".", "_"))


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
        options = ds.FileSystemFactoryOptions(self._base, ds.HivePartitioning.discover())
        factory = ds.FileSystemDatasetFactory(
            pa.fs.LocalFileSystem(), self._files, ds.ParquetFileFormat(), options
        )
        guessed = factory.inspect_schemas()[-1]
        as_text = ds.HivePartitioning(pa.schema(dict.fromkeys(guessed.names, pa.string())))
        # A code such as 007 is no number.
        keys = (item for name in self._files for item in self._keys_of(name, as_text).items())
        codes = {key for key, value in keys if value and not _NUMBER.fullmatch(value)}
        fields = [each.with_type(pa.string()) if each.name in codes else each for each in guessed]
        return ds.HivePartitioning(pa.schema(fields))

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
        with pq.ParquetFile(name, **_READING) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # A fault of the disk, and not of the bytes.
            raise
        raise ValueError(
            f"{name} cannot be read as Parquet: {error} To leave it out, give a pattern such as "
            '"data/**/*.parquet".'
        ) from None
