"""Keeps tf.data from putting a prefetch behind a dataset that is iterated directly."""

from typing import Any

import tensorflow as tf


class Unbuffered:
    """A mixin for a dataset. Pipelines that are built on it are optimized as usual.

    The prefetch that tf.data adds to every pipeline would put batches into a reader's checkpoint,
    which then fits no other batch size, and would let a writer run ahead of its consumer.
    """

    def __iter__(self: tf.data.Dataset) -> Any:
        options = tf.data.Options()
        wanted = self.options().experimental_optimization.inject_prefetch
        options.experimental_optimization.inject_prefetch = bool(wanted)
        return iter(self.with_options(options))
