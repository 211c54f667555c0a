"""The private names of TensorFlow and Keras that this package uses."""

import tensorflow as tf
from tensorflow.python.autograph.operators import control_flow


def loop_like_an_iterator(kind: type) -> None:
    """Has AutoGraph turn `for` over a `kind` into a graph loop on its `get_next_as_optional`."""
    control_flow.for_loop_registry.register(kind, control_flow._tf_iterator_for_stmt)


def set_keras_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    """Attaches the mask that later layers, losses and metrics see."""
    tensor._keras_mask = mask
