"""Batches from a tf.data dataset."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tf_databuf.pipelines import hazards, keras_loaders, position, release_0_1
from tf_databuf.pipelines.hazards import Hazard, Kind
from tf_databuf.pipelines.overruns import overruns
from tf_databuf.pipelines.stages import Stage
from tf_databuf.training import notices
from tf_databuf.training.feeds.feed import END, Feed
from tf_databuf.training.feeds.passes import Passes


class DatasetFeed(Feed):
    """A position is the counters as the pass found them, and the number of batches since.

    That alone would mean reading those batches again, so it has an anchor too: the iterator's
    latest state that is sure to restore. Mostly that is the present one.
    """

    may_be_shared = True

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._use(dataset)

    def _use(self, dataset: tf.data.Dataset) -> None:
        self._source = dataset
        self._passes = Passes(dataset)
        self.stages = stages = self._passes.stages
        self._layout = {k: v for s in stages if s.own for k, v in s.own.layout.items()}
        self.is_live = any(map(hazards.depends_on_training, stages))
        self._may_be_anchored = not hazards.has_unproven_stage(stages)
        self._has_ending_mixture = hazards.has_ending_mixture(stages)
        late = list(overruns(stages))
        self._passes.jumps = bool(late)
        self._prepare(
            symbolic=self._passes.allows_symbolic
            and dataset.options().experimental_symbolic_checkpoint is not False,
            reads_ahead=not self.is_live and not any(each.is_in_a_pass for each in late),
        )
        self._start: np.ndarray | None = None  # Unknown in a pass that release 0.1 began.
        self._anchor: dict[str, Any] | None = None
        self._batches = 0
        self._has_begun = False
        self._is_redealt = False
        cardinality = int(dataset.cardinality())
        self.length = cardinality if cardinality >= 0 else None
        self.objects = {}

    def hazards(self, beside: Sequence[Stage]) -> list[Hazard]:
        found = hazards.of_pipeline(self.stages, beside)
        if self._has_ending_mixture and any(each.kind is Kind.UNSAVED for each in found):
            found.append(hazards.DRAWS_IN_A_REPLAY)
        return found

    def next(self) -> Any:
        if self.iterator is None:
            if not self._has_begun:
                self._begin_pass()
            self._note_start()
            self.iterator = iter(self._dataset)
        batch = next(self.iterator, END)
        if batch is END:
            self.close()
            self._begin_pass()
        else:
            self.count(1)
        return batch

    def count(self, batches: int) -> None:
        self._batches += batches

    def example(self, needs_values: bool) -> Any:
        return next(iter(self._dataset), END) if needs_values else self._dataset.element_spec

    def peek(self, needs_values: bool) -> Any:
        """The first pass keeps its orders."""
        counters = self._passes.counters.read()
        example = self.example(needs_values)
        self._passes.counters.write(counters)
        return example

    def position(self) -> Any:
        if self.iterator is not None and self._may_be_anchored:
            self._move_anchor()
        self._note_start()
        return {
            "start": self._start,
            "batches": self._batches,
            "anchor": self._anchor,
            "jumps": self._passes.jumps,
        }

    def seek(self, saved: Any) -> None:
        self.close()
        if not isinstance(saved, dict):
            saved = self._upgraded(*saved)
        self._start, self._batches, self._anchor = saved["start"], saved["batches"], saved["anchor"]
        self._passes.jumps, self._has_begun = saved["jumps"], True
        if self._anchor is not None and self._go_to_anchor(self._anchor):
            self._read_again(self._batches - self._anchor["batches"])
        else:
            assert self._start is not None
            self._anchor = None
            self._passes.counters.write(self._start)
            self._read_again(self._batches)
        if self._is_redealt:  # The batches that were counted are of another size.
            self._start = None

    def description(self) -> dict[str, Any]:
        return {
            "type": "tf.data.Dataset",
            "stages": self._passes.prints,
            "shuffle_seeds": keras_loaders.shuffle_seeds(self.stages),
            "layout": self._layout,
            "checkpoint_kind": "symbolic" if self._symbolic else "ordinary",
            "reads_ahead": self._reads_ahead,
        }

    def adopt(self, saved: dict[str, Any]) -> str | None:
        if saved["type"] != "tf.data.Dataset":
            return f"it was a {saved['type']}, and this is a tf.data.Dataset"
        if rebuilt := self._passes.with_seeds_of(saved, shared={}):
            self.rebuilt = rebuilt
            self._use(rebuilt[self.stages[0].dataset])
        symbolic = saved["checkpoint_kind"] == "symbolic"
        self._is_redealt = saved["layout"] != self._layout
        if self._is_redealt and not symbolic and saved["layout"] and self._layout:
            return (
                f"its reader had {saved['layout']}, and this one has {self._layout}. The batch "
                "size and the shards can change only after a symbolic checkpoint, which needs a "
                "reader followed by nothing but map, filter, prefetch and repeat"
            )
        if difference := self._passes.difference(saved["stages"]):
            return difference
        if stage := self._passes.changed_strings(saved["stages"]):
            notices.warn(
                f"a string in the function of {stage} has changed since the checkpoint. Unless it "
                "is the new path of the same files, the run goes on with other data."
            )
        self._prepare(symbolic, saved.get("reads_ahead", release_0_1.reads_ahead(self.stages)))
        return None

    def close(self) -> None:
        self.iterator = None

    def _prepare(self, symbolic: bool, reads_ahead: bool) -> None:
        self._symbolic, self._reads_ahead = symbolic, reads_ahead
        options = tf.data.Options()
        if not reads_ahead:
            options.experimental_optimization.inject_prefetch = False
            options.experimental_optimization.map_parallelization = False
        self._dataset = position.on_demand(self._source.with_options(options), symbolic)

    def _begin_pass(self) -> None:
        self._start = self._passes.begin(is_first=not self._has_begun)
        self._anchor, self._batches, self._has_begun = None, 0, True

    def _note_start(self) -> None:
        """Between two passes, the validation or a callback may read one of the shuffles."""
        if self.iterator is None and not self._batches:
            self._start = self._passes.counters.read()

    def _move_anchor(self) -> None:
        try:
            if self._symbolic:  # It has the reader's counter, and the dataset's may be ahead.
                counters, state = None, position.state_of(self.iterator)
            else:
                counters, state = self._passes.counters.read_with(self.iterator)
        except tf.errors.UnimplementedError as error:
            logging.log_first_n(
                logging.WARNING,
                "tdb.fit: a resumed run will read the pass again up to its position, because the "
                "dataset's iterator cannot be saved: %s",
                1,
                error.message,
            )
            return
        has_ended_input = self._has_ending_mixture and position.has_ended_input(state)
        if not (has_ended_input or position.holds_error(state)):
            self._anchor = {"iterator": state, "counters": counters, "batches": self._batches}

    def _go_to_anchor(self, anchor: dict[str, Any]) -> bool:
        """False if the state is of other iterators: after a change of parallelism, for one."""
        counters = self._passes.counters
        try:
            self.iterator = position.iterator_at(self._dataset, anchor["iterator"])
        except tf.errors.NotFoundError as error:
            if self._start is None or self._is_redealt:
                raise ValueError(
                    "tdb.fit: the checkpoint's position fits only the prefetch and parallelism "
                    "that it was saved with. Change those once the pass over the data has ended."
                ) from error
            return False
        if anchor["counters"] is not None:
            counters.write(anchor["counters"])
        return True

    def _read_again(self, batches: int) -> None:
        if not batches:
            return
        if self.is_live or any(map(hazards.lacks_a_seed, self.stages)):
            notices.warn(
                f"the last {batches:,} batches have to be read again to find the position, and the "
                "pipeline reads a variable or has a shuffle or a mixture without a seed. The rest "
                "of this pass may repeat or leave out rows. Give each a seed."
            )
        if self.iterator is None:
            self.iterator = iter(self._dataset)
        found = sum(1 for _ in itertools.islice(self.iterator, batches))
        if found < batches:
            raise ValueError(
                f"tdb.fit: the data ends {batches - found} batches before the checkpoint's "
                "position, so it is other data. Use another checkpoint_dir."
            )

    def _upgraded(self, stored: Any, anchor: dict[str, Any], batches: int) -> dict[str, Any]:
        """From a position of release 0.1, whose anchor was the counters or a state with them."""
        saved: dict[str, Any] = {"start": None, "batches": batches, "anchor": None, "jumps": False}
        if "counters" in anchor:
            return saved | {"start": self._passes.set_as_in_0_1(stored, anchor["counters"])}
        if not self._may_be_anchored:
            notices.warn(
                "an earlier release has saved this pass in a way that may not restore exactly, so "
                "its rest may repeat or leave out rows."
            )
        anchor = anchor | {"counters": None, "batches": 0}
        self._go_to_anchor(anchor)
        self.close()
        table = self._passes.set_as_in_0_1(stored)
        return saved | {"anchor": anchor if self._symbolic else anchor | {"counters": table}}
