"""Batches from arrays, tensors and pandas objects."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, order
from tf_databuf.pipelines import fingerprint
from tf_databuf.training import backends
from tf_databuf.training.feeds.feed import as_tensors, global_seed
from tf_databuf.training.feeds.numbered_feed import NumberedFeed

_DEFAULT_BATCH_SIZE = 32


class ArrayFeed(NumberedFeed):
    """Gathers each batch's rows, as the backend likes them, in the order of a snapshot's shuffle.

    Args:
        arrays: `x`, `y` and `sample_weight`, as for `model.fit`. So are the others.
    """

    may_be_shared = True

    def __init__(
        self,
        arrays: tuple[Any, Any, Any],
        *,
        class_weight: Any,
        batch_size: int | None,
        steps_per_epoch: int | None,
        shuffle: bool,
        first_pass: int,
    ) -> None:
        super().__init__(first_pass)
        self._seed = global_seed()
        packed = keras.tree.lists_to_tuples(_tf_private.models.packed_arrays(*arrays, class_weight))
        with tf.device("CPU"):
            self._arrays = as_tensors(packed)
        # A run may go on with other class weights.
        self._data = self._arrays[:2] if class_weight is not None else self._arrays
        first = next(each for each in tf.nest.flatten(self._data) if each is not None)
        self._rows = int(first.shape[0])
        if not self._rows:
            raise ValueError("tdb.fit: the arrays have no rows.")
        fitting = -(-self._rows // steps_per_epoch) if steps_per_epoch else _DEFAULT_BATCH_SIZE
        self._batch_size, self._shuffle = min(batch_size or fitting, self._rows), shuffle
        self.length = -(-self._rows // self._batch_size)

    def example(self, needs_values: bool) -> Any:
        return self._gather(tf.range(self._batch_size, dtype=tf.int64))

    def description(self) -> dict[str, Any]:
        return {
            "type": "set of arrays",
            "rows": self._rows,
            "contents": self._digest,
            "batch_size": self._batch_size,
            "shuffle": self._shuffle,
            "seed": self._seed,
        }

    def adopt(self, saved: dict[str, Any]) -> str | None:
        self._seed = saved.get("seed", self._seed)  # A run keeps the one that it began with.
        return super().adopt(saved)

    @functools.cached_property
    def _digest(self) -> str:
        return fingerprint.of_tensors(self._data)

    def _read(self, number: int, first: int) -> Iterator[Any]:
        shuffled = order.permutation(self._rows, self._seed, number) if self._shuffle else None
        leaves = tf.nest.flatten(self._arrays)  # A sparse matrix has a SparseTensor among them.
        is_dense = all(each is None or isinstance(each, tf.Tensor) for each in leaves)
        if is_dense and backends.current().prefers_numpy:
            return self._read_as_numpy(shuffled, first)
        return self._read_ahead(shuffled, first)

    def _read_as_numpy(self, shuffled: np.ndarray | None, first: int) -> Iterator[Any]:
        leaves, size = keras.tree.flatten(self._arrays), self._batch_size
        arrays = [None if each is None else _tf_private.eager.array_over(each) for each in leaves]
        positions = np.arange(self._rows) if shuffled is None else shuffled
        for start in range(first * size, self._rows, size):
            rows = positions[start : start + size]
            batch = [None if each is None else each.take(rows, axis=0) for each in arrays]
            yield keras.tree.pack_sequence_as(self._arrays, batch)

    def _read_ahead(self, permutation: np.ndarray | None, first: int) -> Iterator[Any]:
        size, rows = self._batch_size, self._rows
        with tf.device("CPU"):
            if self._shuffle:
                shuffled = tf.constant(permutation)

        @tf.autograph.experimental.do_not_convert
        def batch_at(start: tf.Tensor) -> Any:
            positions = tf.range(start, tf.minimum(start + size, rows))
            return self._gather(tf.gather(shuffled, positions) if self._shuffle else positions)

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        starts = tf.data.Dataset.range(first * size, rows, size)
        self.iterator = iter(starts.map(batch_at).prefetch(2).with_options(options))
        return self.iterator

    def _gather(self, rows: tf.Tensor) -> Any:
        if self._rows % self._batch_size == 0:  # A stateful RNN has to know it.
            rows = tf.ensure_shape(rows, [self._batch_size])

        def of(array: Any) -> Any:
            if _tf_private.models.is_sparse_array(array):
                return _tf_private.models.rows_of_sparse_array(array, rows)
            return None if array is None or tf.nest.is_nested(array) else tf.gather(array, rows)

        return keras.tree.traverse(of, self._arrays)
