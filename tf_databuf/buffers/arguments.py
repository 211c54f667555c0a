"""Turns arguments into what the ops take. Their values are checked by the kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import integer

_MAX_PACKED_BYTES = 256 << 10
_MAX_COPIED_BYTES = 4 << 10  # Copying so few takes less than asking whether that is needed.

# Those that DLPack carries between all supported versions of NumPy and TensorFlow.
_LENDABLE_DTYPES = frozenset(map(np.dtype, ["uint8", "int32", "int64", "float32", "float64"]))


def count(value: Any, name: str, least: int = 0) -> int | tf.Tensor:
    """An integer or an integer tensor, as an int64 input."""
    if type(value) is int and least <= value < 2**63:
        return value
    if tf.is_tensor(value) and value.dtype.is_integer:
        return tf.cast(value, tf.int64)
    return integer(name, value, least)


def indices(values: Any, name: str) -> Any:
    """Integers of any shape, as an int32 or int64 input."""
    values, dtype = _with_dtype(values, name)  # A hint would turn [True] or 1.5 into 1.
    if dtype is tf.int64 or dtype is tf.int32:
        return lent(values)
    if not dtype.is_integer and 0 not in tuple(values.shape or ()):
        remedy = " For a mask, give tf.where(mask)[:, 0]." if dtype.is_bool else ""
        raise TypeError(f"{name} must be integers, but have dtype {dtype.name}.{remedy}")
    return tf.cast(values, tf.int64)


def priorities(values: Any) -> Any:
    """Real numbers of any shape, as a float32 or float64 input."""
    values, dtype = _with_dtype(values, "priorities", tf.float64)
    if dtype is tf.float32 or dtype is tf.float64:
        return lent(values)
    if not (dtype.is_floating or dtype.is_integer):
        raise TypeError(f"priorities must be real numbers, but have dtype {dtype.name}.")
    return tf.cast(values, tf.float64)


def flags(values: Any, name: str) -> Any:
    """Bools of any shape, as an input."""
    values, dtype = _with_dtype(values, name, tf.bool)
    if dtype is not tf.bool:
        raise TypeError(f"{name} has dtype {dtype.name}, but must be bool.")
    return lent(values)


def real(value: Any, name: str) -> Any:
    """A number or a tensor, as a float64 input that takes no gradient."""
    if isinstance(value, int | float | np.number):
        return _scalar(value) if tf.executing_eagerly() else np.array(value, np.float64)
    if value is None or isinstance(value, str | complex):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return tf.stop_gradient(tf.cast(value, tf.float64))


@functools.lru_cache(maxsize=8)
def _scalar(value: float) -> tf.Tensor:
    """TensorFlow would keep a tensor for each Python float for ever, and a schedule makes many."""
    return _given(np.array(value, np.float64))


def constants(outputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    """An op's outputs, through which no gradient flows."""
    # Unlike `tf.no_gradient`, this travels with a SavedModel.
    return outputs if tf.executing_eagerly() else list(map(tf.stop_gradient, outputs))


def packed(arrays: list[np.ndarray]) -> list[Any]:
    """A batch's columns as inputs. Small ones go as one vector of bytes, which costs less."""
    if len(arrays) > 1 and sum([array.nbytes for array in arrays]) <= _MAX_PACKED_BYTES:
        try:
            return [_given(np.frombuffer(bytearray().join(arrays), np.uint8))]  # type: ignore[arg-type]
        except TypeError:  # One is strided, or has a dtype that Python's buffers lack.
            pass
    return [lent(array) for array in arrays]


def column(values: Any, dtype: tf.DType) -> tf.Tensor:
    """Arrays keep their dtype. Python values take `dtype`, if it holds them."""
    if dtype.is_quantized and isinstance(values, np.ndarray):
        # `Tensor.numpy` gives these as plain integers.
        plain = values.dtype == np.dtype(dtype.as_numpy_dtype)[0]
        return tf.bitcast(values, dtype) if plain else tf.convert_to_tensor(values)
    if hasattr(values, "dtype"):
        return tf.convert_to_tensor(values)
    if isinstance(values, list | tuple) and values and _are_arrays_of(values, dtype):
        return tf.convert_to_tensor(np.stack(values))  # TensorFlow would go value by value.
    if dtype.is_integer:
        for value in tf.nest.flatten(values):
            _check_fits(value, dtype)
    return tf.convert_to_tensor(values, dtype)


def lent(values: Any) -> Any:
    """Where it can, a tensor over an array's own memory: converting costs as much as an op.

    Stock ops abort on memory that is aligned as NumPy's is, so only the buffers' ops may get it.
    """
    if type(values) is not np.ndarray or not tf.executing_eagerly():
        return values
    if values.nbytes <= _MAX_COPIED_BYTES or not tf.config.experimental.get_synchronous_execution():
        # An asynchronous op outlasts the call, and TensorFlow too lends an aligned array.
        values = values.copy()
    return _given(values) if values.dtype in _LENDABLE_DTYPES and values.flags.carray else values


def _given(array: np.ndarray) -> Any:
    """As `lent`, for an array that can be lent and that nobody changes while the op lasts."""
    if array.size and tf.executing_eagerly():
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return array


def _with_dtype(values: Any, name: str, hint: tf.DType | None = None) -> tuple[Any, tf.DType]:
    """An array or a tensor, and its dtype."""
    if not isinstance(values, tf.Tensor | np.ndarray):
        try:
            if hint is None and tf.executing_eagerly():
                values = np.asarray(values)  # It also takes integers of mixed widths.
            if not isinstance(values, np.ndarray) or values.dtype == object:
                values = tf.convert_to_tensor(values, dtype_hint=hint)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be a tensor, an array or a list: {error}") from None
    return values, tf.as_dtype(values.dtype)


def _are_arrays_of(rows: Sequence[Any], dtype: tf.DType) -> bool:
    return all(isinstance(row, np.ndarray) and row.dtype == dtype.as_numpy_dtype for row in rows)


def _check_fits(value: Any, dtype: tf.DType) -> None:
    """Refuses those parts of a list that TensorFlow would wrap or truncate to an integer dtype."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "iu" and value.size:
            _check_fits(value.min(), dtype)
            _check_fits(value.max(), dtype)
    elif isinstance(value, int | np.integer):
        if not dtype.min <= int(value) <= dtype.max:
            raise ValueError(f"{value} is out of range.")
    elif tf.is_tensor(value) and value.dtype != dtype:
        raise TypeError(f"it holds a tensor of {value.dtype.name}.")
