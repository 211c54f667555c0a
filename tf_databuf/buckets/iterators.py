"""Resumable iterators over batches of sentence pairs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._tf_private.checkpoints import PythonState
from tf_databuf._tf_private.datasets import from_generator
from tf_databuf.buckets import batch, files, signature
from tf_databuf.buckets.definitions import Bucket, BucketBatchSize, rows_per_batch, valid_buckets
from tf_databuf.buckets.epoch_order import BatchRows, EpochOrder
from tf_databuf.buckets.iterator_state import State, digest
from tf_databuf.buckets.parallel_data import ParallelDataSet, check_fill_up
from tf_databuf.buckets.shards import InMemory, OnDisk, Shards
from tf_databuf.checks import boolean, integer
from tf_databuf.paths import PathLike


class _BucketIterator(PythonState):
    """The state is a seed, an epoch and a position; all else follows from them. Not thread-safe.

    Attributes:
        num_batches: the number of batches in every epoch.
    """

    _state: State
    _shard_batches: list[BatchRows]

    def __init__(
        self,
        shards: Shards,
        buckets: Sequence[Bucket],
        batch_size: int,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str,
        seed: int,
    ) -> None:
        check_fill_up(fill_up)
        self.buckets = valid_buckets(buckets)
        self.batch_size = batch_size
        self._batch_sizes = rows_per_batch(bucket_batch_sizes, len(self.buckets))
        self.bucket_batch_sizes = list(bucket_batch_sizes)
        for name, header in zip(shards.names, shards.headers, strict=True):
            header.check_fits(name, self.buckets)
        self._shards = shards
        counts = np.array([header.counts for header in shards.headers], np.int64)
        self._batches = -(-counts.reshape(-1, len(self.buckets)) // self._batch_sizes)
        self.num_batches = int(self._batches.sum())
        data = digest([header.digest for header in shards.headers])
        self._go_to(State(data, digest((self.buckets, self._batch_sizes)), integer("seed", seed)))

    def __iter__(self) -> Iterator[batch.Batch]:
        return self

    def __next__(self) -> batch.Batch:
        if not self.iter_next():
            raise StopIteration
        if self._state.position not in self._span:
            self._enter_shard()
        assert self._shard is not None
        bucket, rows, originals = self._shard_batches[self._state.position - self._span.start]
        result = batch.make_batch(
            **{side: arrays[bucket][rows] for side, arrays in self._shard.sides.items()},
            weights=(np.arange(len(rows)) < originals).astype(np.float32),
            bucket=self.buckets[bucket],
        )
        self._state = self._state.advanced()
        return result

    def next(self) -> batch.Batch:
        """The next batch. Raises StopIteration from the epoch's end until `reset()`."""
        return next(self)

    def iter_next(self) -> bool:
        """Whether this epoch has another batch."""
        return self._state.position < self.num_batches

    def reset(self) -> None:
        """Starts the next epoch, which is shuffled anew."""
        self._go_to(self._state.next_epoch())

    def keras_batches(self) -> Iterator[tuple[Any, ...]]:
        """The rest of this epoch, or else the next, as `((source, target), label, weight)`.

        The weights have the shape (rows, width), and are 0 for padding and for copies.
        """
        return map(batch.for_keras, self._rest_or_next_epoch())

    def as_dataset(self, *, for_keras: bool = False) -> tf.data.Dataset:
        """A dataset that advances this iterator: a pass is the rest of the epoch, or else the next.

        To resume, save this iterator. TensorFlow cannot save one that is made from the dataset.

        Args:
            for_keras: gives the tuples of `keras_batches` in place of `Batch` records.
        """
        for_keras = boolean("for_keras", for_keras)
        spec = (signature.keras_spec if for_keras else signature.batch_spec)(self._shards.headers)
        batches = self.keras_batches if for_keras else self._rest_or_next_epoch
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False  # It would run ahead of the user.
        return from_generator(batches, spec).with_options(options)

    def save_state(self, path: PathLike) -> None:
        """Writes the position to a small JSON file, atomically."""
        files.write_text(path, self.serialize())

    def load_state(self, path: PathLike) -> None:
        """Goes to the batch that was last returned before `save_state`, so that it comes again.

        If the saved epoch had not returned a batch yet, it goes to that epoch's first.
        """
        saved = self._state.restored(files.local(path).read_bytes(), path, self.num_batches)
        self._go_to(saved._replace(position=saved.last_position))

    def serialize(self) -> str:
        """The state, for `tf.train.Checkpoint`."""
        return self._state.dumps()

    def deserialize(self, string_value: str | bytes) -> None:
        """Goes to the first batch that the saved iterator had not returned."""
        self._go_to(self._state.restored(string_value, "The checkpoint", self.num_batches))

    def _rest_or_next_epoch(self) -> Iterator[batch.Batch]:
        if not self.iter_next():
            self.reset()
        yield from self

    def _go_to(self, state: State) -> None:
        self._order = EpochOrder(self._batches, state.seed, state.epoch)
        self._state = state
        self._leave_shard()

    def _leave_shard(self) -> None:
        self._span = range(0)  # The positions of the batches in `_shard`.
        self._shard: ParallelDataSet | None = None

    def _enter_shard(self) -> None:
        self._leave_shard()
        state = self._state
        rank, start = self._order.locate(state.position)
        shard, *later = self._order.shards[rank : rank + 2]
        later = later or EpochOrder(self._batches, state.seed, state.epoch + 1).shards
        self._shard = self._shards.get(shard, upcoming=later[0])
        counts = self._shards.headers[shard].counts
        self._shard_batches = self._order.batches_of(shard, counts, self._batch_sizes)
        self._span = range(start, start + len(self._shard_batches))


