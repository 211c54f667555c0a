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
from tf_databuf.training.backends.usage import Usage


class JaxStep(ForeignStep):
    """Has a trace for each shape of batch. An array is whole, on any number of devices.

    The steps of an execution wait for its end. If they are all alike, they run as one `scan`, which
    may round in another way. No save falls inside an execution, so a resumed run groups them alike.
    """

    def __init__(self, *arguments: Any) -> None:
        if jax.process_count() > 1:
            raise ValueError(
                f"tdb.fit runs JAX in one process, and this job has {jax.process_count()}. Several "
                "workers need KERAS_BACKEND=tensorflow."
            )
        super().__init__(*arguments)
        self._is_traced = self._model.jit_compile and not self._model.run_eagerly
        self._is_distributed = keras.distribution.distribution() is not None
        self._state: Any = None
        self._waiting: list[Any] = []

    def __call__(self, batch: Any, number: int) -> Logs:
        self._waiting.append(self._take(batch))
        return {}

    def end_execution(self, logs: Logs) -> Logs:
        batches, self._waiting = self._waiting, []
        if len(batches) == self._model.steps_per_execution > 1 and self._can_stack(batches):
            return self._run(jax.tree.map(lambda *each: np.stack(each), *batches), is_stacked=True)
        for batch in batches:
            logs = self._run(batch, is_stacked=False)
        return logs

    def build(self, example: Any) -> tuple[Usage, Logs]:
        self._prepare(example)
        return Usage(), {}

    def train_function(self, take_steps: Callable[[], Logs], *arguments: Any) -> Any:
        self._state, _ = arguments
        try:
            return take_steps(), self._state
        except BaseException:  # Keras has only the arrays that a step has since used up.
            _tf_private.models.give_back_jax_state(self._model, self._state)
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
            _tf_private.models.give_back_jax_state(self._model, arguments[0])
            raise

    def settle(self) -> None:
        _tf_private.models.sync_jax_state(self._model)

    def _convert(self, batch: Any) -> Any:
        batch = jax.tree.map(_as_operand, batch)
        if self._is_traced and not self._is_distributed:  # The call moves arrays much faster.
            return _tf_private.models.with_jax_dtypes(batch)
        return _tf_private.models.on_jax_devices(batch)

    def _can_stack(self, batches: list[Any]) -> bool:
        is_on_host = all(isinstance(each, np.ndarray) for each in jax.tree.leaves(batches[0]))
        return is_on_host and len(set(map(_shapes_of, batches))) == 1

    def _run(self, batch: Any, is_stacked: bool) -> Logs:
        if not self._is_traced:
            logs, self._state = self._model.train_step(self._state, batch)
        elif (key := (_shapes_of(batch), is_stacked)) in self._in_use:
            logs, self._state = self._in_use[key](self._state, batch)
        else:
            name = repr(key)
            self._in_use[key] = self._cached(name, name, lambda: self._jitted(is_stacked))
            with self._tracing(name):  # JAX traces at the first call.
                logs, self._state = self._in_use[key](self._state, batch)
        return logs

    def _jitted(self, is_stacked: bool) -> Function:
        """Of a new function, since JAX would give a method the trace that it had before."""
        model, placed = self._model, {}
        if self._is_distributed:
            placed["out_shardings"] = None, jax.tree.map(lambda each: each.sharding, self._state)

        def step(state: Any, batch: Any) -> Any:
            logs, after = model.train_step(state, batch)
            return logs, tuple(map(list, after))

        def steps(state: Any, batches: Any) -> Any:
            after, logs = jax.lax.scan(lambda *each: step(*each)[::-1], state, batches)
            return jax.tree.map(lambda each: each[-1], logs), after

        return jax.jit(steps if is_stacked else step, donate_argnums=0, **placed)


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


def _shapes_of(batch: Any) -> tuple[Any, ...]:
    return tuple(each.shape for each in jax.tree.leaves(batch))


def _as_operand(leaf: Any) -> Any:
    return (
        _tf_private.models.as_jax_sparse(leaf)
        if isinstance(leaf, tf.SparseTensor)
        else as_array(leaf)
    )


BACKEND = Jax()
