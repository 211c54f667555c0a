"""Checks of the arguments that several of this package's functions take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

INT32_MAX = 2**31 - 1


def scalar(name: str, value: Any) -> tf.Tensor:
    """A tensor that is a scalar as far as is known now. The kernel checks the rest."""
    tensor = tf.convert_to_tensor(value, name=name)
    if tensor.shape.rank not in (None, 0):
        raise ValueError(f"{name} must be a scalar, but has shape {tensor.shape}.")
    return tensor


def integer_scalar(name: str, value: Any) -> tf.Tensor:
    """An int64 scalar, from a number or a tensor of any integer dtype."""
    tensor = scalar(name, value)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name} must be an integer, but has dtype {tensor.dtype.name}.")
    return tf.cast(tensor, tf.int64)


def check_holds(name: str, values: Any, dtype: tf.DType) -> None:
    """Refuses the arrays and lists that TensorFlow would truncate or wrap to integers or bools."""
    if not (dtype.is_integer or dtype.is_bool) or any(map(tf.is_tensor, tf.nest.flatten(values))):
        return
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):
        changed = given[given.astype(dtype.as_numpy_dtype) != given]
    if changed.size:
        raise ValueError(f"{name} has dtype {dtype.name}, which cannot hold {changed[0]}.")


def check_names(name: str, values: Any) -> None:
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise TypeError(f"{name} must be a dict with strings as keys, but is {values!r}.")


def named_tensors(name: str, values: Any) -> dict[str, tf.Tensor]:
    """The values of a dict as tensors, in the order of their names."""
    check_names(name, values)
    tensors = {}
    for key in sorted(values):
        try:
            tensors[key] = tf.convert_to_tensor(values[key])
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise TypeError(
                f'{name}["{key}"] must be one dense tensor. Give each tensor a name of its own.'
            ) from error
    return tensors


def check_time_axes(sequences: Mapping[str, Any]) -> None:
    if not sequences:
        raise ValueError("input_sequences must have at least one sequence.")
    for name, tensor in sequences.items():
        if tensor.shape.rank == 0:
            raise ValueError(f'The sequence "{name}" is a scalar, but needs a time axis.')


def static_rows(count: Any, allow_small_batch: bool) -> tf.TensorShape:
    """What a graph knows of a batch's first axis. Reading a constant would forbid feeding it."""
    unknown = allow_small_batch or tf.is_tensor(count) or count < 0
    return tf.TensorShape([None if unknown else int(count)])


def check_sequences(caller: str, dataset: Any) -> None:
    """Checks for dense components of known rank, at least one of which has a time axis."""
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"{caller} takes a tf.data.Dataset, but got {type(dataset).__name__}.")
    specs = tf.nest.flatten(dataset.element_spec)
    for spec in specs:
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(f"{caller} takes dense tensors only, but the dataset has {spec}.")
        if spec.shape.rank is None:
            raise ValueError(
                f"{caller} has to know each component's rank, but the dataset has {spec}. "
                "Declare it with tf.ensure_shape; the dimensions may be None."
            )
    if all(spec.shape.rank == 0 for spec in specs):
        raise ValueError(
            f"{caller} takes one whole sequence per element, with time first, "
            f"but the dataset has only scalars: {dataset.element_spec}."
        )
