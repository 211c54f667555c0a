"""Turns arguments into what the ops take. Their values are checked by the kernels.

NumPy arrays and Python integers pass as they are: an eager op converts them several times faster
than `tf.convert_to_tensor` does.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import integer


def count(value: Any, name: str, least: int = 0) -> int | tf.Tensor:
    """An integer or an integer tensor, as an int64 input."""
    if type(value) is not int and tf.is_tensor(value) and value.dtype.is_integer:
        return tf.cast(value, tf.int64)
    return integer(name, value, least)


def indices(values: Any, name: str) -> Any:
    """Integers of any shape, as an int32 or int64 input."""
    if not isinstance(values, tf.Tensor | np.ndarray):
        values = tf.convert_to_tensor(values, dtype_hint=tf.int64)
    dtype = tf.as_dtype(values.dtype)
    if dtype is tf.int64 or dtype is tf.int32:
        return values
    if not dtype.is_integer:
        raise TypeError(f"{name} must be integers, but have dtype {dtype.name}.")
    return tf.cast(values, tf.int64)


def priorities(values: Any) -> Any:
    """Real numbers of any shape, as a float32 or float64 input."""
    if not isinstance(values, tf.Tensor | np.ndarray):
        values = tf.convert_to_tensor(values, dtype_hint=tf.float64)
    dtype = tf.as_dtype(values.dtype)
    if dtype is tf.float32 or dtype is tf.float64:
        return values
    if not (dtype.is_floating or dtype.is_integer):
        raise TypeError(f"priorities must be real numbers, but have dtype {dtype.name}.")
    return tf.cast(values, tf.float64)


def real(value: Any) -> Any:
    """A number or a tensor, as a float64 input that takes no gradient."""
    if isinstance(value, int | float | np.number):
        # TensorFlow caches a tensor for each Python float for ever, and a schedule makes many.
        return np.array(value, np.float64)
    return tf.stop_gradient(tf.cast(value, tf.float64))
