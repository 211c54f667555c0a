"""The little state that validation data has: the epoch counters of a dataset that shuffles."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_databuf.pipelines import hazards, position
from tf_databuf.pipelines.hazards import Hazard, Kind
from tf_databuf.pipelines.overruns import overruns
from tf_databuf.pipelines.stages import Stage
from tf_databuf.training.passes import Passes

_FROM_PYTHON = (
    "validation_data comes from Python. If its passes differ, as those of a loader that shuffles "
    "or augments do, so will the results of a resumed run. Store it with tdb.materialize or, "
    "without validation_steps, put the loader in track."
)
_FROM_KERAS_SOURCE = (
    "validation_data is a PyDataset or a generator, whose state is not saved. If its passes "
    "differ, so will the results of a resumed run. Pass arrays or a tf.data.Dataset."
)


class Validation:
    """Makes each validation of a resumed run see the order that it sees in an unbroken one.

    Attributes:
        data: what to give Keras as `validation_data`.
        stages: those of its pipeline, if it has one.
    """

    def __init__(self, data: Any, is_cut_short: bool) -> None:
        """`is_cut_short`: whether `validation_steps` may end a pass."""
        self.data = data
        self.stages: Sequence[Stage] = ()
        self._passes = None
        if isinstance(data, tf.data.Dataset):
            self._passes = Passes(data)
            self.data, self.stages = position.on_demand(data), self._passes.stages
            self._passes.jumps = any(overruns(self.stages, is_cut_short))
            self._passes.begin(is_first=True)
        elif type(data).__module__.startswith("tf_databuf."):  # Keras would fail an epoch later.
            raise TypeError(
                f"tdb.fit: Keras does not take a {type(data).__name__} as validation_data. Pass "
                "its dataset: a Snapshot's dataset(batch_size), or else as_dataset()."
            )

    def hazards(self, beside: Sequence[Stage], tracked: Iterable[Any]) -> list[Hazard]:
        """No pass is resumed in its middle, so only what changes from pass to pass counts."""
        if isinstance(self.data, Iterator | keras.utils.PyDataset):
            return [Hazard(Kind.PYTHON, _FROM_KERAS_SOURCE)]
        found = []
        for hazard in hazards.of_pipeline(self.stages, beside) if self.stages else ():
            if hazard.cause != hazards.GENERATOR.cause:
                found.append(hazard)
            elif not any(isinstance(each, Iterable) for each in tracked):
                found.append(hazard._replace(cause=_FROM_PYTHON, in_fit=""))
        return [each for each in found if each.kind is not Kind.MID_PASS]

    def note_pass(self) -> None:
        """To be called after each validation."""
        if self._passes:
            self._passes.begin(is_first=False)

    def position(self) -> Any:
        return self._passes and {
            "stages": [list(each) for each in self._passes.prints],
            "counters": self._passes.counters.read(),
            "jumps": self._passes.jumps,
        }

    def seek(self, saved: Any) -> None:
        """Other validation data is welcome, and starts from its beginning."""
        passes = self._passes
        if passes is None or saved is None:
            return
        if isinstance(saved, dict):
            if not passes.difference(saved["stages"]):
                passes.counters.write(saved["counters"])
                passes.jumps = saved["jumps"]
        elif saved[0] and not passes.difference(saved[0]):  # Of release 0.1.
            passes.set_as_in_0_1(*saved[1:])
            passes.jumps = False
