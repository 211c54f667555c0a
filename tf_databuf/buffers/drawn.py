"""What a trajectory buffer's draws give."""

from typing import NamedTuple

import tensorflow as tf

from tf_databuf.buffers.fields import Nest


class Transitions(NamedTuple):
    """The target for `step` is `reward + discount * value(next_step)`."""

    step: Nest
    next_step: Nest
    reward: tf.Tensor
    discount: tf.Tensor


class PrioritizedTransitions(NamedTuple):
    """`Transitions`, with ids for `update_priorities` and importance weights."""

    step: Nest
    next_step: Nest
    reward: tf.Tensor
    discount: tf.Tensor
    ids: tf.Tensor
    weights: tf.Tensor


class Windows(NamedTuple):
    """`mask` has shape `(n, length)`, and is false where `steps` is padding."""

    steps: Nest
    mask: tf.Tensor


class PrioritizedWindows(NamedTuple):
    """`Windows`, with ids for `update_priorities` and importance weights."""

    steps: Nest
    mask: tf.Tensor
    ids: tf.Tensor
    weights: tf.Tensor
