"""Keeps a run that has diverged from replacing the checkpoints of one that hadn't."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_databuf.training import manifest, notices
from tf_databuf.training.checkpointer import Checkpointer
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.state.callback_state import Callbacks
from tf_databuf.training.workers import Workers


class Divergence:
    """Judges a run that TerminateOnNaN watches, or that any callback has stopped.

    All workers must make the same calls.

    Attributes:
        resumed_from: the checkpoint that this call began with, until it has saved one.
    """

    def __init__(
        self, model: keras.Model, callbacks: Callbacks, workers: Workers, folder: str
    ) -> None:
        self.resumed_from: SavedCheckpoint | None = None
        self._model, self._workers, self._folder = model, workers, folder
        self._is_watched = any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks)
        self._has_warned = False

    def has_happened(self, logs: Mapping[str, Any], is_stopped: bool) -> bool:
        if not (self._is_watched or is_stopped):
            return False
        return self._anywhere(_has_bad_loss(logs) or _has_bad_weights(self._model))

    def skip_save(self, logs: Mapping[str, Any], step: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            notices.warn(
                f"the loss or a weight is not finite after step {step:,}, so nothing is saved "
                "while that lasts. Running again goes on from the last finite checkpoint."
            )
        # Weights can be finite and still too large to give a finite loss.
        first = self.resumed_from
        is_at_once = first and 0 < step - first.step <= self._model.steps_per_execution
        if first and is_at_once and self._anywhere(_has_bad_loss(logs)):
            self.withdraw(first)
            self.resumed_from = None

    def withdraw(self, checkpoint: SavedCheckpoint) -> bool:
        """Lets the next older checkpoint count as the newest, if there is one."""
        is_own = checkpoint.metadata["workers"] == self._workers.count
        others = Checkpointer(self._folder).checkpoints() if is_own else ()
        if self._anywhere(not any(each.step < checkpoint.step for each in others)):
            return False
        tf.io.gfile.remove(checkpoint.path + manifest.SUFFIX)
        return True

    def _anywhere(self, is_so: bool) -> bool:
        return bool(self._workers.exchange([is_so]).any())


def _has_bad_loss(logs: Mapping[str, Any]) -> bool:
    loss = keras.ops.convert_to_numpy(logs.get("loss", 0.0))
    return not np.isfinite(np.asarray(loss, np.float64)).all()


def _has_bad_weights(model: keras.Model) -> bool:
    """A step's loss is from before its update. A weight is bad once its square overflows."""
    for weight in model.trainable_weights:
        values = np.asarray(weight.numpy())
        largest = float(np.finfo(np.float64 if weight.dtype == "float64" else np.float32).max)
        if values.size and not float(np.abs(values).max()) <= largest**0.5:
            return True
    return False
