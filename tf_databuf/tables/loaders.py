"""An epoch of a `DataLoader` as rows."""

import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.loader.collate import Flat
from tf_databuf.loader.data_loader import DataLoader, feed_of
from tf_databuf.snapshots.columns import leaves_of, nest
from tf_databuf.snapshots.keys import python_files
from tf_databuf.snapshots.keys.pipeline import attributes_of_recipe
from tf_databuf.tables import source
from tf_databuf.tables.arrays import common_shape, size_of
from tf_databuf.tables.source import Batch, Source, SpecChanged, child_name
from tf_databuf.tuples import tuple_like

# The rows that are loaded to see which sizes vary, unless they fill a batch's bytes sooner.
ROWS_FOR_SPEC = 1024


@dataclasses.dataclass(frozen=True)
class _Cells:
    name: str
    values: tf.Tensor
    shapes: np.ndarray


class LoaderSource(Source):
    """All of the loader's present epoch, which stays where it is. A position counts batches."""

    def __init__(self, loader: DataLoader) -> None:
        self._feed = feed_of(loader)
        self._feed.plan.refresh()
        self._epoch = loader.epoch
        self.seeks = self._feed.plan.num_batches() is not None
        self._token = f"loader-{id(self)}"  # For the files that its code opens.
        self._recipe = self._feed.plan.recipe(), self._epoch
        self.positions = f"batches {self._recipe[0][1:]} of epoch {self._epoch}"
        self._spec: Any = None
        self._loading: Generator[tuple[int, Any], None, None] | None = None
        self._held: list[tuple[int, Any]] = []

    @property
    def spec(self) -> Any:
        if self._spec is None:
            rows = size = 0
            for number, batch in self._start(0):
                self._held.append((number, batch))
                self._widen(batch)
                rows += len(nest.flatten(batch)[0].shapes)
                size += sum(size_of(cells.values) for cells in nest.flatten(batch))
                if rows >= ROWS_FOR_SPEC or size >= source.BATCH_BYTES:
                    break
        if self._spec is None:
            raise ValueError("The loader gives no rows, and so there are no columns to store.")
        return self._spec

    @property
    def num_rows(self) -> int | None:
        return self._feed.plan.num_samples()

    def code(self) -> dict[str, Any]:
        return attributes_of_recipe(self._token, self._recipe)

    def continue_with(self, spec: Any) -> bool:
        if self.seeks:
            self._spec = spec
        return self.seeks

    def batches(self, position: int) -> Iterator[Batch]:
        held, self._held = self._held, []
        rest = self._loading if held and self._loading else self._start(position)
        for number, batch in itertools.chain(held, rest):
            if self._widen(batch):
                raise SpecChanged
            leaves = nest.flatten(batch)
            pairs = zip(leaves, nest.flatten(self._spec), strict=True)
            tensors = [tensor for cells, spec in pairs for tensor in _tensors(cells, spec)]
            yield Batch([np.array(len(leaves[0].shapes)), *tensors], number + 1)

    def close(self) -> None:
        if self._loading is not None:
            self._loading.close()

    def _start(self, position: int) -> Iterator[tuple[int, Any]]:
        self.close()
        self._loading = self._load(position)
        return self._loading

    def _load(self, position: int) -> Generator[tuple[int, Any], None, None]:
        """The batches that have rows, each with its number."""
        with contextlib.closing(self._feed.flattened(self._epoch, position)) as feed:
            ticket = feed.begin_epoch()
            for number in itertools.count(position):
                with python_files.working_for(self._token):
                    batch = feed.next_batch(ticket)
                if batch is None:
                    return
                batch = _cells_in("", batch)
                counts = {len(cells.shapes): cells.name for cells in nest.flatten(batch)}
                if len(counts) != 1:
                    found = ", ".join(f'"{name}" has {count}' for count, name in counts.items())
                    raise ValueError(
                        f"The columns of the loader's batch {number} must have the same number of "
                        f"rows, but {found or 'there are none'}."
                    )
                if 0 not in counts:
                    yield number, batch

    def _widen(self, batch: Any) -> bool:
        """Makes the spec hold `batch`, and says whether that has changed it."""
        before = self._spec
        if before is None:
            before = nest.map_structure(lambda cells: _widened(None, cells), batch)
        names = [cells.name for cells in nest.flatten(batch)]
        if names != (earlier := [leaf.name for leaf in nest.flatten(leaves_of(before))]):
            raise ValueError(
                f"The loader's batches differ in their columns: one has {names}, and those before "
                f"it have {earlier}. Give every sample the same."
            )
        known = nest.flatten(before)
        specs = list(map(_widened, known, nest.flatten(batch)))
        self._spec = nest.pack_sequence_as(batch, specs)
        return specs != known


def _cells_in(name: str, batch: Any) -> Any:
    """The same nest, with tuples for lists."""
    if isinstance(batch, Flat):
        return _Cells(name, batch.values, np.array(batch.shapes))
    if isinstance(batch, dict):
        return {key: _cells_in(child_name(name, key), child) for key, child in batch.items()}
    if isinstance(batch, list | tuple):
        keys = getattr(batch, "_fields", range(len(batch)))
        children = [_cells_in(child_name(name, key), batch[i]) for i, key in enumerate(keys)]
        return tuple_like(batch, children)
    if not batch.shape.rank:
        raise ValueError(f'Column "{name}" of the loader\'s batches is a scalar, and has no rows.')
    rows, *shape = batch.shape
    return _Cells(name, batch, np.tile(np.array(shape, np.int64), (rows, 1)))


def _widened(spec: tf.TensorSpec | None, cells: _Cells) -> tf.TensorSpec:
    shape = common_shape(cells.shapes)
    if spec is None:
        return tf.TensorSpec(shape, cells.values.dtype)
    if shape.rank != spec.shape.rank:
        raise ValueError(
            f'Column "{cells.name}" has rows with {spec.shape.rank} and with {shape.rank} '
            "dimensions. Give every sample the same number."
        )
    # An empty list has no type. The loader itself refuses two types among values.
    dtype = cells.values.dtype if cells.values.shape.num_elements() else spec.dtype
    return tf.TensorSpec(spec.shape.most_specific_compatible_shape(shape), dtype)


def _tensors(cells: _Cells, spec: tf.TensorSpec) -> list[Any]:
    values = cells.values if cells.values.dtype == spec.dtype else tf.zeros([0], spec.dtype)
    if spec.shape.is_fully_defined():
        return [tf.reshape(values, [len(cells.shapes), *spec.shape])]
    return [values, cells.shapes]