class ParallelSampleIter(_BucketIterator):
    """Shuffled batches from a `ParallelDataSet` in memory. Trackable by `tf.train.Checkpoint`.

    >>> data = tdb.buckets.ParallelDataSet([np.ones((3, 5))], [np.ones((3, 6))])
    >>> sizes = tdb.buckets.define_bucket_batch_sizes([(5, 5)], 2, False, 1, [None])
    >>> batches = tdb.buckets.ParallelSampleIter(data, [(5, 5)], 2, sizes)
    >>> sorted(batch.weights.tolist() for batch in batches)
    [[1.0, 0.0], [1.0, 1.0]]

    Args:
        data: the rows, which must not change while the iterator lives.
        buckets: the (source, target) lengths of the buckets in `data`.
        batch_size: is kept as an attribute; `bucket_batch_sizes` decides a batch's rows.
        bucket_batch_sizes: from `define_bucket_batch_sizes`.
        fill_up: "replicate" completes each bucket's last batch with copies that weigh 0.
        seed: decides the order of every epoch. A restored state brings its own.
    """

    def __init__(
        self,
        data: ParallelDataSet,
        buckets: Sequence[Bucket],
        batch_size: int,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str = "replicate",
        *,
        seed: int = 0,
    ) -> None:
        super().__init__(InMemory(data), buckets, batch_size, bucket_batch_sizes, fill_up, seed)


class ShardedParallelSampleIter(_BucketIterator):
    """Like `ParallelSampleIter`, over shards that `ParallelDataSet.save` or `prepare` wrote.

    Each epoch takes the shards in a new order. The next one is read while the current one is in
    use, and no other is in memory.
    """

    def __init__(
        self,
        shard_paths: Sequence[PathLike],
        buckets: Sequence[Bucket],
        batch_size: int,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str = "replicate",
        *,
        seed: int = 0,
    ) -> None:
        shards = OnDisk(shard_paths)
        super().__init__(shards, buckets, batch_size, bucket_batch_sizes, fill_up, seed)
