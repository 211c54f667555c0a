"""What holds a run's state on one of Keras's backends."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private

if TYPE_CHECKING:
    from tf_databuf.training.backends.step import TrainStep

# It has a `dtype`, a `shape`, `numpy()` and `assign(value)`, and stays the same object.
Variable = Any


class Backend:
    """The defaults suit one on which TensorFlow only reads the data and writes the checkpoints.

    Attributes:
        step: the class of its steps.
        prefers_numpy: whether a feed that has the choice is to give arrays, and not tensors.
    """

    step: type[TrainStep]
    prefers_numpy = True

    def strategy_of(self, model: keras.Model) -> tf.distribute.Strategy:
        """What says which workers and replicas there are."""
        return tf.distribute.get_strategy()

    def placement(self) -> contextlib.AbstractContextManager[Any]:
        """For TensorFlow's ops. The first one on a GPU would take all its memory."""
        return tf.device("CPU")

    def variable_of(self, variable: keras.Variable) -> Variable:
        return variable

    def variables_of(self, layer: keras.Layer) -> list[Variable]:
        """All that it computes with, in an order that depends only on its structure."""
        return list(map(self.variable_of, layer.variables))

    def parts_of(self, layer: keras.Layer) -> list[Any]:
        """The layer, and the objects in it that `variables_of` and `stateful_in` cover."""
        return _tf_private.models.layers_in(layer)

    def freeze(self, value: Any) -> Any:
        """A tensor of this backend as an array, a generator as plain values, and otherwise None."""
        return None

    def thaw(self, frozen: Any, current: Any = None) -> Any:
        """The way back from `freeze`. `current` stands in the value's place, and may be reused."""
        return frozen

    def generators(self) -> dict[str, Any]:
        """The states of the backend's own global generators, as plain values."""
        return {}

    def set_generators(self, states: dict[str, Any]) -> None:
        """Takes those among `states` that are from `generators`."""

    def stateful_in(self, model: keras.Layer) -> dict[str, Any]:
        """What the model holds beside variables, by name, with `state_dict` and its inverse."""
        return {}
