"""The little state that validation data has: which pass comes next."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_databuf.loader import DataLoader
from tf_databuf.pipelines import hazards, keras_loaders, position
from tf_databuf.pipelines.hazards import Hazard, Kind
from tf_databuf.pipelines.overruns import overruns
from tf_databuf.pipelines.stages import Stage
from tf_databuf.training.feeds.loader_passes import LoaderPasses, PyDatasetPasses
from tf_databuf.training.feeds.passes import Passes

_FROM_PYTHON = (
    "validation_data comes from Python. If its passes differ, as those of a loader that shuffles "
    "or augments do, so will the results of a resumed run. Pass the loader itself, or store "
    "the data with tdb.materialize."
)
_FROM_KERAS_SOURCE = (
    "validation_data is a generator, whose state is not saved. If its passes differ, so will the "
    "results of a resumed run. Pass arrays, a tf.data.Dataset, a PyDataset or a tdb.DataLoader."
)


class Validation:
    """Makes each validation of a resumed run see the order that it sees in an unbroken one.

    Attributes:
        data: what to give Keras as `validation_data`.
        stages: those of its pipeline, if it has one.
        saves_state_of: the user's objects whose state is in `position()`.
    """

    saves_state_of: Sequence[object] = ()

    def __init__(self, data: Any, is_cut_short: bool) -> None:
        """`is_cut_short`: whether `validation_steps` may end a pass."""
        self.data = data
        self.stages: Sequence[Stage] = ()
        self._passes: Passes | None = None
        self._is_cut_short = is_cut_short
        if isinstance(data, tf.data.Dataset):
            self._use(data)
        elif type(data).__module__.startswith("tf_databuf."):  # Keras would fail an epoch later.
            raise TypeError(
                f"tdb.fit: Keras does not take a {type(data).__name__} as validation_data. Pass "
                "its dataset: a Snapshot's dataset(batch_size), or else as_dataset()."
            )

    def _use(self, dataset: tf.data.Dataset) -> None:
        self._passes = Passes(dataset)
        self.data, self.stages = position.on_demand(dataset), self._passes.stages
        self._passes.jumps = any(overruns(self.stages, self._is_cut_short))
        self._passes.begin(is_first=True)

    def adopt(self, saved: Any, shared: keras_loaders.Rebuilt) -> None:
        """Gives a Keras loader the seed that it had in a `position`, before Keras takes `data`."""
        if self._passes is None or not isinstance(saved, dict):
            return
        if rebuilt := self._passes.with_seeds_of(saved, shared):
            self._use(rebuilt[self.stages[0].dataset])

    def hazards(self, beside: Sequence[Stage], tracked: Iterable[Any]) -> list[Hazard]:
        """No pass is resumed in its middle, so only what changes from pass to pass counts."""
        if isinstance(self.data, Iterator):
            return [Hazard(Kind.PYTHON, _FROM_KERAS_SOURCE)]
        found = []
        for hazard in hazards.of_pipeline(self.stages, beside) if self.stages else ():
            if hazard.cause != hazards.GENERATOR.cause:
                found.append(hazard)
            elif not any(isinstance(each, Iterable) for each in tracked):
                found.append(hazard._replace(cause=_FROM_PYTHON, in_fit=""))
        return [each for each in found if each.kind is not Kind.MID_PASS]

    def begin_pass(self) -> None:
        """To be called before each validation."""

    def note_pass(self) -> None:
        """To be called after each validation."""
        if self._passes:
            self._passes.begin(is_first=False)

    def position(self) -> Any:
        return self._passes and {
            "stages": [list(each) for each in self._passes.prints],
            "shuffle_seeds": keras_loaders.shuffle_seeds(self.stages),
            "counters": self._passes.counters.read(),
            "jumps": self._passes.jumps,
        }

    def seek(self, saved: Any) -> None:
        """Other validation data is welcome, and starts from its beginning."""
        passes = self._passes
        if passes is None or saved is None:
            return
        if isinstance(saved, dict):
            if "stages" in saved and not passes.difference(saved["stages"]):
                passes.counters.write(saved["counters"])
                passes.jumps = saved["jumps"]
        elif saved[0] and not passes.difference(saved[0]):  # Of release 0.1.
            passes.set_as_in_0_1(*saved[1:])
            passes.jumps = False

    def close(self) -> None:
        """Ends the workers that it has started."""


class LoaderValidation(Validation):
    """Each validation reads the next epoch of a loader or a PyDataset, from its beginning."""

    def __init__(self, passes: LoaderPasses, steps: int | None) -> None:
        super().__init__(None, is_cut_short=False)
        self._loader_passes, self._number = passes, passes.loader.epoch
        self.saves_state_of = [passes.source]
        self.data = passes.as_dataset(lambda: self._number, steps)

    def begin_pass(self) -> None:
        self._loader_passes.begin(self._number)

    def note_pass(self) -> None:
        self._loader_passes.end(self._number)
        self._number += 1

    def position(self) -> Any:
        passes = self._loader_passes
        return {"pass": self._number, "identity": passes.identity, "state": passes.state()}

    def seek(self, saved: Any) -> None:
        if isinstance(saved, dict) and saved.get("identity") == self._loader_passes.identity:
            self._number = saved["pass"]
            self._loader_passes.put(saved["state"])

    def close(self) -> None:
        self._loader_passes.close()


def validation_of(data: Any, steps: int | None, directory: str, exact: bool) -> Validation:
    """`data` and `steps` are `validation_data` and `validation_steps`."""
    if isinstance(data, keras.utils.PyDataset):
        passes = PyDatasetPasses(data, directory, steps=steps, shuffle=False, is_loud=exact)
        return LoaderValidation(passes, steps)
    if isinstance(data, DataLoader):
        return LoaderValidation(LoaderPasses(data), steps)
    return Validation(data, is_cut_short=steps is not None)
