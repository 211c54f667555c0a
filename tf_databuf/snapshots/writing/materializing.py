"""`tdb.materialize` and `tdb.from_parquet`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.checks import boolean, integer, is_a
from tf_databuf.loader.data_loader import DataLoader
from tf_databuf.snapshots import labels, spec_json
from tf_databuf.snapshots.columns import names_in
from tf_databuf.snapshots.keys.sources import Sources, warn_of_parts_elsewhere
from tf_databuf.snapshots.keys.values import digest_function
from tf_databuf.snapshots.listing import METADATA
from tf_databuf.snapshots.stored import Snapshot, open_as, rows_of
from tf_databuf.snapshots.writing import dataset_writing, intake
from tf_databuf.snapshots.writing.progress import Bar
from tf_databuf.snapshots.writing.transformation import Storage, standard_policy
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.loaders import LoaderSource
from tf_databuf.tables.nests import NestSource, is_stream
from tf_databuf.tables.source import Source
from tf_databuf.views.saving import RowsSource

# The most work that is lost to a kill, unless saving is slow.
SAVE_EVERY_SECONDS = 2.0

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _taking_data(function: _Function) -> _Function:
    """The first argument goes by `data` too, now that it need not be a dataset."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*[kwargs.pop("data")] if "data" in kwargs else [], *args, **kwargs)

    return cast(_Function, call)


@_taking_data
def materialize(
    dataset: Any,
    path: paths.PathLike,
    compression: str | None = "AUTO",
    key: str | None = None,
    part: int = 0,
    num_parts: int = 1,
    check_sources: bool = True,
    progress: bool | None = None,
    sources: Sources = None,
    *,
    batched: bool = False,
    fill: Mapping[str, Any] | None = None,
    metadata: Any = None,
    name: str | None = None,
) -> Snapshot | None:
    """Writes data as a snapshot now, unless that has been done, and opens it.

    A call that was killed is continued by the next one.

    >>> snap = tdb.materialize({"x": np.eye(1000), "y": np.arange(1000)}, "snapshots")
    >>> len(snap.dataset(batch_size=100, shuffle=True))
    10

    Args:
        dataset: also called `data`. A finite `tf.data.Dataset`; arrays of one length, in tuples and
            dicts; a table, which is whatever has `__arrow_c_stream__`; a `DataLoader`; or a view.
        path: as for `snapshot`, with which it shares the snapshots of datasets.
        compression: as for `snapshot`.
        key: as for `snapshot`. Parts require it.
        part: which of `num_parts` consecutive parts of the snapshot the data is.
        num_parts: how many calls, in any processes, write the snapshot together.
        check_sources: as for `snapshot`. All parts name the same.
        progress: whether to show a progress bar; by default, on a terminal.
        sources: as for `snapshot`. All parts name the same.
        batched: whether a dataset's elements are batches of rows.
        fill: for arrays and tables, by column, the value that replaces its nulls.
        metadata: anything that JSON can hold, to be kept as `Snapshot.metadata`.
        name: what `tf-databuf ls` calls it. Like `metadata`, it is no part of the key.

    Returns:
        The snapshot, or None while other parts are missing.
    """
    if isinstance(dataset, str | os.PathLike):
        raise TypeError(
            "materialize takes the data first: tdb.materialize(data, path). For files, there is "
            "tdb.from_parquet(files, path)."
        )
    call = _Call(part, num_parts, progress, name, metadata)
    if call.num_parts > 1 and key is None:
        raise ValueError('Parts come from different pipelines, so they need a common key="name".')
    storage = Storage.checked(path, compression, call.policy, key, check_sources, sources)
    batched = boolean("batched", batched)
    if fill is not None and isinstance(dataset, tf.data.Dataset | DataLoader | Snapshot):
        raise ValueError("fill is for arrays and tables. A dataset or a loader has no nulls.")
    if batched and not isinstance(dataset, tf.data.Dataset | DataLoader):
        raise ValueError("batched is for a dataset. The rows of an array are its first dimension.")
    if isinstance(dataset, tf.data.Dataset):
        rows = dataset_writing.rows_of(dataset, storage, batched, call.labels)
        with contextlib.closing(call.bar):
            folder = dataset_writing.write(rows, call.bar, SAVE_EVERY_SECONDS)
        snapshot = call.open(folder, storage, rows.element_spec)
    else:
        source = _source_of(dataset, Fills(fill))
        if isinstance(source, RowsSource) and key is None:
            storage = dataclasses.replace(storage, key=source.key)
        snapshot = call.store(source, storage, knows_spec=not isinstance(source, LoaderSource))
    if snapshot is not None and call.num_parts not in (1, snapshot.num_parts):
        raise ValueError(
            f"Snapshot {snapshot.path} was finished with num_parts={snapshot.num_parts}, so it "
            f"takes no part {part} of {num_parts}. Choose another key, or delete the snapshot."
        )
    return snapshot


