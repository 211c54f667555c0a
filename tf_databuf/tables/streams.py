"""A table that comes as a stream of Arrow's record batches."""

import abc
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from tf_databuf.tables import frames, source, types
from tf_databuf.tables.arrow_in import ArrowColumn
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.nests import slices
from tf_databuf.tables.source import Batch, Source

pa = types.pyarrow()


class RecordSource(Source):
    """A position is the number of a row."""

    def __init__(self, fills: Fills) -> None:
        self._fills = fills

    @property
    @abc.abstractmethod
    def schema(self) -> Any: ...

    @abc.abstractmethod
    def records(self, position: int) -> Iterable[Any]:
        """Record batches of `schema`, from that row on."""

    @abc.abstractmethod
    def first_records(self) -> list[Any]:
        """At most one record batch, which `records` gives too."""

    @property
    def first_row(self) -> int:
        """The number by which messages name the row at position 0."""
        return 0

    @functools.cached_property
    def spec(self) -> Any:
        spec = self._column([], 0).spec
        self._fills.check_all_used()
        return spec

    @functools.cached_property
    def types(self) -> dict[str, str]:
        return {"": self._column(self.first_records(), 0).type}

    def batches(self, position: int) -> Iterator[Batch]:
        for group in _grouped(self.records(position)):
            column = self._column(group, position)
            yield from slices([column], 0, column.length, first=position)
            position += column.length

    def _column(self, records: list[Any], position: int) -> ArrowColumn:
        rows = frames.structs(records, self.schema)
        return ArrowColumn("", rows, self._fills, self.first_row + position)


class StreamSource(RecordSource):
    """It is read once, since a query need not give its rows in the same order again."""

    seeks = False

    def __init__(self, table: Any, fills: Fills) -> None:
        super().__init__(fills)
        self._table = table

    @functools.cached_property
    def _reader(self) -> Any:
        is_reader = isinstance(self._table, pa.RecordBatchReader)  # Then errors keep their types.
        return self._table if is_reader else pa.RecordBatchReader.from_stream(self._table)

    @functools.cached_property
    def _first(self) -> list[Any]:
        first = list(itertools.islice(filter(len, self._reader), 1))
        if not first:
            warnings.warn("The stream has no rows. Was it read before?", stacklevel=2)
        return first

    @property
    def schema(self) -> Any:
        return self._reader.schema

    def first_records(self) -> list[Any]:
        return self._first

    def records(self, position: int) -> Iterable[Any]:
        return itertools.chain(self._first, self._reader if self._first else ())


def _grouped(records: Iterable[Any]) -> Iterator[list[Any]]:
    """Small record batches go together, since each costs some Python for each column."""
    group, rows, size = [], 0, 0
    for record in records:
        group.append(record)
        rows, size = rows + len(record), size + types.bytes_in(record)
        if 2 * rows >= source.BATCH_ROWS or 2 * size >= source.BATCH_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group
