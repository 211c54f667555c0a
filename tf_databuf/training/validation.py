"""The little state that validation data has: the epoch counters of a dataset that shuffles."""

from typing import Any

import tensorflow as tf

from tf_databuf.training import epoch_counters, pipeline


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
        self._stages = facts.stages
        self._counters = epoch_counters.EpochCounters(facts.counters)
        self._stored_counters = epoch_counters.EpochCounters(facts.stored_counters)
        self._first_pass = self._stored_counters.read()
        self.note_pass()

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
