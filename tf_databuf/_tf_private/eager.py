"""The eager runtime: its ops, tensors, seeds and errors."""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

# Runs ops at once, also where eager execution is switched off.
eagerly = context.eager_mode


def array_over(tensor: tf.Tensor) -> Any:
    """A CPU tensor's own memory, which `numpy()` would copy."""
    return tensor._numpy()


def finish_pending_ops() -> None:
    """Where eager ops run asynchronously, waits for this thread's and raises their errors.

    `async_wait` would also use the executors of other threads, which each draw from a tf.data
    iterator makes and frees.
    """
    executor = context.context().executor
    try:
        executor.wait()
    finally:
        executor.clear_error()


@contextlib.contextmanager
def watching_ops(note: Callable[[str, Any], None]) -> Iterator[None]:
    """Calls `note(name, inputs)` after each op or function that this thread runs eagerly."""
    from tensorflow.python.framework import op_callbacks

    def callback(op: str | bytes, inputs: Any, *_: Any, graph: Any = None, **__: Any) -> None:
        if graph is None:
            note(tf.compat.as_str(op), inputs)

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def handles_of(variable: tf.Variable) -> list[tf.Tensor]:
    """One for each copy of a distributed variable. It reads nothing, and so cannot fail."""
    copies = vars(variable).get("_values", [variable])
    return [vars(copy)["_handle"] for copy in copies if "_handle" in vars(copy)]


def seed_of_generator(variable: tf.Variable) -> tuple[int, ...] | None:
    """None unless it is the state of a Keras `SeedGenerator` or of a `tf.random.Generator`."""
    name = variable.name.rpartition("/")[2]
    if variable.dtype != tf.int64 or not name.startswith(("seed_generator_state", "StateVar")):
        return None
    state = tuple(variable.numpy().tolist())
    # Keras counts its calls after the seed. The parts of a `split` differ only in the last number.
    return state if name.startswith("StateVar") else state[:1]


def demands_seeds() -> bool:
    """Whether `enable_op_determinism` is on, under which a random op without a seed is an error."""
    from tensorflow.python.framework import config

    return config.is_op_determinism_enabled()


@contextlib.contextmanager
def eager_seed(seed: int) -> Iterator[None]:
    """`tf.random.set_seed` for a while, without the cost of dropping every kernel."""
    runtime = context.context()
    before = runtime._seed, getattr(runtime, "_rng", None)
    runtime._seed, runtime._rng = seed, random.Random(seed)
    try:
        yield
    finally:
        runtime._seed, runtime._rng = before


def drop_kernels() -> None:
    """Has the next eager random op with given seeds start their stream again."""
    context.context().clear_kernel_cache()


def keep_ctrl_c_from_being_garbled() -> None:
    """Has an op that fails while Ctrl-C is pending raise KeyboardInterrupt.

    Before Python 3.12, the signal is handled in the constructor of the op's error, and TensorFlow
    raises RuntimeError in place of both. So that constructor is put off until the error is read.
    """
    if sys.version_info < (3, 12):
        with contextlib.suppress(AttributeError, ImportError):
            _register_lazy_op_error()


@functools.cache
def _register_lazy_op_error() -> None:
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import core

    class LazyError(core._NotOkStatusException):
        __init__ = Exception.__init__

        def __getattr__(self, name: str) -> Any:
            if not vars(self):
                super().__init__(*self.args)
            return object.__getattribute__(self, name)

    pywrap_tfe.TFE_Py_RegisterExceptionClass(LazyError)


def hides_interrupt(error: BaseException) -> bool:
    """An op that fails while a Ctrl-C is pending raises a RuntimeError, with nothing but a text."""
    return type(error) is RuntimeError and "REPLACED BY KeyboardInterrupt" in str(error)
