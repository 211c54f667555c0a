"""Several calls of `fit` that share a folder, with the model compiled anew between them.

Each phase is a run of its own, and those after the first have a subfolder. A script that is started
again makes the same calls, so each finds its phase, and a finished one only restores its result.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator

import keras

from tf_databuf import _tf_private
from tf_databuf.training import notices
from tf_databuf.training.saving import storage
from tf_databuf.training.state import earlier_calls
from tf_databuf.training.state.variables import optimizers_of

_LATER_PHASE = re.compile(r"phase-(\d+)/?")


@dataclasses.dataclass
class _Call:
    """What a call of `fit` began with, and what it left."""

    optimizers: list[str]
    trainable: list[bool]
    epochs: int
    compilation: object
    trainable_after: list[bool] | None = None  # The run may build the model, or freeze a part.
    has_moments: bool = True
    is_finished: bool = False


class Phases:
    """Tells which phase a call belongs to, from the earlier calls with this model and folder.

    Attributes:
        folder: that of this call's phase.
    """

    def __init__(self, model: keras.Model, directory: str, epochs: int) -> None:
        self._model, self._directory = model, directory
        self._call = _Call(
            optimizers=[type(each).__name__ for each in optimizers_of(model).values()],
            trainable=_trainable(model),
            epochs=epochs,
            compilation=_tf_private.models.compilation_of(model),
        )
        calls: list[_Call] = earlier_calls.recall(model, directory, "phases") or []
        self._before = calls[: self._index(calls)]
        self.folder = _folder_of(directory, len(self._before) + 1)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        earlier_calls.note(self._model, self._directory, "phases", [*self._before, self._call])
        try:
            yield
        finally:
            self._call.trainable_after = _trainable(self._model)
        optimizers = optimizers_of(self._model).values()
        self._call.has_moments = any(v.ndim for each in optimizers for v in each.variables)
        self._call.is_finished = True

    def later_ones(self) -> list[str]:
        """The folders of the phases after this one that have begun to save."""
        later = [each for each in _numbers_in(self._directory) if each > len(self._before) + 1]
        return [_folder_of(self._directory, number) for number in sorted(later)]

    def warn_of_later_ones(self) -> None:
        """For a call that is about to train."""
        if folders := ", ".join(self.later_ones()):
            notices.warn(
                f"this phase trains on, but {folders} began with its earlier result. Resuming or "
                "loading from there would undo this training. Delete that to build on it."
            )

    def _index(self, calls: list[_Call]) -> int:
        if not calls:
            return 0
        now, last = self._call, calls[-1]
        if now.compilation is last.compilation or _is_alike(now, last):
            return len(calls) - 1
        if not last.is_finished:  # The script may have started over, in this process.
            return next((i for i, each in enumerate(calls) if _is_alike(now, each)), len(calls) - 1)
        # Plain SGD fits its checkpoint whatever is frozen, so more epochs go on with that run.
        goes_on = not last.has_moments and now.optimizers == last.optimizers
        return len(calls) - (goes_on and now.epochs > last.epochs)


def folders_in(directory: str) -> list[str]:
    """Those of the phases that have begun to save, the last first."""
    return [_folder_of(directory, each) for each in sorted(_numbers_in(directory), reverse=True)]


def _numbers_in(directory: str) -> set[int]:
    matches = filter(None, map(_LATER_PHASE.fullmatch, storage.names_in(directory)))
    return {1, *(int(match[1]) for match in matches)}


def _folder_of(directory: str, number: int) -> str:
    return directory if number == 1 else os.path.join(directory, f"phase-{number}")


def _is_alike(now: _Call, earlier: _Call) -> bool:
    trains_the_same = now.trainable in (earlier.trainable, earlier.trainable_after)
    return trains_the_same and now.optimizers == earlier.optimizers


def _trainable(model: keras.Model) -> list[bool]:
    return [weight.trainable for weight in model.weights]
