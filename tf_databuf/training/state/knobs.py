"""Settings that a model keeps in variables, such as the weight of a loss."""

import keras
import tensorflow as tf

from tf_databuf.training import backends, notices
from tf_databuf.training.state import earlier_calls
from tf_databuf.training.state.variables import held_by_layers


class Knobs:
    """The scalar floats of a model that no optimizer trains and no metric counts in.

    They are restored like any variable, because nothing tells a setting from a statistic.
    """

    def __init__(self, model: keras.Model, directory: str) -> None:
        others = [*model.metrics_variables, *model.trainable_weights]
        seen = set(map(id, map(backends.current().variable_of, others)))
        knobs = {}
        for name, variable in held_by_layers(model):
            is_float = tf.as_dtype(variable.dtype).is_floating
            if is_float and tf.TensorShape(variable.shape).rank == 0 and id(variable) not in seen:
                seen.add(id(variable))
                knobs[name] = float(variable.numpy())
        # An earlier call has left the run's values in them.
        self.given = earlier_calls.recall(model, directory, "knobs") or knobs
        earlier_calls.note(model, directory, "knobs", self.given)

    def resume(self, saved: dict[str, float]) -> None:
        for name, value in self.given.items():
            if repr(saved.get(name, value)) != repr(value):
                notices.saved_holds(name, "To change it, assign it in a callback, before a batch.")
        self.given = self.given | saved
