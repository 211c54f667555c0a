"""Keeps tf.data from putting a prefetch behind a dataset that is iterated directly."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private

_BUFFERING_STAGE = re.compile(rb"Iterator::Root::(ParallelMap|Prefetch)")


class Unbuffered:
    """A mixin for a dataset. Pipelines that are built on it are optimized as usual.

    The prefetch that tf.data adds to every pipeline would put batches into a reader's checkpoint,
    which then fits no other batch size, and would let a writer run ahead of its consumer.
    """

    def __iter__(self: tf.data.Dataset) -> Any:
        return iter(self.with_options(_without_prefetch(self)))


def unbuffered_map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """`dataset.map(function)`, which holds no elements when it is iterated directly."""
    return _MapDataset(dataset, function)


class _MapDataset(_tf_private.datasets.MapDataset):
    """Named as stock's class is, since the checkpoints of `fit` record a stage by that name."""

    def __iter__(self) -> Any:
        options = _without_prefetch(self)
        options.experimental_optimization.map_parallelization = False
        bare = self.with_options(options)
        if not tf.executing_eagerly():
            return iter(bare)
        # Release 0.1 let tf.data run the map ahead, so its checkpoints hold finished elements.
        return _tf_private.datasets.AdaptingIterator(
            bare, lambda state: self if _BUFFERING_STAGE.search(state) else bare
        )


def _without_prefetch(dataset: tf.data.Dataset) -> tf.data.Options:
    options = tf.data.Options()
    wanted = dataset.options().experimental_optimization.inject_prefetch
    options.experimental_optimization.inject_prefetch = bool(wanted)
    return options
