"""A tf.data pipeline that a run reads pass after pass, for training or for validation."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.pipelines import fingerprint, keras_loaders, position, release_0_1
from tf_databuf.pipelines.fingerprint import StagePrint
from tf_databuf.pipelines.keras_loaders import Rebuilt
from tf_databuf.pipelines.stages import stages_of

# After these, a reader's position means the same at any batch size.
_SYMBOLIC = {"Map", "ParallelMap", "Filter", "Prefetch", "Repeat", "Options"}


class Passes:
    """Knows what the pipeline is, and which orders its next pass takes.

    Attributes:
        stages: from its last transformation to its sources.
        allows_symbolic: whether it is a reader whose batch size and shard may change.
        jumps: whether a pass may end while a thread is beginning another epoch of a shuffle.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self.stages = stages_of(dataset)
        self.allows_symbolic = all(
            stage.own.is_symbolic if stage.own else stage.kind in _SYMBOLIC for stage in self.stages
        )
        self.jumps = False
        self._counted = fingerprint.counted(self.stages)[::-1]
        self._skipping = release_0_1.counting(self.stages, stored=False)

    @functools.cached_property
    def counters(self) -> position.EpochCounters:
        return position.EpochCounters(self.stages)

    def begin(self, is_first: bool) -> np.ndarray:
        """Sets the counters for a pass, and gives them. No other may be under way."""
        before = self.counters.read()
        # Runs of release 0.1 go on with the same orders, and it left one out before each pass.
        stored = release_0_1.counting(self.stages, stored=True) if is_first else []
        for dataset in (*stored, *self._skipping):
            iter(dataset)
        if is_first:
            return self.counters.begin_pass()
        return self.counters.begin_pass(stored=before, jump=self.jumps)

    def set_as_in_0_1(self, stored: Any, others: Any = None) -> np.ndarray:
        """Sets the counters from what release 0.1 saved of them, and gives them."""
        counters = self.counters
        if others is not None:
            release_0_1.set_counters(self.stages, others, stored=False)
        release_0_1.set_counters(self.stages, stored, stored=True)
        return counters.begin_pass()

    @functools.cached_property
    def prints(self) -> list[StagePrint]:
        """From the sources to the last transformation."""
        return [fingerprint.of_stage(stage, not self.allows_symbolic) for stage in self._counted]

    def difference(self, saved: list[Any]) -> str | None:
        """How the pipeline of these prints differs. Those of release 0.1 are pairs, reversed."""
        if len(saved[0]) == 2:
            kept = [(kind, digest) for kind, digest in saved[::-1] if kind != "Prefetch"]
            saved = [(fingerprint.serial_kind(kind), digest) for kind, digest in kept]
            digests = [release_0_1.digest(each, not self.allows_symbolic) for each in self._counted]
        else:
            digests = [each.digest for each in self.prints]
        before = [each[0] for each in saved]
        now = [fingerprint.serial_kind(stage.kind) for stage in self._counted]
        if before != now:
            return f"its stages were {', '.join(before)}, and these are {', '.join(now)}"
        # A change also shows in the functions after it, whose shapes follow from it.
        changed = (i for i, each in enumerate(saved) if each[1] != digests[i])
        if (first := next(changed, None)) is not None:
            return f"the contents, arguments or function of {self._name(first)} have changed"
        return None

    def with_seeds_of(self, saved: dict[str, Any], shared: Rebuilt) -> Rebuilt:
        """The saved pipeline, where only a Keras loader's seed has changed. Otherwise empty."""
        rebuilt = keras_loaders.with_seeds(self.stages, saved.get("shuffle_seeds", []), shared)
        earlier = rebuilt.get(self.stages[0].dataset)
        return {} if earlier is None or Passes(earlier).difference(saved["stages"]) else rebuilt

    def changed_strings(self, saved: list[Any]) -> str | None:
        """The first stage whose functions hold other strings, in a pipeline that is the same."""
        pairs = enumerate(zip(saved, self.prints, strict=False))
        changed = (i for i, (old, new) in pairs if len(old) == 3 and old[2] != new.strings)
        return next(map(self._name, changed), None)

    def _name(self, index: int) -> str:
        kinds = [fingerprint.serial_kind(stage.kind) for stage in self._counted]
        kind = self._counted[index].kind
        if (count := kinds.count(kinds[index])) == 1:
            return kind
        return f"{kind} {kinds[: index + 1].count(kinds[index])} of {count}"
