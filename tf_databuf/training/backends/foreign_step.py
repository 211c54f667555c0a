"""What the steps of JAX and PyTorch share: their batches come as NumPy arrays."""

import abc
import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training.backends.step import TrainStep
from tf_databuf.training.feeds.feed import END, Feed, no_batch, weighed


class ForeignStep(TrainStep):
    """As in `model.fit` on these backends, the model is built before the first callback."""

    _example: Any = END

    def example_of(self, feed: Feed, is_restored: bool) -> Any:
        """Zeros stand in for a batch of a buffer, which is empty until it is filled or restored."""
        draw = feed.example if is_restored else feed.peek
        if feed.is_live and all(map(_is_definite, tf.nest.flatten(specs := draw(False)))):
            return tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
        return draw(True)

    def begin(self, feed: Feed) -> None:
        if (example := self.example_of(feed, is_restored=False)) is END:
            raise no_batch()
        self._prepare(example)

    def stand_in(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(_tf_private.models.repeating(self._example))

    @abc.abstractmethod
    def _convert(self, batch: Any) -> Any:
        """A nest of TensorFlow's tensors or of arrays, as the model takes it."""

    def _prepare(self, example: Any) -> None:
        """Creates the variables that Keras knows of, unless that is done."""
        if self._example is END:
            self._example = self._take(example)
            with self._tracing("build"):
                _tf_private.models.build_for(self._model, self._example)
            self._find_traces()

    def _take(self, batch: Any) -> Any:
        if not self.shapes:
            leaves = tf.nest.flatten(self._convert(batch))
            self.shapes["first"] = [None if each is None else list(each.shape) for each in leaves]
        return self._convert(weighed(batch, self._class_weight or None))


def _is_definite(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined()


def as_array(leaf: Any) -> Any:
    """Without a copy where it is dense, so the array may be read-only."""
    if isinstance(leaf, np.ndarray):
        return leaf
    if isinstance(leaf, tf.SparseTensor):
        leaf = tf.sparse.to_dense(tf.sparse.reorder(leaf))
    elif isinstance(leaf, tf.RaggedTensor):
        leaf = leaf.to_tensor()
    return _tf_private.eager.array_over(leaf) if isinstance(leaf, tf.Tensor) else np.asarray(leaf)
