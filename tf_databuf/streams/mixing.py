"""`tdb.mix`."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private, printing
from tf_databuf._native import load_ops
from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots import arguments
from tf_databuf.snapshots.columns import leaves_of, nest, select
from tf_databuf.snapshots.reading.reader import Reader, as_batches
from tf_databuf.snapshots.stored import Columns, Snapshot, rows_of
from tf_databuf.streams import packing, schedules
from tf_databuf.streams.packing import Packed
from tf_databuf.views import joining, recipes
from tf_databuf.views.rows import Rows
from tf_databuf.views.splitting import seed_for

MAX_SOURCES = 1 << 16


def mix(
    sources: Mapping[str, Snapshot | Packed], weights: Any = None, num_rows: int | None = None
) -> "Mixture":
    """A stream of the rows of several sources, in exact shares.

    >>> web, code = (tdb.materialize({"x": [value] * 10}, "snapshots") for value in (1, 2))
    >>> mixture = tdb.mix({"web": web, "code": code}, weights={"web": 3, "code": 1})
    >>> next(iter(mixture.dataset(batch_size=8)))["x"].numpy().tolist()
    [1, 1, 2, 1, 1, 1, 2, 1]

    Args:
        sources: by name, snapshots, views and packed streams with the same columns.
        weights: a number for each source, or a schedule: such dicts by the row from which each
            holds. A source that a stage leaves out rests. By default all weigh the same.
        num_rows: the rows in an epoch of the mixture. By default it has no end.
    """
    if not isinstance(sources, Mapping) or not all(isinstance(name, str) for name in sources):
        raise TypeError(f'mix takes sources by name, as in {{"web": web}}, not {sources!r}.')
    if not 0 < len(sources) <= MAX_SOURCES:
        raise ValueError(f"mix takes from 1 to {MAX_SOURCES:,} sources, not {len(sources):,}.")
    for name, source in sources.items():
        if not isinstance(source, Snapshot | Packed):
            raise TypeError(
                f"The source {name!r} is a {type(source).__name__}. mix takes snapshots, views, "
                "and what tdb.pack gives."
            )
        if not len(_rows_of(source)):
            raise ValueError(f"The source {name!r} has no rows to mix.")
    num_rows = None if num_rows is None else integer("num_rows", num_rows, 0, recipes.MAX_ROWS)
    stages = schedules.stages_of(weights, sorted(sources))
    if num_rows and stages[-1]["start"] >= num_rows:
        raise ValueError(
            f"The stage at row {stages[-1]['start']:,} would never come, since each epoch of "
            f"num_rows={num_rows:,} begins the schedule anew. For a schedule over several epochs, "
            "leave num_rows out, and give fit a steps_per_epoch."
        )
    return Mixture(dict(sources), stages, num_rows)


class Mixture:
    """The rows that `mix` makes. Read them with `dataset`.

    Attributes:
        names: of the sources, as they were given. `with_sources` numbers them in this order.
        element_spec: of one row.
    """

    def __init__(
        self, sources: dict[str, Snapshot | Packed], stages: list[Any], num_rows: int | None
    ) -> None:
        self.names = tuple(sources)
        self._sources, self._stages, self._num_rows = (
            dict(sorted(sources.items())),
            stages,
            num_rows,
        )
        self._packed = [source for source in sources.values() if isinstance(source, Packed)]
        labelled = {f"the source {name!r}": source for name, source in sources.items()}
        for label, source in labelled.items():
            names = {leaf.name for leaf in nest.flatten(leaves_of(source.element_spec))}
            if self._packed and "segment_ids" not in names:
                raise ValueError(f"Other sources are packed, and {label} is not. Pack it too.")
        self.element_spec = joining.common_spec({k: v.element_spec for k, v in labelled.items()})
        joining.common_types({label: _rows_of(source).types for label, source in labelled.items()})
        for leaf in nest.flatten(leaves_of(self.element_spec)):
            if self._packed and leaf.varies:
                raise ValueError(
                    f'Column "{leaf.name}" has another shape in some source than the packed rows. '
                    "Pack all sources to one length."
                )
        self._whole_columns = len(_tf_private.specs.component_specs(self.element_spec))
        self._rows = self._all_rows()

    def __repr__(self) -> str:
        return f"<Mixture of {', '.join(self.names)}>"

    def dataset(
        self,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int | None = None,
        num_epochs: int | None = 1,
        drop_remainder: bool = False,
        *,
        columns: Columns = None,
        ragged: bool = False,
        with_seeds: bool = False,
        with_indices: bool = False,
        with_sources: bool = False,
        shuffle_window: int | None = None,
        shard_index: int = 0,
        num_shards: int = 1,
        start: int = 0,
    ) -> tf.data.Dataset:
        """A dataset of the mixed rows, with the arguments of `Snapshot.dataset`.

        Args:
            shuffle: whether each source shuffles its own epochs.
            epoch: of a mixture with `num_rows`. Each begins the schedule and the sources anew.
            with_indices: gives each row's number in its own source.
            with_sources: gives each row's source, as a place in `names`. It comes last.
            shuffle_window: for each source.
        """
        shuffle, is_endless = boolean("shuffle", shuffle), self._num_rows is None
        if is_endless:
            epoch, num_epochs = 0 if epoch is None else epoch, None
        rows = 0 if is_endless else self._num_rows  # An endless one has no short step.
        steps = arguments.steps(
            rows,
            shuffle,
            batch_size,
            drop_remainder,
            epoch,
            num_epochs,
            shard_index,
            num_shards,
            start,
        )
        leaves, outputs = leaves_of(self.element_spec), {}
        if self._packed:
            if columns is not None:
                raise ValueError("The columns of packed rows are those that tdb.pack was given.")
            outputs["packed_columns"] = packing.packed_columns(self._packed[0], self._whole_columns)
        return Reader(
            self._rows,
            leaves if columns is None else select(leaves, columns),
            {
                "kind": "mixture",
                "shuffle": shuffle,
                "seed": arguments.seed(seed),
                "num_rows": recipes.MAX_ROWS if is_endless else self._num_rows,
                "sources": (orders := self._orders(shuffle, seed, shuffle_window)),
                "first_stage": None if is_endless else _first_stage(orders, self._stages),
                "stages": self._stages,
            },
            checked_on_restore=("sources", "stages"),
            ragged=boolean("ragged", ragged),
            with_seeds=boolean("with_seeds", with_seeds),
            with_indices=boolean("with_indices", with_indices),
            with_sources=boolean("with_sources", with_sources),
            **outputs,
            **steps | {"drop_remainder": is_endless or steps["drop_remainder"]},
        ).finished()

    batches = as_batches(dataset)
    """A method with the arguments of `dataset`, which gives its batches as NumPy arrays."""

    def summary(
        self,
        num_rows: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        shuffle_window: int | None = None,
    ) -> "Summary":
        """How many rows and epochs of each source the first `num_rows` rows take.

        The other arguments are those of `dataset`. They matter a little to documents kept whole.
        """
        num_rows = integer("num_rows", self._num_rows if num_rows is None else num_rows, 0, 2**48)
        with _tf_private.eager.eagerly():
            count = functools.partial(
                load_ops().databuf_count_mixture, json.dumps({"stages": self._stages})
            )
            epochs, rest = divmod(num_rows, self._num_rows) if self._num_rows else (0, num_rows)
            found = epochs * count(self._num_rows or 0).numpy() + count(rest).numpy()
            counts, summary = dict(zip(self._sources, found.tolist(), strict=True)), Summary()
            for name in self.names:
                own_seed = seed_for(arguments.seed(seed), name)
                rows = self._sources[name].dataset(
                    None, shuffle, own_seed, shuffle_window=shuffle_window
                )
                summary[name] = {
                    "rows": counts[name],
                    "share": counts[name] / max(num_rows, 1),
                    "epochs": counts[name] / max(len(rows), 1),
                }
        return summary

    def _all_rows(self) -> Rows:
        """Those of all sources in turn. Documents have columns of their own, after the others."""
        members = [_rows_of(source) for source in self._sources.values()]
        if not self._packed:
            return Rows(
                recipes.Concatenated([rows.recipe for rows in members]), self.element_spec, {}
            )
        tokens = {
            name: tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
            for name, spec in packing.documents_of(self._packed[0]).spec.items()
        }
        whole, packed = self._whole_columns, len(tokens)
        places: dict[bool, list[recipes.Place]] = {
            False: [*((0, column) for column in range(whole)), *[None] * packed],
            True: [*[None] * whole, *((0, column) for column in range(packed))],
        }
        arranged = [
            recipes.Arranged([rows.recipe], places[isinstance(source, Packed)], "")
            for rows, source in zip(members, self._sources.values(), strict=True)
        ]
        spec = {"rows": self.element_spec, "tokens": tokens}
        return Rows(recipes.Concatenated(arranged), spec, {})

    def _orders(self, shuffle: bool, seed: Any, shuffle_window: Any) -> list[dict[str, Any]]:
        """A source's seed follows from its name, so that adding another leaves its order alone."""
        labels = {name: label for label, name in enumerate(self.names)}
        orders, first_row = [], 0
        for name, source in self._sources.items():
            ordering = shuffle, seed_for(arguments.seed(seed), name), shuffle_window
            if isinstance(source, Packed):
                order = packing.packed_order(source, *ordering, self._whole_columns)
            else:
                order = arguments.order(_rows_of(source), *ordering)
            orders.append(order | {"source": name, "label": labels[name], "first_row": first_row})
            first_row += len(_rows_of(source))
        return orders


class Summary(dict[str, dict[str, Any]]):
    """For each source a dict of `rows`, their `share` and `epochs`, which prints as a table."""

    def __repr__(self) -> str:
        rows = [
            [name, f"{each['rows']:,}", f"{each['share']:.2%}", f"{each['epochs']:,.2f}"]
            for name, each in self.items()
        ]
        header = ["SOURCE", "ROWS", "SHARE", "EPOCHS"]
        return "\n".join(printing.table([header, *rows], right=(1, 2, 3)))


def _first_stage(orders: list[dict[str, Any]], stages: list[dict[str, Any]]) -> list[Any]:
    """What no later stage changes. Between two epochs `fit` has no position to have checked."""
    pairs = zip(orders, stages[0]["weights"], strict=True)
    return [(order["source"], order["name"], weight) for order, weight in pairs if weight]


def _rows_of(source: Snapshot | Packed) -> Rows:
    return packing.documents_of(source) if isinstance(source, Packed) else rows_of(source, "mix")
