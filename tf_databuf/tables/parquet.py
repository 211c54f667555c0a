"""Parquet files as one table."""

import contextlib
import functools
import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from tf_databuf import paths
from tf_databuf.tables import frames, types
from tf_databuf.tables.arrow_in import check_unique
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.source import rows_per_batch
from tf_databuf.tables.streams import RecordSource

pa = types.pyarrow()

import pyarrow.dataset as ds  # noqa: E402
import pyarrow.fs  # noqa: E402, F401
import pyarrow.parquet as pq  # noqa: E402

Files = paths.PathLike | Iterable[paths.PathLike]

KEY_PREFIX = "parquet-"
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
                fields = [field for field in file.schema_arrow if self._wants(field.name)]
            check_unique([field.name for field in fields])
            try:
                # A column that a file lacks is null there.
                schema = pa.unify_schemas([schema, pa.schema(fields)], promote_options="permissive")
            except pa.ArrowException as error:
                raise ValueError(f"{name} does not go with the files before it: {error}") from None
        return counts, schema

    @functools.cached_property
    def _partitioning(self) -> Any:
        options = ds.FileSystemFactoryOptions(self._base, ds.HivePartitioning.discover())
        factory = ds.FileSystemDatasetFactory(
            pa.fs.LocalFileSystem(), self._files, ds.ParquetFileFormat(), options
        )
        return ds.HivePartitioning(factory.inspect_schemas()[-1])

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
                relative = os.path.relpath(name, self._base)
                keys = ds.get_partition_keys(self._partitioning.parse(relative))
                with _opened(name) as file:
                    columns = list(filter(self._wants, file.schema_arrow.names))
                    for record in _rows_of(file, columns, start, stop):
                        yield self._completed(record, keys)
            start, stop = start - count, stop - count

    def _completed(self, record: Any, keys: dict[str, Any]) -> Any:
        present = dict(zip(record.schema.names, record.columns, strict=True))

        def column(field: Any) -> Any:
            if field.name in present:
                return present[field.name].cast(field.type)
            if keys.get(field.name) is None:
                return pa.nulls(len(record), field.type)
            return pa.repeat(pa.scalar(keys[field.name]), len(record)).cast(field.type)

        return pa.RecordBatch.from_arrays(list(map(column, self.schema)), schema=self.schema)


def _rows_of(file: Any, columns: list[str], start: int, stop: int) -> Iterator[Any]:
    """The rows [start, stop), as far as the file has them."""
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        if max(start, 0) < min(stop, group.num_rows):
            size, place = rows_per_batch(group.num_rows, group.total_byte_size), 0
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
