"""`Snapshot`: numbered rows, which are stored or a view of stored ones."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tqdm.auto import tqdm

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.checks import boolean, integer
from tf_databuf.cloud.settings import StorageOptions, configure_storage
from tf_databuf.snapshots import arguments, labels, spec_json
from tf_databuf.snapshots import columns as column_map
from tf_databuf.snapshots.keys.sources import Sources
from tf_databuf.snapshots.migration.stock_folder import is_stock
from tf_databuf.snapshots.reading import indices as row_indices
from tf_databuf.snapshots.reading.numpy_rows import NumpyRows
from tf_databuf.snapshots.reading.reader import Reader, as_batches
from tf_databuf.snapshots.writing.progress import Bar
from tf_databuf.tables import display, statistics
from tf_databuf.views import arranging, recipes, scanning, selecting, splitting
from tf_databuf.views.rows import Rows

_ROWS_SHOWN = 5

Columns = Iterable[str | int] | str | None


class Snapshot:
    """The rows of a finished snapshot, in any order. Get one from `materialize` or `open`.

    `select`, `filter`, `split`, the methods that change columns, and `tdb.concat` give views, which
    are snapshots too and copy no stored value.

    >>> rows = tf.data.Dataset.from_tensor_slices({"x": [10, 20, 30], "y": [0, 1, 0]})
    >>> snap = tdb.materialize(rows, "snapshots")
    >>> len(snap), int(snap[-1]["x"]), snap.gather([2, 0])["x"].numpy().tolist()
    (3, 30, [30, 10])

    Attributes:
        path: the snapshot's own folder, which `open` takes. None for a view of other rows.
        element_spec: the spec of one row.
        identity: a short text that is equal for snapshots of the same rows in the same order, and
            for views with the same recipe over those.
        num_parts: how many calls of `materialize` wrote it together.
        name: what `materialize` was given under that name, or None.
        metadata: the same, as it comes back from JSON.
    """

    def __init__(self, path: paths.PathLike) -> None:
        folder = paths.resolve(path)
        summary = _summary(folder)
        name, metadata, types = labels.decode(summary["labels"], folder)
        spec = spec_json.decode(summary["element_spec"], folder)
        self._set(Rows(recipes.Stored(folder, summary), spec, types), name, metadata)
        self.num_parts: int = summary["parts"]

    def _set(self, rows: Rows, name: str | None, metadata: Any, splits_by: int = 0) -> None:
        self._splits_by = splits_by  # How many splits by a hash its rows have come through.
        self._rows, self.name, self.metadata = rows, name, metadata
        self.path: Any = rows.recipe.path if isinstance(rows.recipe, recipes.Stored) else None
        self.identity = rows.recipe.identity
        self.num_parts = 1
        self._readers: dict[Any, Reader] = {}

    @property
    def element_spec(self) -> Any:
        return self._rows.spec

    @element_spec.setter
    def element_spec(self, spec: Any) -> None:
        self._rows = Rows(self._rows.recipe, spec, self._rows.types)

    @classmethod
    def open(
        cls,
        path: paths.PathLike,
        cache_dir: paths.PathLike | None = None,
        cache_bytes: int | None = None,
        storage_options: StorageOptions = None,
    ) -> "Snapshot":
        """Opens the snapshot in `path`, the folder that holds its snapshot.metadata.

        The other arguments are for an object store, and go to `tdb.configure_storage`.
        """
        configure_storage(path, cache_dir, cache_bytes, storage_options)
        return cls(path)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<Snapshot of {len(self)} rows {self._where()}>"

    def _repr_html_(self) -> str:
        """The columns and the first rows, for a notebook."""
        leaves = column_map.nest.flatten(self._rows.leaves)
        shown = leaves[: display.MAX_COLUMNS_SHOWN]
        names = None if shown == leaves else [leaf.name for leaf in shown]
        reader = self._reader(names, ragged=False, batched=False)
        rows = [reader.gather(row) for row in range(min(len(self), _ROWS_SHOWN))]
        title = f"{self.name or 'Snapshot'}: {len(self):,} rows, {len(leaves):,} columns"
        return display.page(f"{title}, {self._where()}", shown, rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows in order, a batch at a time, for Polars, DuckDB and others."""
        return self._arrow_reader(None).__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path:
            return open_as, (self.path, self.element_spec)
        return _labelled, (self._rows, self.name, self.metadata, self._splits_by)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dataset())

    def __getitem__(self, index: Any) -> Any:
        """One row, or a batch for a slice or a mask. `gather` beats a loop over this by far."""
        if isinstance(index, slice):
            return self.gather(tf.range(*_bounds(range(len(self))[index]), dtype=tf.int64))
        if row_indices.is_mask(index):
            return self.gather(index)
        if not tf.is_symbolic_tensor(index):
            index = _row_number(index)
            if not -len(self) <= index < len(self):
                raise IndexError(f"{self!r} has no row {index}.")
            if tf.executing_eagerly():
                return self._single_rows.gather(index % len(self))
            index %= len(self)
        elif index.dtype == tf.bool:
            raise TypeError("A snapshot takes a row's number in [], not a single boolean.")
        return self._reader(None, ragged=False, batched=False).gather(row_indices.as_tensor(index))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A list of rows as NumPy arrays, which is how PyTorch's `DataLoader` asks for a batch."""
        return self._numpy_rows.__getitems__(indices)

    def numpy_rows(self) -> NumpyRows:
        """The same rows, with NumPy arrays from `[]` too: for Grain, or a dataset of your own.

        >>> tdb.materialize({"x": [[1, 2], [3]]}, "snapshots").numpy_rows()[1]
        {'x': array([3])}
        """
        return self._numpy_rows

    def gather(self, indices: Any, columns: Columns = None, ragged: bool = False) -> Any:
        """One batch of the rows at `indices`: integers from 0, or a mask with a bool for each row.

        It works in `tf.function` and `Dataset.map` too. See `dataset` for the other arguments.
        """
        indices = row_indices.as_tensor(indices)
        if indices.dtype == tf.bool:
            indices = row_indices.rows_in(indices, len(self))
        if indices.shape.rank not in (1, None):
            raise ValueError(f"indices must be a vector, not of shape {indices.shape}.")
        return self._reader(columns, ragged=boolean("ragged", ragged), batched=True).gather(indices)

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
        start: int = 0,
        with_indices: bool = False,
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
            start: how many rows of the whole job to pass over, from the beginning of `epoch`,
                which is then 0 by default. It takes no time.
            with_indices: whether to yield `(batch, indices)`, with the numbers of the rows. They
                come after any seeds.
        """
        shuffle = boolean("shuffle", shuffle)
        steps = arguments.steps(
            len(self),
            shuffle,
            batch_size,
            drop_remainder,
            epoch,
            num_epochs,
            shard_index,
            num_shards,
            start,
        )
        return Reader(
            self._rows,
            self._rows.select(columns),
            arguments.order(self._rows, shuffle, seed, shuffle_window),
            ragged=boolean("ragged", ragged),
            with_seeds=boolean("with_seeds", with_seeds),
            with_indices=boolean("with_indices", with_indices),
            **steps,
        ).finished()

    batches = as_batches(dataset)
    """A method with the arguments of `dataset`, which gives its batches as NumPy arrays."""

    def select(self, rows: Any) -> "Snapshot":
        """A view of these rows: a range, a slice, indices in any order, or a mask.

        >>> snap = tdb.materialize(np.arange(10), "snapshots")
        >>> snap.select(slice(2, None)).select([5, 0])[:].numpy().tolist()
        [7, 2]
        """
        return self._with(recipes.picked(self._rows.recipe, selecting.given(rows, len(self))))

    def filter(
        self,
        predicate: Callable[[Any], Any],
        columns: Columns = None,
        *,
        batch_size: int | None = None,
        ragged: bool = True,
    ) -> "Snapshot":
        """A view of the rows for which `predicate(batch)` gives True. It runs now.

        >>> snap = tdb.materialize({"x": np.arange(10)}, "snapshots")
        >>> len(snap.filter(lambda batch: batch["x"] % 3 == 0))
        4

        Args:
            predicate: gives a bool for each row of a batch, with NumPy or with TensorFlow.
            columns: the only ones to read for it.
            batch_size: the rows in a batch; by default, up to 16 MiB or 65,536.
            ragged: whether columns of varying shape come as ragged tensors, and not padded.
        """
        function = scanning.BatchFunction(predicate, batch_size, ragged)
        pick = selecting.kept(function.over(self._rows, self._rows.select(columns)), len(self))
        return self._with(recipes.picked(self._rows.recipe, pick))

    def split(
        self,
        parts: Mapping[Any, float | None],
        seed: int = 0,
        by: Columns = None,
        stratify: Columns = None,
    ) -> dict[Any, "Snapshot"]:
        """Views that have each row once, at random. Each keeps the order of its rows.

        >>> parts = tdb.materialize(np.arange(50), "snapshots").split({"train": 0.9, "test": 0.1})
        >>> len(parts["train"]), len(parts["test"])
        (45, 5)

        Args:
            parts: by name, fractions that add up to 1, or counts that add up to the length. One
                may be None, for the rest.
            seed: decides the split.
            by: columns whose hash decides a row's part. Rows that agree in them stay together,
                and in their part when rows are appended. The sizes are then approximate.
            stratify: columns of classes, each of which keeps its share in every part.
        """
        seed, splits_by = arguments.seed(seed), self._splits_by + (by is not None)
        if by is not None and self._splits_by:  # These rows have only a part of the same hashes.
            seed = splitting.seed_for(seed, f"split {splits_by}")
        return {
            name: _labelled(self._rows.but(recipe), self.name, self.metadata, splits_by)
            for name, recipe in splitting.split(self._rows, parts, seed, by, stratify).items()
        }

    def with_columns(
        self,
        function: Callable[[Any], Mapping[str, Any]],
        path: paths.PathLike,
        columns: Columns = None,
        *,
        batch_size: int | None = None,
        ragged: bool = True,
        fill: Mapping[str, Any] | None = None,
        compression: str | None = "AUTO",
        key: str | None = None,
        check_sources: bool = True,
        sources: Sources = None,
        progress: bool | None = None,
    ) -> "Snapshot":
        """A view with the columns that `function(batch)` gives, which alone are stored.

        They are keyed by the rows and the function, so a second call finds them, and a killed one
        is continued. Over a `concat`, each member has its own.

        >>> snap = tdb.materialize({"x": [1, 2]}, "snapshots")
        >>> int(snap.with_columns(lambda batch: {"y": batch["x"] * 10}, "snapshots")[1]["y"])
        20

        Args:
            function: gives a dict of columns for a batch. One with a name that exists replaces it.
            path: the folder in which the columns get a folder of their own.
            columns: as for `filter`, like `batch_size` and `ragged`.
            key: stands for the function. It and the rest are as for `materialize`.
        """
        from tf_databuf.snapshots.writing.transformation import Storage, standard_policy
        from tf_databuf.views import deriving

        storage = Storage.checked(path, compression, standard_policy(), key, check_sources, sources)
        call = scanning.BatchFunction(function, batch_size, ragged)
        rows = deriving.with_columns(self._rows, call, columns, fill, storage, Bar(progress))
        return view_of(rows, like=self)

    def select_columns(self, columns: Any) -> "Snapshot":
        """A view whose rows are any nest of tuples and dicts, given with names in its leaves.

        A list of names stands for those columns, nested as they are now.

        >>> snap = tdb.materialize({"a": [1], "b": [2], "label": [3]}, "snapshots")
        >>> x, y = snap.select_columns((["a", "b"], "label"))[0]
        >>> sorted(x), int(y)
        (['a', 'b'], 3)
        """
        return view_of(arranging.selected(self._rows, columns), like=self)

    def drop_columns(self, columns: Columns) -> "Snapshot":
        """A view without these columns."""
        return view_of(arranging.dropped(self._rows, columns), like=self)

    def rename_columns(self, names: Mapping[str | int, str]) -> "Snapshot":
        """A view in which the columns that are the keys of `names` go by its values."""
        return view_of(arranging.renamed(self._rows, names), like=self)

    def save(self, path: paths.PathLike, **options: Any) -> "Snapshot":
        """Stores the rows as one snapshot under `path`, unless that has been done, and opens it.

        It keeps `name` and `metadata`. The options are those of `materialize`.
        """
        from tf_databuf.snapshots.writing.materializing import materialize

        saved: Any = materialize(
            self, path, **{"name": self.name, "metadata": self.metadata} | options
        )
        return saved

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
        leaves = column_map.nest.flatten(self._rows.select(columns))
        regular = tuple(leaf for leaf in leaves if leaf.is_regular)
        batches = scanning.batches(self._rows, regular) if regular else ()
        by_leaf = (dict(zip(regular, batch, strict=True)) for _, batch in batches)
        stored = functools.cache(lambda path: storage_of(path)["columns"])
        sizes = {
            column: round(
                sum(
                    stored(table.path)[own]["bytes"] * share
                    for table, own, share in self._rows.recipe.origins(column)
                )
            )
            for leaf in leaves
            for column in leaf.columns
        }
        return statistics.measure(leaves, sizes, by_leaf)

    def verify(self, progress: bool | None = None) -> None:
        """Reads every stored byte behind it, and raises DataLossError at the first fault.

        Args:
            progress: whether to show a progress bar; by default, on a terminal.
        """
        hidden = arguments.hides_bar(progress)
        tables = self._rows.recipe.tables()
        total = sum(sum(table.segment_bytes) for table in tables)
        with (
            _tf_private.eager.eagerly(),
            tqdm(desc="Verifying", total=total, unit="B", unit_scale=True, disable=hidden) as bar,
        ):
            self._reader(None, ragged=False, batched=False)  # Keeps the metadata parsed.
            for table in tables:
                for segment, size in enumerate(table.segment_bytes):
                    load_ops().databuf_verify_segment(table.path, table.identity, segment)
                    bar.update(size)

    def _where(self) -> str:
        first, *others = self._rows.recipe.tables()
        more = f" and {len(others):,} more" if others else ""
        return f"at {self.path}" if self.path else f"in a view of {first.path}{more}"

    def _with(self, recipe: recipes.Recipe) -> "Snapshot":
        return view_of(self._rows.but(recipe), like=self)

    def _arrow_reader(self, columns: Columns) -> Any:
        from tf_databuf.tables import arrow_out

        leaves = self._rows.select(columns)
        arrow_out.check(leaves)
        empty = scanning.batch_at(Reader.to_gather(self._rows, leaves, ragged=True), range(0))
        batches = (batch for _, batch in scanning.batches(self._rows, leaves))
        return arrow_out.reader(leaves, empty, batches, self._rows.types)

    @functools.cached_property
    def _numpy_rows(self) -> NumpyRows:
        return NumpyRows(self._rows)

    @functools.cached_property
    def _single_rows(self) -> Reader:
        return self._reader(None, ragged=False, batched=False)

    def _reader(self, columns: Columns, ragged: bool, batched: bool) -> Reader:
        """A reader to gather from. It lasts, and so do the blocks that it has checked."""
        names = None if columns is None else column_map.names_in(columns)
        key = (names, ragged, batched)
        with tf.init_scope():
            if key in self._readers and tf.executing_eagerly():
                return self._readers[key]
            reader = Reader.to_gather(self._rows, self._rows.select(names), ragged, batched)
            if tf.executing_eagerly():
                self._readers[key] = reader
            return reader


def rows_of(snapshot: Any, function: str) -> Rows:
    """`function` is the one that was given it."""
    if not isinstance(snapshot, Snapshot):
        raise TypeError(
            f"{function} takes a Snapshot, not a {type(snapshot).__name__}. Get one from "
            "tdb.materialize(dataset, path) or tdb.Snapshot.open(path)."
        )
    return snapshot._rows


def view_of(rows: Rows, like: Snapshot) -> Snapshot:
    return _labelled(rows, like.name, like.metadata, like._splits_by)


def _labelled(rows: Rows, name: str | None, metadata: Any, splits_by: int) -> Snapshot:
    view = Snapshot.__new__(Snapshot)
    view._set(rows, name, metadata, splits_by)
    return view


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
        with _tf_private.eager.eagerly():
            return json.loads(load_ops().databuf_open_snapshot(path).numpy())
    except RuntimeError as error:
        if _tf_private.eager.hides_interrupt(error):
            raise KeyboardInterrupt from None
        raise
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
