"""What `Snapshot.gather` and `[]` take as rows."""

from typing import Any

import numpy as np
import tensorflow as tf

_FLAGS = {bool, np.bool_}


def as_tensor(indices: Any) -> tf.Tensor:
    """A bool tensor for a mask, and an int64 tensor for the numbers of rows."""
    if not tf.is_tensor(indices) and hasattr(indices, "__array__"):
        indices = _from_array(np.asarray(indices))
    if isinstance(indices, list | tuple) and (kinds := set(map(type, indices))) & _FLAGS:
        if kinds - _FLAGS:
            raise TypeError("indices must be integers or a mask, but mix booleans with others.")
        return tf.constant(np.array(indices))
    indices = tf.convert_to_tensor(indices, dtype_hint=tf.int64)
    if indices.dtype in (tf.int64, tf.bool):
        return indices
    if not indices.dtype.is_integer:
        raise TypeError(f"indices must be integers or a mask, not {indices.dtype.name}.")
    return tf.cast(indices, tf.int64)


def is_mask(index: Any) -> bool:
    """Whether `index` has booleans along at least one dimension."""
    if tf.is_tensor(index):
        return index.dtype == tf.bool and index.shape.rank != 0
    if isinstance(index, list):
        return bool(index) and type(index[0]) in _FLAGS
    return hasattr(index, "__array__") and np.ndim(index) > 0 and np.asarray(index).dtype == bool


def check_mask(shape: tf.TensorShape, num_rows: int) -> None:
    if not shape.is_compatible_with([num_rows]):
        raise ValueError(
            f"A mask needs one value for each of the {num_rows} rows, but has the shape {shape}."
        )


def rows_in(mask: tf.Tensor, num_rows: int) -> tf.Tensor:
    """The numbers of the rows for which `mask` is true."""
    check_mask(mask.shape, num_rows)
    return tf.where(tf.ensure_shape(mask, [num_rows]))[:, 0]


def _from_array(array: np.ndarray) -> Any:
    """TensorFlow would cast any array to int64, and so cut fractions off and wrap around."""
    if array.dtype == bool:
        return tf.constant(array)
    if array.dtype.kind == "i":
        return array
    if array.dtype.kind not in "uf":
        return array.tolist()
    with np.errstate(invalid="ignore"):
        numbers = array.astype(np.int64)
    if array.dtype.kind == "f" and (inexact := array[numbers != array]).size:
        raise TypeError(f"indices must be integers or a mask, but hold {inexact[0]}.")
    if array.dtype.kind == "u" and (wrapped := array[numbers < 0]).size:
        raise ValueError(f"indices hold {wrapped[0]}, which is beyond any snapshot's rows.")
    return numbers
