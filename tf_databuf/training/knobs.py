"""Settings that a model keeps in variables, such as the weight of a loss."""

import keras

from tf_databuf.training import earlier_calls, notices
from tf_databuf.training.variables import held_by_layers


class Knobs:
    """The scalar floats of a model that no optimizer trains and no metric counts in.

    They are restored like any variable, because nothing tells a setting from a statistic.
    """

    def __init__(self, model: keras.Model, directory: str) -> None:
        seen = {id(each.value) for each in [*model.metrics_variables, *model.trainable_weights]}
        knobs = {}
        for name, variable in held_by_layers(model):
            if variable.shape.rank == 0 and variable.dtype.is_floating and id(variable) not in seen:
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
