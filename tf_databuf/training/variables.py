"""Every variable that training changes, on every replica."""

from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private


class Variables(_tf_private.SavedTensors):
    """Those of the model, its optimizers and its metrics, and any other that the step uses.

    `tf.train.Checkpoint(model=model)` would miss dropout's seeds, and would merge what each replica
    keeps for itself, such as its share of a metric.

    Args:
        model: a model whose variables exist.
        step: the concrete function of a training step, if there is one.
    """

    def __init__(self, model: keras.Model, step: Any) -> None:
        self._model = model
        self._optimizers = [
            value
            for _, value in sorted(vars(model).items())
            if isinstance(value, keras.optimizers.Optimizer)
        ]
        self._metrics = [variable.value for variable in model.metrics_variables]
        variables = [
            *(variable.value for variable in model.variables),
            *(variable.value for optimizer in self._optimizers for variable in optimizer.variables),
            *self._metrics,
            *(self._used_by(step) if step is not None else ()),
        ]
        copies = map(self._copies_of, variables)
        self._copies = list({id(local[0]): local for local in copies}.values())

    def export(self) -> dict[str, tf.Tensor]:
        """A row per replica, or one row where they agree."""
        tensors = {}
        for number, copies in enumerate(self._copies):
            first, *others = (copy.read_value() for copy in copies)
            agree = all(tf.reduce_all(first == other) for other in others)
            tensors[str(number)] = tf.expand_dims(first, 0) if agree else tf.stack([first, *others])
        return tensors

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        for number, copies in enumerate(self._copies):
            rows = tf.unstack(tensors[str(number)])
            for replica, copy in enumerate(copies):
                copy.assign(rows[replica if len(rows) == len(copies) else 0])

    def metric_totals(self) -> list[tf.Tensor]:
        """The metrics' variables, summed over all workers, which must all call this."""
        return [tf.convert_to_tensor(variable.read_value()) for variable in self._metrics]

    def set_metric_totals(self, totals: list[tf.Tensor], is_first_worker: bool) -> None:
        """For a run whose replicas have changed: the first one gets all that was counted."""
        for variable, total in zip(self._metrics, totals, strict=True):
            is_shared_out = variable.synchronization == tf.VariableSynchronization.ON_READ
            for replica, copy in enumerate(self._copies_of(variable)):
                keeps = not is_shared_out or (is_first_worker and replica == 0)
                copy.assign(total if keeps else tf.zeros_like(total))

    def description(self) -> dict[str, list[str]]:
        """What tells this model from another, for JSON. Names don't: Keras numbers them."""
        return {
            "layer": [_describe(layer) for layer in _tf_private.layers_in(self._model)],
            "optimizer": [type(optimizer).__name__ for optimizer in self._optimizers],
            "variable": [f"{local[0].dtype.name}{list(local[0].shape)}" for local in self._copies],
        }

    def _copies_of(self, variable: tf.Variable) -> tuple[tf.Variable, ...]:
        return self._model.distribute_strategy.experimental_local_results(variable)

    def _used_by(self, step: Any) -> list[tf.Variable]:
        """In the order of first use; that of `step.variables` differs between processes."""
        owners = {id(copy.handle): v for v in step.variables for copy in self._copies_of(v)}
        return [owners[id(tensor)] for tensor in step.captured_inputs if id(tensor) in owners]


def _describe(layer: keras.Layer) -> str:
    activation = getattr(getattr(layer, "activation", None), "__name__", None)
    return f"{type(layer).__name__}({activation})" if activation else type(layer).__name__
