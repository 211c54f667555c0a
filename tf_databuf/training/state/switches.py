"""The Python values that steer a step: `trainable`, and the numbers of layers and optimizers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tf_databuf import _tf_private
from tf_databuf.training import notices
from tf_databuf.training.state import earlier_calls
from tf_databuf.training.state.variables import optimizers_of

# For each switch that the run has changed, the script's value and the run's.
Changes = dict[str, list[Any]]

_OF_KERAS = {"built", "compiled", "stop_training", "stop_evaluating", "stop_predicting"}
_TRAINABLE, _EXCEPTIONS = "trainable", "trainable of single weights"


class Switches:
    """Tells what the run has changed from what the script has set, which is never overwritten."""

    def __init__(self, model: keras.Model, directory: str) -> None:
        self._model, self._directory = model, directory
        self._given = self.read()

    def read(self) -> dict[str, Any]:
        return {key: _get(owner, name) for key, owner, name in self._places()}

    def changes(self) -> Changes:
        return {
            key: [self._given[key], value]
            for key, value in self.read().items()
            if repr(self._given.setdefault(key, value)) != repr(value)
        }

    def put(self, changes: Changes) -> None:
        """Makes `changes` the only differences from the script's values."""
        wanted = self._given | {key: value for key, (_, value) in changes.items()}
        for key, owner, name in self._places():
            if key in wanted and _get(owner, name) != wanted[key]:
                _set(owner, name, wanted[key])

    @contextlib.contextmanager
    def tracing_with(self, changes: Changes) -> Iterator[None]:
        """What tracing itself sets, as a layer's `build` does, counts as the script's."""
        outside = self.changes()
        self.put(changes)
        before = self.read()
        try:
            yield
        finally:
            self._given |= {k: v for k, v in self.read().items() if v != before.get(k)}
            self.put(outside)

    def rewind(self) -> None:
        """Counts what an earlier call in this process changed as the run's doing."""
        earlier = earlier_calls.recall(self._model, self._directory, "switches") or {}
        for key, (given, left) in earlier.items():
            if self._given.get(key) == left:
                self._given[key] = given

    def resume(self, changes: Changes) -> None:
        """Takes up the `changes` of a checkpoint."""
        for key, values in changes.items():
            if self._given.get(key, values[0]) not in values:
                notices.saved_holds(
                    key, "The run has changed it too. Set it in a callback, before a batch."
                )
        self.put(changes)

    def close(self) -> None:
        earlier_calls.note(self._model, self._directory, "switches", self.changes())

    def _places(self) -> Iterator[tuple[str, Any, str]]:
        """Parents come first, because `trainable` is passed down."""
        for path, owner in (
            _tf_private.models.layers_by_path(self._model) | optimizers_of(self._model)
        ).items():
            names = [_TRAINABLE, _EXCEPTIONS] if isinstance(owner, keras.Layer) else []
            names += [
                name
                for name, value in vars(owner).items()
                if isinstance(value, int | float | np.integer | np.floating | None)
                and not name.startswith("_")
                and name not in _OF_KERAS
            ]
            yield from ((f"{path}.{name}", owner, name) for name in names)


def frozen_in(changes: Changes) -> Changes:
    """The part of `changes` that decides which weights are trained."""
    return {key: each for key, each in changes.items() if key.endswith((_TRAINABLE, _EXCEPTIONS))}


def _get(owner: Any, name: str) -> Any:
    if name == _EXCEPTIONS:
        weights = _tf_private.models.own_trainable_weights(owner)
        return [i for i, weight in enumerate(weights) if weight.trainable != owner.trainable]
    value = getattr(owner, name)
    return value.item() if isinstance(value, np.generic) else value


def _set(owner: Any, name: str, value: Any) -> None:
    if name == _EXCEPTIONS:
        for i, weight in enumerate(_tf_private.models.own_trainable_weights(owner)):
            weight.trainable = owner.trainable != (i in value)
    else:
        setattr(owner, name, value)
