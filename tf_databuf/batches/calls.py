"""The functions of kernels/numpy/batch_calls.cc."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _native


class Calls(NamedTuple):
    open: Callable[..., Any]
    restore: Callable[..., Any]
    state: Callable[..., Any]
    peek: Callable[..., Any]
    wait: Callable[..., Any]  # The only one to release the GIL.
    array_api: Any  # The table of functions that NumPy offers to compiled code.


class Status(NamedTuple):
    code: int
    message: bytes
    keeps_position: bool

    @property
    def text(self) -> str:
        return self.message.decode(errors="replace")

    def error(self) -> Exception:
        if self.code == tf.errors.OUT_OF_RANGE:
            return StopIteration()
        return tf.compat.v1.errors.exception_type_from_error_code(self.code)(None, None, self.text)


@functools.cache
def load() -> Calls:
    library = ctypes.CDLL(str(_native.build()))
    address, count, value = ctypes.c_void_p, ctypes.c_int64, ctypes.py_object

    def with_gil(name: str, *arguments: Any) -> Callable[..., Any]:
        return ctypes.PYFUNCTYPE(value, *arguments)((name, library))

    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return Calls(
        with_gil("tf_databuf_open_batches", address),
        with_gil("tf_databuf_restore_batches", address, ctypes.c_char_p),
        with_gil("tf_databuf_state_of_batches", address, count),
        with_gil("tf_databuf_peek_at_batch", address, count, value, value),
        ctypes.CFUNCTYPE(None, address, count)(("tf_databuf_wait_for_batch", library)),
        importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API,
    )