def from_parquet(
    files: paths.PathLike | Iterable[paths.PathLike],
    path: paths.PathLike,
    columns: Iterable[str] | str | None = None,
    fill: Mapping[str, Any] | None = None,
    *,
    compression: str | None = "AUTO",
    key: str | None = None,
    part: int = 0,
    num_parts: int = 1,
    check_sources: bool = True,
    progress: bool | None = None,
    metadata: Any = None,
    name: str | None = None,
) -> Snapshot | None:
    """Writes Parquet files as a snapshot, unless that has been done, and opens it.

    >>> import pandas as pd
    >>> pd.DataFrame({"age": pd.array([31, None])}).to_parquet("people.parquet")
    >>> tdb.from_parquet("people.parquet", "snapshots", fill={"age": -1})[:]["age"].numpy()
    array([31, -1])

    Args:
        files: a file, a folder, a pattern, or a list of these. The files of each come in the order
            of their names. Folders such as `year=2024` below it become columns.
        path: the folder in which the result gets a folder of its own.
        columns: those to store; by default all.
        fill: by column, the value that replaces its nulls.
        compression: as for `materialize`, like all that is not described here.
        key: begins the folder's name, in place of a digest of the arguments.
        part: which of `num_parts` equal shares of the rows this call writes.
        num_parts: how many calls write the snapshot together. All name the same files.

    Returns:
        The snapshot, or None while other parts are missing.
    """
    from tf_databuf.tables import parquet, parquet_files

    call = _Call(part, num_parts, progress, name, metadata)
    names, base = parquet_files.find(files, paths.resolve(path))
    storage = Storage.checked(path, compression, call.policy, key, check_sources, names)
    wanted, fills = None if columns is None else names_in(columns), Fills(fill)
    if key is None:
        digest, _ = digest_function((names, base, wanted, sorted(fills.values.items())))
        storage = dataclasses.replace(storage, key=parquet_files.KEY_PREFIX + digest[:12])
    source = parquet.ParquetSource(names, base, wanted, fills, call.part, call.num_parts)
    return call.store(source, storage, knows_spec=key is not None)


class _Call:
    """What all ways in share: their checked arguments, and what follows the writing."""

    def __init__(self, part: Any, num_parts: Any, progress: Any, name: Any, metadata: Any) -> None:
        self.num_parts = integer("num_parts", num_parts, 1, 2**20)
        self.part = integer(f"With num_parts={num_parts}, part", part, 0, self.num_parts - 1)
        self.policy = standard_policy(part=self.part, parts=self.num_parts)
        self.labels = labels.checked(name, metadata)
        self.bar = Bar(progress)
        if not tf.executing_eagerly():
            raise RuntimeError("materialize runs eagerly. In a graph, use tdb.snapshot.")

    def store(self, source: Source, storage: Storage, knows_spec: bool) -> Snapshot | None:
        """`knows_spec`: whether to hold a stored snapshot to the source's, which may be costly."""
        spec = source.spec if knows_spec else None
        with contextlib.closing(self.bar), tf.device("CPU"):
            folder = intake.store(source, storage, self.labels, self.bar, SAVE_EVERY_SECONDS)
        return self.open(folder, storage, spec)

    def open(self, folder: str, storage: Storage, spec: Any) -> Snapshot | None:
        if self.num_parts > 1 and not paths.exists(f"{folder}/{METADATA}"):
            if storage.sources:
                warn_of_parts_elsewhere(folder)
            return None
        snapshot = Snapshot(folder)
        if spec is not None and spec_json.encode(spec) != spec_json.encode(snapshot.element_spec):
            raise ValueError(
                f"Snapshot {folder} has the element spec {snapshot.element_spec}, but this data "
                f"has {spec}. Choose another key, or delete the snapshot."
            )
        if not self.labels.items() <= labels.checked(snapshot.name, snapshot.metadata).items():
            labels.replace(folder, self.labels)
            return open_as(folder, snapshot.element_spec if spec is None else spec)
        if spec is not None:
            snapshot.element_spec = spec
        return snapshot


def _source_of(data: Any, fills: Fills) -> Source:
    if isinstance(data, Snapshot):
        return RowsSource(rows_of(data, "materialize"))
    if isinstance(data, DataLoader):
        return LoaderSource(data)
    if is_a(data, "polars", "LazyFrame"):
        raise TypeError(
            "A LazyFrame has no rows yet. Pass its collect(), or its collect_batches()."
        )
    if is_stream(data):
        from tf_databuf.tables.streams import StreamSource

        return StreamSource(data, fills)
    return NestSource(data, fills)
