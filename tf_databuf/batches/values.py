"""What stands for a column in a batch of NumPy arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.batches.placement import on_own_cpu
from tf_databuf.snapshots.columns import Leaf
from tf_databuf.snapshots.reading.elements import Packer, ragged_parts


class Ragged(NamedTuple):
    """Row `i` is `values[row_splits[i] : row_splits[i + 1]]`.

    Where several dimensions vary, `values` is a `Ragged` itself.
    """

    values: Any
    row_splits: np.ndarray


class Sparse(NamedTuple):
    """An array of `dense_shape` that has `values` at `indices`, and zeros elsewhere."""

    indices: np.ndarray
    values: np.ndarray
    dense_shape: np.ndarray


def numpy_packer(leaf: Leaf, spec: Any) -> Packer:
    """Makes a leaf's value of what the kernels give: flat values and shapes if `spec` is a pair."""
    if isinstance(spec, tuple):
        values = numpy_packer(leaf, spec[0])
        return lambda parts: _ragged(*ragged_parts(np, leaf.spec.shape, values(parts), next(parts)))
    if isinstance(spec, _tf_private.specs.NoneSpec):
        return lambda parts: None
    if isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec):
        return lambda parts: _decoded(spec, next(parts))
    if not isinstance(spec, tf.TensorSpec) or spec.dtype == tf.variant:
        raise TypeError(
            f'Column "{leaf.name}" has the spec {leaf.spec}, which NumPy has no arrays for. Leave '
            "it out of `columns`, or read it with dataset()."
        )
    return _strings if spec.dtype == tf.string else next


def _strings(parts: Iterator[Any]) -> np.ndarray:
    strings, shape = next(parts)
    return np.fromiter(strings, object, len(strings)).reshape(shape)


def _ragged(values: Any, lengths: Sequence[np.ndarray]) -> Any:
    for each in reversed(lengths):
        values = Ragged(values, np.concatenate([[0], each.cumsum()]))
    return values


def _decoded(spec: tf.TypeSpec, serialized: bytes) -> Any:
    """Only TensorFlow's ops know the variants in which it keeps ragged and sparse rows."""
    with on_own_cpu():
        variants = tf.io.parse_tensor(serialized, tf.variant)
        return arrays_of(_tf_private.specs.from_components(spec, [variants]))


def arrays_of(value: Any) -> Any:
    if isinstance(value, tf.Tensor):
        return np.asarray(value.numpy(), value.dtype.as_numpy_dtype)
    kind: Any = Ragged if isinstance(value, tf.RaggedTensor) else Sparse
    return kind(*(arrays_of(getattr(value, field)) for field in kind._fields))
