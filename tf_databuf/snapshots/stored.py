"""A finished snapshot."""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots import arguments, spec_json
from tf_databuf.snapshots import columns as column_map
from tf_databuf.snapshots import indices as row_indices
from tf_databuf.snapshots.reader import Reader
from tf_databuf.snapshots.stock_folder import is_stock
from tf_databuf.tables import display, statistics
from tf_databuf.tables.source import rows_per_batch

_REMOTE_SHUFFLE_WINDOW = 256 << 20
_ROWS_SHOWN = 5

Columns = Iterable[str | int] | str | None


class Snapshot:
    """The rows of a finished snapshot, in any order. Get one from `materialize` or `open`.

    >>> rows = tf.data.Dataset.from_tensor_slices({"x": [10, 20, 30], "y": [0, 1, 0]})
    >>> snap = tdb.materialize(rows, "snapshots")
    >>> len(snap), int(snap[-1]["x"]), snap.gather([2, 0])["x"].numpy().tolist()
    (3, 30, [30, 10])

    Attributes:
        path: the snapshot's own folder, which `open` takes.
        element_spec: the spec of one row.
        identity: a short text that is equal for snapshots of the same rows in the same order.
        num_parts: how many calls of `materialize` wrote it together.
        name: what `materialize` was given under that name, or None.
        metadata: the same, as it comes back from JSON.
    """

    def __init__(self, path: paths.PathLike) -> None:
        self.path = paths.resolve(path)
        summary = _summary(self.path)
        self.element_spec = spec_json.decode(summary["element_spec"], self.path)
        self.identity: str = summary["identity"]
        self.num_parts: int = summary["parts"]
        stored = summary["labels"] or {}
        self.name: str | None = stored.get("name")
        self.metadata: Any = json.loads(stored.get("metadata", "null"))
        self._types: dict[str, str] = stored.get("types", {})
        self._bytes: int = summary["bytes"]
        self._rows: int = summary["rows"]
        self._segment_bytes: list[int] = summary["segment_bytes"]
        self._readers: dict[Any, Reader] = {}

    @classmethod
    def open(cls, path: paths.PathLike) -> "Snapshot":
        """Opens the snapshot in `path`, the folder that holds its snapshot.metadata."""
        return cls(path)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<Snapshot of {self._rows} rows at {self.path}>"

    def _repr_html_(self) -> str:
        """The columns and the first rows, for a notebook."""
        leaves = column_map.nest.flatten(self._leaves)
        shown = leaves[: display.MAX_COLUMNS_SHOWN]
        names = None if shown == leaves else [leaf.name for leaf in shown]
        reader = self._reader(names, ragged=False, batch_size=0)
        rows = [reader.gather(row) for row in range(min(self._rows, _ROWS_SHOWN))]
        title = f"{self.name or 'Snapshot'}: {self._rows:,} rows, {len(leaves):,} columns"
        return display.page(f"{title}, at {self.path}", shown, rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows in order, a batch at a time, for Polars, DuckDB and others."""
        return self._arrow_reader(None).__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_as, (self.path, self.element_spec)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dataset())

    def __getitem__(self, index: Any) -> Any:
        """One row, or a batch for a slice or a mask. `gather` beats a loop over this by far."""
        if isinstance(index, slice):
            return self.gather(tf.range(*_bounds(range(self._rows)[index]), dtype=tf.int64))
        if row_indices.is_mask(index):
            return self.gather(index)
        if not tf.is_symbolic_tensor(index):
            index = _row_number(index)
            if not -self._rows <= index < self._rows:
                raise IndexError(f"{self!r} has no row {index}.")
            if tf.executing_eagerly():
                return self._single_rows.gather(index % self._rows)
            index %= self._rows
        elif index.dtype == tf.bool:
            raise TypeError("A snapshot takes a row's number in [], not a single boolean.")
        return self._reader(None, ragged=False, batch_size=0).gather(row_indices.as_tensor(index))

    def gather(self, indices: Any, columns: Columns = None, ragged: bool = False) -> Any:
        """One batch of the rows at `indices`: integers from 0, or a mask with a bool for each row.

        It works in `tf.function` and `Dataset.map` too. See `dataset` for the other arguments.
        """
        indices = row_indices.as_tensor(indices)
        if indices.dtype == tf.bool:
            indices = row_indices.rows_in(indices, self._rows)
        if indices.shape.rank not in (1, None):
            raise ValueError(f"indices must be a vector, not of shape {indices.shape}.")
        return self._reader(columns, ragged=boolean("ragged", ragged), batch_size=1).gather(indices)

    def dataset(
        self,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int | None = None,
        num_epochs: int | None = 1,
        drop_remainder: bool = False,
        columns: Columns = None,
        ragged: bool = False,
        with_seeds: bool = False,
        shuffle_window: int | None = None,
        shard_index: int = 0,
        num_shards: int = 1,
    ) -> tf.data.Dataset:
        """A dataset of the rows, whose iterators checkpoint as a few integers.

        Args:
            batch_size: rows in a batch, for each shard. None yields single rows. No batch crosses
                the end of an epoch.
            shuffle: whether each epoch is a uniform permutation of all rows.
            seed: decides the order together with the epoch.
            epoch: the epoch at which every iterator starts. By default each new iterator, and each
                pass under `repeat`, takes the next.
            num_epochs: how many epochs an iterator yields; None for no end.
            drop_remainder: whether to leave out an epoch's last step if it is short.
            columns: the keys, fields or positions to read, such as "image" or "0/ids". They come in
                the order in which they are stored.
            ragged: whether columns of varying shape come ragged, and not padded with zeros.
            with_seeds: whether to yield `(batch, seeds)`, with a seed for stateless random ops for
                each row, derived from seed, epoch and row.
            shuffle_window: with `shuffle`, mixes rows only within windows of about this many bytes
                of randomly chosen blocks. For a URL the default is 256 MiB; 0 is the full shuffle.
            shard_index: which of the `num_shards` workers this is.
            num_shards: how many workers share each step's rows. All get as many steps.
        """
        shuffle = boolean("shuffle", shuffle)
        drop_remainder = boolean("drop_remainder", drop_remainder)
        inputs: dict[str, Any] = arguments.epochs_and_shards(
            shuffle, seed, epoch, num_epochs, shard_index, num_shards
        )
        if batch_size is not None:
            inputs["batch_size"] = integer("batch_size", batch_size, 1, 2**40)
        elif self._rows % inputs["num_shards"] and not drop_remainder:
            raise ValueError(
                f"{num_shards} shards cannot take the same number of steps over {self._rows} "
                "single rows. Pass a batch_size, or drop_remainder=True."
            )
        if shuffle_window is not None:
            inputs["shuffle_window"] = integer("shuffle_window", shuffle_window, 0)
            if shuffle_window and not shuffle:
                raise ValueError("shuffle_window has no effect without shuffle=True.")
        elif shuffle and paths.is_url(self.path):
            inputs["shuffle_window"] = _REMOTE_SHUFFLE_WINDOW
        return Reader(
            self.path,
            self.identity,
            self._select(columns),
            ragged=boolean("ragged", ragged) and batch_size is not None,
            with_seeds=boolean("with_seeds", with_seeds),
            shuffle=shuffle,
            drop_remainder=drop_remainder,
            **inputs,
        ).finished()

    def to_arrow(self, columns: Columns = None) -> Any:
        """All rows as a `pyarrow.Table`. A table that was stored comes back with its types.

        >>> tdb.materialize({"city": ["Oslo", "Lima"]}, "snapshots").to_arrow().to_pydict()
        {'city': ['Oslo', 'Lima']}
        """
        return self._arrow_reader(columns).read_all()

    def describe(self, columns: Columns = None) -> statistics.Statistics:
        """Each column's range, mean, NaNs, lengths and size on disk, from a pass over all rows.

        >>> figures = tdb.materialize({"x": [1.0, 2.0, np.nan]}, "snapshots").describe()
        >>> figures["x"]["mean"], figures["x"]["nans"]
        (1.5, 1)
        """
        leaves = column_map.nest.flatten(self._select(columns))
        regular = [leaf for leaf in leaves if leaf.is_regular]
        names = None if columns is None and regular == leaves else {leaf.name for leaf in regular}
        batches = map(column_map.nest.flatten, self._scan(names)) if regular else ()
        sizes = [column["bytes"] for column in storage_of(self.path)["columns"]]
        by_leaf = (dict(zip(regular, batch, strict=True)) for batch in batches)
        return statistics.measure(leaves, sizes, by_leaf)

    def verify(self, progress: bool | None = None) -> None:
        """Reads every byte, and raises DataLossError at the first fault.

        Args:
            progress: whether to show a progress bar; by default, on a terminal.
        """
        hidden = arguments.hides_bar(progress)
        total = sum(self._segment_bytes)
        with (
            _tf_private.eagerly(),
            tqdm(desc="Verifying", total=total, unit="B", unit_scale=True, disable=hidden) as bar,
        ):
            self._reader(None, ragged=False, batch_size=0)  # Keeps the metadata parsed.
            for segment, size in enumerate(self._segment_bytes):
                load_ops().databuf_verify_segment(self.path, self.identity, segment)
                bar.update(size)

    def _arrow_reader(self, columns: Columns) -> Any:
        from tf_databuf.tables import arrow_out

        columns = None if columns is None else column_map.names_in(columns)
        leaves = self._select(columns)
        arrow_out.check(leaves)
        return arrow_out.reader(
            leaves, self._batch(0, 0, columns), self._scan(columns), self._types
        )

    def _scan(self, columns: Columns) -> Iterator[Any]:
        step = rows_per_batch(self._rows, self._bytes)
        for start in range(0, self._rows, step):
            yield self._batch(start, min(start + step, self._rows), columns)

    def _batch(self, start: int, stop: int, columns: Columns) -> Any:
        with tf.device("CPU"):
            return self.gather(np.arange(start, stop), columns, ragged=True)

    @functools.cached_property
    def _leaves(self) -> Any:
        return column_map.leaves_of(self.element_spec)

    @functools.cached_property
    def _single_rows(self) -> Reader:
        return self._reader(None, ragged=False, batch_size=0)

    def _select(self, columns: Columns) -> Any:
        return self._leaves if columns is None else column_map.select(self._leaves, columns)

    def _reader(self, columns: Columns, ragged: bool, batch_size: int) -> Reader:
        """A reader to gather from. It lasts, and so do the blocks that it has checked."""
        names = None if columns is None else column_map.names_in(columns)
        key = (names, ragged, batch_size)
        with tf.init_scope():
            if key in self._readers and tf.executing_eagerly():
                return self._readers[key]
            leaves = self._select(names)
            reader = Reader(self.path, self.identity, leaves, ragged=ragged, batch_size=batch_size)
            if tf.executing_eagerly():
                self._readers[key] = reader
            return reader


def open_as(path: str, element_spec: Any) -> Snapshot:
    """Opens a snapshot whose spec is known, with the user's own classes, which are not stored."""
    snapshot = Snapshot(path)
    snapshot.element_spec = element_spec
    return snapshot


def storage_of(path: str) -> dict[str, Any]:
    """A snapshot's `columns`, with their stored bytes and codecs, and its `sources`."""
    answer = load_ops().databuf_describe_storage(os.fsencode(path))
    return json.loads(answer.numpy().decode(errors="replace"))


def _summary(path: str) -> dict[str, Any]:
    try:
        with _tf_private.eagerly():
            return json.loads(load_ops().databuf_open_snapshot(path).numpy())
    except (tf.errors.NotFoundError, tf.errors.DataLossError):
        if not is_stock(path):
            raise
    message = f"{path} holds stock tf.data's format. tdb.import_snapshot converts it."
    raise tf.errors.NotFoundError(None, None, message)


def _row_number(index: Any) -> int:
    try:
        return integer("index", index)
    except ValueError:
        raise IndexError(f"No snapshot has a row {index}.") from None
    except TypeError:
        raise TypeError(
            "A snapshot takes a row's number, a slice or a mask in [], not a "
            f"{type(index).__name__}. gather(indices, columns) reads several rows, or only some "
            "columns."
        ) from None


def _bounds(rows: range) -> tuple[int, int, int]:
    return (rows.start, rows.stop, rows.step) if rows else (0, 0, 1)
