"""Sparse tensors as dense strings, which a barrier can hold, cut into segments and checkpoint."""

import tensorflow as tf


def pack(value: tf.SparseTensor) -> tf.Tensor:
    """Three strings."""
    return tf.io.serialize_sparse(value)


def pack_steps(value: tf.SparseTensor, steps: tf.Tensor) -> tf.Tensor:
    """Three strings for each of `steps` steps, or for more if `value` has more."""
    # The op wants ordered indices, and steps that have an axis: they get one of size 1.
    shape = tf.concat([[tf.maximum(steps, value.dense_shape[0])], value.dense_shape[1:], [1]], 0)
    widened = tf.SparseTensor(tf.pad(value.indices, [[0, 0], [0, 1]]), value.values, shape)
    return tf.io.serialize_many_sparse(tf.sparse.reorder(widened))


def unpack(batch: tf.Tensor, like: tf.SparseTensor) -> tf.SparseTensor:
    """From a batch of `pack(like)`. Each axis is as long as the longest in the batch."""
    indices, values, shape = tf.raw_ops.DeserializeSparse(serialized_sparse=batch, dtype=like.dtype)
    return _assembled(indices, values, shape, batch.shape[:1].concatenate(like.shape))


def unpack_steps(batch: tf.Tensor, like: tf.SparseTensor) -> tf.SparseTensor:
    """From a batch of segments of `pack_steps(like)`."""
    indices, values, shape = tf.raw_ops.DeserializeSparse(serialized_sparse=batch, dtype=like.dtype)
    known = batch.shape[:2].concatenate(like.shape[1:])
    return _assembled(indices[:, :-1], values, shape[:-1], known)


def _assembled(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, known: tf.TensorShape
) -> tf.SparseTensor:
    indices.set_shape([None, known.rank])
    shape.set_shape([known.rank])
    result = tf.SparseTensor(indices, values, shape)
    result.set_shape(known)
    return result
