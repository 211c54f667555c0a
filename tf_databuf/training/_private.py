"""The private names of TensorFlow that only training uses."""

import tensorflow as tf


def reshuffles(shuffle: tf.data.Dataset) -> bool:
    """The `reshuffle_each_iteration` argument of a shuffle."""
    return bool(shuffle._reshuffle_each_iteration)
