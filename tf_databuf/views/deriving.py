"""`Snapshot.with_columns`."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.snapshots import spec_json
from tf_databuf.snapshots.columns import leaves_of, nest
from tf_databuf.snapshots.keys import python_files
from tf_databuf.snapshots.keys.pipeline import attributes_of_recipe
from tf_databuf.snapshots.stored import Snapshot, rows_of
from tf_databuf.snapshots.writing import intake, materializing
from tf_databuf.snapshots.writing.progress import Bar
from tf_databuf.snapshots.writing.transformation import Storage
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.nests import NestSource
from tf_databuf.tables.source import Batch, Source, SpecChanged
from tf_databuf.tables.types import TEXT
from tf_databuf.views import arranging, joining, recipes
from tf_databuf.views.rows import Rows
from tf_databuf.views.scanning import BatchFunction, kinds_of

_ONE_DTYPE = "Have the function give arrays of one dtype and rank."


def with_columns(
    rows: Rows, function: BatchFunction, columns: Any, fill: Any, storage: Storage, bar: Bar
) -> Rows:
    leaves = rows.select(columns)
    read = arranging.Arrangement.of([rows], arranging.taken(leaves))
    work = _Work(function, Fills(fill), storage)
    members, added = recipes.members_of(rows.recipe), []
    with contextlib.closing(bar), tf.device("CPU"):
        for member in members:
            source = _Results(rows.but(member), leaves, read.recipe(member).identity, work)
            named = dataclasses.replace(
                storage, key=storage.key and f"{storage.key}-{source.digest}"
            )
            folder = intake.store(source, named, {}, bar, materializing.SAVE_EVERY_SECONDS)
            added.append(rows_of(Snapshot(folder), "with_columns"))
    new = joining.joined(
        {f"the result for member {i}": each for i, each in enumerate(added)}, _ONE_DTYPE
    )
    # TensorFlow's ops do not say that what they give is text.
    texts = {name for name, kind in rows.meanings.items() if kind == TEXT}
    strings = {leaf.name for leaf in nest.flatten(new.leaves) if leaf.dtype_text == "string"}
    new.types = dict.fromkeys(texts & strings - new.meanings.keys(), TEXT) | new.types
    wanted = arranging.taken(arranging.as_dict(rows.leaves)) | arranging.taken(new.leaves, side=1)
    both = arranging.Arrangement.of([rows, new], wanted)
    joined = [both.recipe(old, each.recipe) for old, each in zip(members, added, strict=True)]
    return Rows(recipes.concatenated(joined), both.spec, both.types)


class _Work:
    """What all members share. The function is digested once, before it has run."""

    def __init__(self, function: BatchFunction, fills: Fills, storage: Storage) -> None:
        self.function, self.fills, self.token = function, fills, f"columns-{id(self)}"
        recipe = function.function, function.ragged, sorted(fills.values.items())
        self.code = {} if storage.key else attributes_of_recipe(self.token, recipe)


class _Results(Source):
    """What the function gives for one member. A position is the number of a row."""

    seeks = True

    def __init__(self, rows: Rows, leaves: Any, identity: str, work: _Work) -> None:
        self._rows, self._leaves, self._work = rows, leaves, work
        dtypes = [leaf.dtype_text for leaf in nest.flatten(leaves)]
        given = json.dumps([identity, dtypes, kinds_of(rows, leaves)], sort_keys=True)
        self.digest = hashlib.sha256(given.encode()).hexdigest()[:16]
        self._spec: Any = None
        self._types: dict[str, str] = {}
        self._first: tuple[range, NestSource] | None = None  # Computed to learn the spec.

    def code(self) -> dict[str, Any]:
        label, _, *function = self._work.code["code"]
        return self._work.code | {"code": [label, self.digest, *function]}

    @property
    def spec(self) -> Any:
        if self._spec is None:
            self._first = next(self._results(0), None)
            table = self._first[1] if self._first else self._result_of_no_rows()
            self._spec, self._types = table.spec, table.types
        return self._spec

    @property
    def types(self) -> dict[str, str]:
        return self._types

    @property
    def num_rows(self) -> int:
        return len(self._rows)

    def continue_with(self, spec: Any) -> bool:
        self._spec = spec
        return True

    def batches(self, position: int) -> Iterator[Batch]:
        first, self._first = self._first, None
        rest = self._results(first[0].stop if first else position)
        for step, table in itertools.chain([first] if first else [], rest):
            self._types = self._types | table.types
            before, self._spec = self._spec, _widened(self._spec, table.spec, step.start)
            if spec_json.encode(before) != spec_json.encode(self._spec):
                raise SpecChanged
            yield Batch([np.array(len(step)), *self._cells(table, len(step))], step.stop)

    def _results(self, position: int) -> Iterator[tuple[range, NestSource]]:
        results = self._work.function.over(self._rows, self._leaves, position)
        while True:
            with python_files.working_for(self._work.token):
                found = next(results, None)
            if found is None:
                return
            yield found[0], self._checked(found[1], len(found[0]))

    def _result_of_no_rows(self) -> NestSource:
        return self._checked(self._work.function.over_no_rows(self._rows, self._leaves), 0)

    def _checked(self, result: Any, rows: int) -> NestSource:
        if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
            raise TypeError(
                "with_columns' function must give a dict from names to columns, but gave a "
                f"{type(result).__name__}."
            )
        table = NestSource(result, self._work.fills)
        if table.num_rows != rows:
            raise ValueError(
                f"with_columns' function must give a value for each row of a batch, but gave "
                f"{table.num_rows} of {', '.join(map(repr, result))} for {rows} rows."
            )
        return table

    def _cells(self, table: NestSource, rows: int) -> Iterator[Any]:
        """In the stored spec, which may be wider than that of this batch."""
        stored = {leaf.name: leaf for leaf in nest.flatten(leaves_of(self._spec))}
        for name, column in table.columns.items():
            cells = column.cells(0, rows)
            if isinstance(column.spec, tf.TensorSpec):
                dtype, shape = stored[name].spec.dtype, column.spec.shape
                if dtype != column.spec.dtype and shape.num_elements() == 0:
                    cells = [tf.zeros([rows, *shape], dtype)]
                elif dtype != column.spec.dtype:
                    cells[0] = np.asarray(cells[0], dtype.as_numpy_dtype)
                if stored[name].varies and shape.is_fully_defined():
                    cells.append(np.tile(np.array(shape, np.int64), (rows, 1)))
            yield from cells


def _widened(earlier: dict[str, Any], now: dict[str, Any], row: int) -> Any:
    """A batch of Python's lists may happen to have only whole numbers, or no values at all."""
    earlier, now = dict(earlier), dict(now)
    for name in earlier.keys() & now.keys():
        pair = earlier[name], now[name]
        if all(isinstance(spec, tf.TensorSpec) for spec in pair) and pair[0].dtype != pair[1].dtype:
            dtypes = [spec.dtype for spec in pair if spec.shape.num_elements() != 0] or [
                pair[0].dtype
            ]
            if len(dtypes) == 1 or {*dtypes} == {tf.int64, tf.float64}:
                dtype = dtypes[0] if len(dtypes) == 1 else tf.float64
                earlier[name], now[name] = (tf.TensorSpec(spec.shape, dtype) for spec in pair)
    specs = {"the results for earlier rows": earlier, f"those from row {row} on": now}
    return joining.common_spec(specs, _ONE_DTYPE)
