"""Every variable that training changes, on every replica."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training import backends, notices
from tf_databuf.training.backends.backend import Variable

Copies = tuple[Variable, ...]


class Variables(_tf_private.checkpoints.SavedTensors):
    """Those of the model, its optimizers and its metrics, and any other that the step uses.

    `tf.train.Checkpoint(model=model)` would miss dropout's seeds, and would merge what each replica
    keeps for itself, such as its share of a metric.

    Those that exist from the first step on are saved by their numbers, and say which model this
    is. The `others` are saved by name, since they come and go with the validation data.

    Args:
        model: a model whose variables exist.
        traced: the variables that the trace of a training step uses.
    """

    def __init__(self, model: keras.Model, traced: Sequence[tf.Variable]) -> None:
        self._model, self._backend = model, backends.current()
        variable_of = self._backend.variable_of
        self._optimizers = own_optimizers(model)
        self._metrics = list(map(variable_of, model.metrics_variables))
        variables = [
            *self._backend.variables_of(model),
            *(variable_of(each) for optimizer in self._optimizers for each in optimizer.variables),
            *self._metrics,
            *traced,
        ]
        copies = map(self._copies_of, variables)
        self._copies = list({id(local[0]): local for local in copies}.values())
        self.exports_copies = not any(isinstance(each, tf.Variable) for each in variables)
        self._used: dict[str, tf.Variable] = {}
        self._stand_ins: dict[str, int] = {}

    def add(self, step: str, variables: Sequence[tf.Variable]) -> None:
        """Takes those that the step of this name was seen to use among the others."""
        known = {id(local[0]) for local in [*self._copies, *self._others().values()]}
        new = {id(self._copies_of(each)[0]): each for each in variables}
        for number, each in enumerate(each for key, each in new.items() if key not in known):
            self._used[f"variable {number} of {step}"] = each

    def has_any_of(self, step: str) -> bool:
        return any(name.endswith(step) for name in self._used)

    def export(self) -> dict[str, tf.Tensor]:
        """A row per replica, or one row where they agree."""
        return {str(number): _rows(copies) for number, copies in enumerate(self._copies)}

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        for number, copies in enumerate(self._copies):
            _assign(copies, tensors[str(number)])

    def export_others(self) -> dict[str, tf.Tensor]:
        return {name: _rows(copies) for name, copies in self._others().items()}

    def accept_others(self, tensors: dict[str, tf.Tensor]) -> None:
        others = self._others()
        for name, rows in tensors.items():
            first = others[name][0] if name in others else None
            if (
                first is not None
                and tf.as_dtype(first.dtype) == rows.dtype
                and rows.shape[1:].is_compatible_with(first.shape)
            ):
                _assign(others[name], rows)
            else:
                notices.warn(
                    f"the checkpoint holds {name}, which this run lacks or has in another shape, "
                    "so it is not restored. Create it before fit, as it was."
                )

    def rate_numbers(self) -> dict[str, int]:
        """Where each optimizer's learning rate is among the numbered variables."""
        numbers = {id(local[0]): number for number, local in enumerate(self._copies)}
        variable_of = self._backend.variable_of
        rates = {name: rate_variable(each) for name, each in optimizers_of(self._model).items()}
        return {
            name: numbers[key]
            for name, rate in rates.items()
            if rate is not None and (key := id(self._copies_of(variable_of(rate))[0])) in numbers
        } | self._stand_ins

    def number_rates_as(self, saved: dict[str, int]) -> None:
        """Keeps a checkpoint's numbers where a rate has become a schedule, or the reverse."""
        own = self.rate_numbers()
        for name in sorted(own.keys() - saved.keys(), key=own.__getitem__, reverse=True):
            del self._copies[own[name]]
        for name in sorted(saved.keys() - own.keys(), key=saved.__getitem__):
            self._copies.insert(saved[name], (tf.Variable(0.0, dtype=keras.config.floatx()),))
            self._stand_ins[name] = saved[name]

    def metric_totals(self) -> list[tf.Tensor]:
        """The metrics' variables, summed over all workers, which must all call this."""
        return [tf.convert_to_tensor(read(variable)) for variable in self._metrics]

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
            "layer": [_describe(layer) for layer in _tf_private.models.layers_in(self._model)],
            "optimizer": [type(optimizer).__name__ for optimizer in self._optimizers],
            "variable": [kind_of(local[0]) for local in self._copies],
        }

    def _copies_of(self, variable: Variable) -> Copies:
        return self._backend.strategy_of(self._model).experimental_local_results(variable)

    def _others(self) -> dict[str, Copies]:
        seen = {id(local[0]) for local in self._copies}
        others = {}
        for name, variable in [*held_by_layers(self._model), *self._used.items()]:
            copies = self._copies_of(variable)
            if id(copies[0]) not in seen:
                seen.add(id(copies[0]))
                others[name] = copies
        return others


