"""The little state that validation data has: the epoch counters of a dataset that shuffles."""

import warnings
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_databuf.training import epoch_counters, hazards, pipeline


class Validation:
    """Makes each validation of a resumed run see the order that it sees in an unbroken one.

    Attributes:
        data: what to give Keras as `validation_data`.
        hazards: why its results would differ after a resume.
    """

    def __init__(self, data: Any) -> None:
        facts = pipeline.Pipeline()
        if isinstance(data, tf.data.Dataset):
            facts = pipeline.inspect(data)
            data = epoch_counters.on_demand(data)
        elif type(data).__module__.startswith("tf_databuf."):  # Keras would fail an epoch later.
            raise TypeError(
                f"tdb.fit: Keras does not take a {type(data).__name__} as validation_data. Pass "
                "its dataset: a Snapshot's dataset(batch_size), or else as_dataset()."
            )
        self.data = data
        self.hazards = [
            each.cause for each in facts.hazards if each.is_random and each.snapshot is None
        ]
        self._has_generator = any(
            each.cause == hazards.GENERATOR and each.snapshot is None for each in facts.hazards
        )
        self._stages = facts.stages
        self._counters = epoch_counters.EpochCounters(facts.counters)
        self._stored_counters = epoch_counters.EpochCounters(facts.stored_counters)
        self._first_pass = self._stored_counters.read()
        self.note_pass()

    def warn_of_unsaved_epochs(self, tracked: Iterable[Any]) -> None:
        """Not a hazard, since most generators yield the same in every pass."""
        if self._has_generator and not any(isinstance(each, Iterable) for each in tracked):
            warnings.warn(
                "tdb.fit: validation_data comes from Python. If its passes differ, as those of a "
                "loader that shuffles or augments do, so will the results of a resumed run. Store "
                "it with tdb.materialize or, without validation_steps, put the loader in track.",
                stacklevel=3,
            )

    def note_pass(self) -> None:
        """To be called after each validation."""
        self._next_pass = self._counters.read()

    def position(self) -> Any:
        return self._stages, self._first_pass, self._next_pass

    def seek(self, position: Any) -> None:
        """Other validation data is welcome, and starts from its beginning."""
        if position[0] == self._stages:
            _, self._first_pass, self._next_pass = position
            self._counters.write(self._next_pass)
            self._stored_counters.write(self._first_pass)
