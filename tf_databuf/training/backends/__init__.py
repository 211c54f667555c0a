"""All that differs between Keras's backends: how a step runs, and what holds the state.

Each backend is a module with a `Backend` and its `TrainStep`. Only the one in use is imported.
"""

import functools
import importlib
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import keras

from tf_databuf.training.backends.backend import Backend

NAMES = ("tensorflow", "jax", "torch")

_P = ParamSpec("_P")
_T = TypeVar("_T")


def current() -> Backend:
    """That of Keras. One that cannot train still has variables and tensors."""
    return _named(keras.backend.backend())


def placed(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Has `function` run under the backend's `placement`."""

    @functools.wraps(function)
    def call(*positional: _P.args, **named: _P.kwargs) -> _T:
        with current().placement():
            return function(*positional, **named)

    return call


@functools.cache
def _named(name: str) -> Backend:
    return importlib.import_module(f"{__name__}.on_{name}").BACKEND if name in NAMES else Backend()