def own_optimizers(layer: keras.Layer) -> list[keras.optimizers.Optimizer]:
    """Those that are its attributes, in the order of their names."""
    attributes = sorted(vars(layer).items())
    return [value for _, value in attributes if isinstance(value, keras.optimizers.Optimizer)]


def optimizers_of(model: keras.Model) -> dict[str, keras.optimizers.Optimizer]:
    """Those that apply gradients, and so have a rate of their own, by their paths."""

    def unwrap(path: str, optimizer: Any) -> Iterator[tuple[str, keras.optimizers.Optimizer]]:
        if hasattr(optimizer, "inner_optimizer"):
            yield from unwrap(path, optimizer.inner_optimizer)
        elif hasattr(optimizer, "optimizers"):
            for number, each in enumerate(optimizer.optimizers):
                yield from unwrap(f"{path}.optimizers[{number}]", each)
        else:
            yield path, optimizer

    return {
        path: optimizer
        for name, value in sorted(vars(model).items())
        if isinstance(value, keras.optimizers.Optimizer)
        for path, optimizer in unwrap(f"model.{name}", value)
    }


def rate_variable(optimizer: keras.optimizers.Optimizer) -> keras.Variable | None:
    """None where the optimizer has a schedule."""
    rate = optimizer.learning_rate
    return rate if isinstance(rate, keras.Variable) else None


def variables_in(holder: Any) -> list[Variable] | None:
    """Those of a variable, a generator, a layer, a module and the like. Otherwise None."""
    if isinstance(holder, keras.random.SeedGenerator | tf.random.Generator):
        found = [holder.state]
    elif isinstance(holder, keras.Variable | tf.Variable):
        found = [holder]
    elif isinstance(holder, keras.Layer | keras.Metric | keras.Optimizer | tf.Module):
        found = holder.variables
    else:
        return None
    variable_of = backends.current().variable_of
    return [variable_of(each) if isinstance(each, keras.Variable) else each for each in found]


def held_by_layers(model: keras.Model) -> Iterator[tuple[str, Variable]]:
    """Keras's lists miss some, such as a stateful RNN's, and an eager step may use them late."""
    for path, layer in _tf_private.models.layers_by_path(model).items():
        # Public names first, since Keras keeps most variables in private lists too.
        for name, value in sorted(
            vars(layer).items(), key=lambda item: (item[0][0] == "_", item[0])
        ):
            items = value.values() if isinstance(value, dict) else value
            items = items if isinstance(value, dict | list | tuple) else [value]
            if set(map(type, items)) <= {str, bytes, int, float}:  # A vocabulary may be long.
                continue
            holders = (
                each for each in items if not isinstance(each, keras.Layer | keras.Optimizer)
            )
            variables = [each for holder in holders for each in variables_in(holder) or ()]
            for number, variable in enumerate(variables):
                yield f"{path}.{name}[{number}]".removesuffix("[0]"), variable


def kind_of(variable: Variable) -> str:
    """Its dtype and shape, as a checkpoint's description has them."""
    return f"{tf.as_dtype(variable.dtype).name}{list(variable.shape)}"


def read(variable: Variable) -> tf.Tensor:
    if isinstance(variable, tf.Variable):
        return variable.read_value()
    return tf.constant(variable.numpy())


def assign(variable: Variable, tensor: tf.Tensor) -> None:
    variable.assign(tensor if isinstance(variable, tf.Variable) else tensor.numpy())


def _rows(copies: Copies) -> tf.Tensor:
    first, *others = map(read, copies)
    agree = all(tf.reduce_all(first == other) for other in others)
    return tf.expand_dims(first, 0) if agree else tf.stack([first, *others])


def _assign(copies: Copies, tensor: tf.Tensor) -> None:
    rows = tf.unstack(tensor)
    for replica, copy in enumerate(copies):
        assign(copy, rows[replica if len(rows) == len(copies) else 0])


def _describe(layer: keras.Layer) -> str:
    activation = getattr(getattr(layer, "activation", None), "__name__", None)
    return f"{type(layer).__name__}({activation})" if activation else type(layer).__name__
