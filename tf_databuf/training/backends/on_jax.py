"""Training on JAX, where Keras takes the values out of the variables for an epoch."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training.backends.backend import Backend
from tf_databuf.training.backends.foreign_step import ForeignStep, as_array
from tf_databuf.training.backends.step import Function, Logs
from tf_databuf.training.usage import Usage


class JaxStep(ForeignStep):
    """Has a trace for each shape of batch. An array is whole, on any number of devices."""

    def __init__(self, *arguments: Any) -> None:
        if jax.process_count() > 1:
            raise ValueError(
                f"tdb.fit runs JAX in one process, and this job has {jax.process_count()}. Several "
                "workers need KERAS_BACKEND=tensorflow."
            )
        super().__init__(*arguments)
        self._is_traced = self._model.jit_compile and not self._model.run_eagerly
        self._state: Any = None

    def __call__(self, batch: Any, number: int) -> Logs:
        batch = self._take(batch)
        if not self._is_traced:
            logs, self._state = self._model.train_step(self._state, batch)
        elif (shapes := tuple(each.shape for each in jax.tree.leaves(batch))) in self._in_use:
            logs, self._state = self._in_use[shapes](self._state, batch)
        else:
            name = repr(shapes)
            self._in_use[shapes] = self._cached(name, name, self._jitted)
            with self._tracing(name):  # JAX traces at the first call.
                logs, self._state = self._in_use[shapes](self._state, batch)
        return logs

    def build(self, example: Any) -> tuple[Usage, Logs]:
        leaves = tf.nest.flatten(example)
        if any(isinstance(each, tf.TypeSpec) for each in leaves):
            example = tf.nest.pack_sequence_as(
                example, [*map(_zeros, leaves, self.shapes["first"])]
            )
        self._prepare(example)
        return Usage(), {}

    def train_function(self, take_steps: Callable[[], Logs], *arguments: Any) -> Any:
        self._state, _ = arguments
        try:
            return take_steps(), self._state
        except BaseException:  # Keras has only the arrays that a step has since used up.
            _tf_private.give_back_jax_state(self._model, self._state)
            raise
        finally:
            self._state = None

    def test_function(
        self, function: Function, watched: Callable[[Function], Function], *arguments: Any
    ) -> Any:
        may_trace = self._is_traced and self._is_validating and not self._has_validated
        try:
            with self._tracing("test") if may_trace else contextlib.nullcontext():
                return function(*arguments)
        except BaseException:
            _tf_private.give_back_jax_state(self._model, arguments[0])
            raise

    def settle(self) -> None:
        _tf_private.sync_jax_state(self._model)

    def _convert(self, batch: Any) -> Any:
        return _tf_private.on_jax_devices(jax.tree.map(_as_operand, batch))

    def _jitted(self) -> Function:
        """Of a new function, since JAX would give a method the trace that it had before."""
        model, placed = self._model, {}
        if keras.distribution.distribution() is not None:
            shardings = jax.tree.map(lambda each: each.sharding, self._state)
            placed["out_shardings"] = None, shardings

        def train_step(state: Any, batch: Any) -> Any:
            logs, after = model.train_step(state, batch)
            return logs, tuple(map(list, after))

        return jax.jit(train_step, donate_argnums=0, **placed)


class Jax(Backend):
    step = JaxStep

    def freeze(self, value: Any) -> Any:
        if not isinstance(value, jax.Array) or value.is_deleted():
            return None
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return str(jax.random.key_impl(value)), np.array(jax.random.key_data(value))
        return np.array(value)

    def thaw(self, frozen: Any, current: Any = None) -> Any:
        if isinstance(frozen, tuple):
            return jax.random.wrap_key_data(frozen[1], impl=frozen[0])
        return jax.numpy.array(frozen)


def _as_operand(leaf: Any) -> Any:
    return _tf_private.as_jax_sparse(leaf) if isinstance(leaf, tf.SparseTensor) else as_array(leaf)


def _zeros(spec: Any, shape: Any) -> np.ndarray | None:
    return None if shape is None else np.zeros(shape, spec.dtype.as_numpy_dtype)


BACKEND = Jax()
