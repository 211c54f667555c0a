"""Every private name of TensorFlow or Keras that the package uses."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops

DatasetSource = dataset_ops.DatasetSource
UnaryDataset = dataset_ops.UnaryDataset


def variant_of(dataset: tf.data.Dataset) -> tf.Tensor:
    """The tensor that stands for `dataset` as an op's input."""
    return dataset._variant_tensor


def flat_structure(dataset: tf.data.Dataset) -> dict[str, Any]:
    """The `output_types` and `output_shapes` attributes of the op behind `dataset`."""
    return dataset._flat_structure
