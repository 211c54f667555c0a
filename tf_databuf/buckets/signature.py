"""The tf.data element spec of the batches that come from some bucket shards."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.buckets.batch import TARGET_LABEL, Batch
from tf_databuf.buckets.shard_format import Header


def batch_spec(headers: Sequence[Header]) -> Batch:
    lengths, number = tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int64)
    labels = [header.specs.get("label", header.specs["target"]) for header in headers]
    return Batch(
        source=_common_spec([header.specs["source"] for header in headers]),
        target=_common_spec([header.specs["target"] for header in headers]),
        source_length=lengths,
        target_length=lengths,
        labels={TARGET_LABEL: _common_spec(labels)},
        weights=tf.TensorSpec([None], tf.float32),
        samples=number,
        tokens=number,
        bucket_key=(number, number),
    )


def keras_spec(headers: Sequence[Header]) -> tuple[Any, ...]:
    spec = batch_spec(headers)
    weights = tf.TensorSpec([None, None], tf.float32)
    return (spec.source, spec.target), spec.labels[TARGET_LABEL], weights


def _common_spec(shards: Sequence[Sequence[tf.TensorSpec]]) -> tf.TensorSpec:
    specs = [spec for buckets in shards for spec in buckets if spec.shape[0] > 0]
    if not specs:
        return tf.TensorSpec([None, None], tf.int32)
    shapes = (tf.TensorShape([None, None, *spec.shape[2:]]) for spec in specs)
    return tf.TensorSpec(
        functools.reduce(tf.TensorShape.most_specific_compatible_shape, shapes),
        np.result_type(*{spec.dtype.as_numpy_dtype for spec in specs}),
    )
