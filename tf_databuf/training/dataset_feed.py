"""Batches from a tf.data dataset."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from absl import logging

from tf_databuf.training import epoch_counters, pipeline
from tf_databuf.training.epoch_counters import EpochCounters
from tf_databuf.training.feed import END, Feed


class DatasetFeed(Feed):
    """A position is an anchor and the number of batches handed out since.

    The anchor is the iterator's latest saved state that held every counter and input. Mostly that
    is the present one, and nothing is read twice. Before there is one, it is the counters as the
    pass found them.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._pipeline = pipeline.inspect(dataset)
        if self._pipeline.reads_state:
            options = tf.data.Options()
            options.experimental_optimization.inject_prefetch = False
            options.experimental_optimization.map_parallelization = False
            dataset = dataset.with_options(options)
        self._source = dataset
        self._use_symbolic(
            self._pipeline.allows_symbolic
            and dataset.options().experimental_symbolic_checkpoint is not False
        )
        self._counters = EpochCounters(self._pipeline.counters)
        # A cache that has to be filled again must get the order of the first pass.
        self._stored_counters = EpochCounters(self._pipeline.stored_counters)
        self._first_pass: list[epoch_counters.State] | None = None
        self._anchor: dict[str, Any] = {}
        self._since_anchor = 0
        cardinality = int(dataset.cardinality())
        self.length = cardinality if cardinality >= 0 else None
        self.objects = {}

    def hazards(self, track: Mapping[str, Any]) -> Iterable[str]:
        return self._pipeline.causes(track)

    def next(self) -> Any:
        if self.iterator is None:
            if self._first_pass is None:
                self._first_pass = self._stored_counters.read()
                self._anchor_between_passes()
            self.iterator = iter(self._dataset)
        batch = next(self.iterator, END)
        if batch is END:
            self.close()
            self._anchor_between_passes()
        else:
            self.count(1)
        return batch

    def count(self, batches: int) -> None:
        self._since_anchor += batches

    def example(self, needs_values: bool) -> Any:
        return next(iter(self._dataset), END) if needs_values else self._dataset.element_spec

    def position(self) -> Any:
        if self.iterator is not None:
            try:
                state = epoch_counters.state_of(self.iterator)
            except tf.errors.UnimplementedError as error:
                logging.log_first_n(
                    logging.WARNING,
                    "tdb.fit: a resumed run will read the pass again up to its position, because "
                    "the dataset's iterator cannot be saved: %s",
                    1,
                    error.message,
                )
            else:
                is_whole = self._symbolic or self._counters.are_all_in(state)
                if is_whole and not epoch_counters.has_spent_input(state):
                    self._anchor, self._since_anchor = {"iterator": state}, 0
        return self._first_pass, self._anchor, self._since_anchor

    def seek(self, position: Any) -> None:
        first_pass, self._anchor, self._since_anchor = position
        if "iterator" in self._anchor:
            self.iterator = epoch_counters.iterator_at(self._dataset, self._anchor["iterator"])
        else:
            self._counters.write(self._anchor["counters"])
        self._stored_counters.write(first_pass)
        self._first_pass = first_pass
        if self._since_anchor:
            if self.iterator is None:
                self.iterator = iter(self._dataset)
            found = sum(1 for _ in itertools.islice(self.iterator, self._since_anchor))
            if found < self._since_anchor:
                raise ValueError(
                    f"tdb.fit: the data ends {self._since_anchor - found} batches before the "
                    "checkpoint's position, so it is other data. Use another checkpoint_dir."
                )

    def description(self) -> dict[str, Any]:
        return {
            "type": "tf.data.Dataset",
            "stages": self._pipeline.stages,
            "layout": self._pipeline.layout,
            "checkpoint_kind": "symbolic" if self._symbolic else "ordinary",
        }

    def adopt(self, saved: dict[str, Any]) -> str | None:
        if saved["type"] != "tf.data.Dataset":
            return f"it was a {saved['type']}, and this is a tf.data.Dataset"
        symbolic = saved["checkpoint_kind"] == "symbolic"
        if saved["layout"] != self._pipeline.layout and not symbolic:
            return (
                f"its reader had {saved['layout']}, and this one has {self._pipeline.layout}. The "
                "batch size and the shards can change only after a symbolic checkpoint, which "
                "needs a reader followed by nothing but map, filter, prefetch and repeat"
            )
        before, now = saved["stages"][::-1], self._pipeline.stages[::-1]
        if [kind for kind, _ in before] != [kind for kind, _ in now]:
            return f"its stages were {_names(before)}, and these are {_names(now)}"
        if changed := [stage for stage, old in zip(now, before, strict=True) if stage != old]:
            return f"the contents, arguments or function of {_names(changed)} have changed"
        self._use_symbolic(symbolic)
        return None

    def close(self) -> None:
        self.iterator = None

    def _use_symbolic(self, symbolic: bool) -> None:
        self._symbolic = symbolic
        self._dataset = epoch_counters.on_demand(self._source, symbolic)

    def _anchor_between_passes(self) -> None:
        self._anchor, self._since_anchor = {"counters": self._counters.read()}, 0


def _names(stages: list[list[str]]) -> str:
    return ", ".join(kind for kind, _ in stages)
