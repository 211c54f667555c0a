"""Batches of no rows for sparse and ragged columns, which tf.data cannot make from no variants."""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private


def empty_variants(batch_spec: Any) -> list[bytes]:
    """The attribute of that name of a source's op."""
    return [
        part for spec in _tf_private.specs.data_nest.flatten(batch_spec) for part in _parts(spec)
    ]


def _parts(spec: tf.TypeSpec) -> Iterator[bytes]:
    """An item for each variant tensor that stands for `spec` inside tf.data."""
    encoder = getattr(spec, "__batch_encoder__", None)
    if isinstance(spec, tf.SparseTensorSpec | tf.RaggedTensorSpec):
        yield _serialized(spec)
    elif isinstance(encoder, tf.experimental.ExtensionTypeBatchEncoder):
        for field in tf.nest.flatten(encoder.encoding_specs(spec)):
            yield from _parts(field)
    else:
        yield from (
            b"" for part in _tf_private.specs.component_specs(spec) if part.dtype == tf.variant
        )


@functools.lru_cache(maxsize=1024)
def _serialized(spec: tf.SparseTensorSpec | tf.RaggedTensorSpec) -> bytes:
    shape = [0, *(size or 0 for size in spec.shape[1:])] if spec.shape.rank else [0]
    with _tf_private.eager.eagerly(), tf.device("CPU"):
        if isinstance(spec, tf.SparseTensorSpec):
            indices = tf.zeros([0, len(shape)], tf.int64)
            sparse = tf.SparseTensor(indices, tf.zeros([0], spec.dtype), shape)
            variant = tf.io.serialize_sparse(sparse, out_type=tf.variant)
        else:
            variant = tf.raw_ops.RaggedTensorToVariant(
                rt_nested_splits=[tf.zeros([1], spec.row_splits_dtype)] * spec.ragged_rank,
                rt_dense_values=tf.zeros([0, *shape[spec.ragged_rank + 1 :]], spec.dtype),
                batched_input=False,
            )
        return tf.io.serialize_tensor(variant).numpy()
