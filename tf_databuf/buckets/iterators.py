"""Resumable iterators over batches of sentence pairs."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._tf_private import PythonState
from tf_databuf.buckets import batch, files, shard_format, signature
from tf_databuf.buckets.definitions import Bucket, BucketBatchSize, rows_per_batch, valid_buckets
from tf_databuf.buckets.epoch_order import EpochOrder
from tf_databuf.buckets.order import valid_seed
from tf_databuf.buckets.parallel_data import ParallelDataSet, check_fill_up
from tf_databuf.buckets.shard_cache import ShardCache

_KIND = "bucket iterator state"
_STATE_TYPES = {
    "data": str,
    "batching": str,
    "seed": int,
    "epoch": int,
    "position": int,
    "last_position": int,
}


class _BucketIterator(PythonState):
    """The state is a seed, an epoch and a position; all else follows from them. Not thread-safe.

    Attributes:
        num_batches: the number of batches in every epoch.
    """

    _position: int
    _last_position: int  # Of the batch last returned in this epoch, or else 0.
    _shard_batches: list[tuple[int, np.ndarray, int]]

    def __init__(
        self,
        shards: Sequence[tuple[str, shard_format.Header]],
        get_shard: Callable[[int, int], ParallelDataSet],
        buckets: Sequence[Bucket],
        batch_size: int,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str,
        seed: int,
    ) -> None:
        check_fill_up(fill_up)
        self.buckets = valid_buckets(buckets)
        self.batch_size = batch_size
        self.bucket_batch_sizes = list(bucket_batch_sizes)
        self._batch_sizes = rows_per_batch(self.bucket_batch_sizes, len(self.buckets))
        for name, header in shards:
            _check_fits(name, header, self.buckets)
        self._headers = [header for _, header in shards]
        self._get_shard = get_shard
        counts = np.array([header.counts for header in self._headers], np.int64)
        self._batches = -(-counts.reshape(-1, len(self.buckets)) // self._batch_sizes)
        self.num_batches = int(self._batches.sum())
        self._digests = {
            "data": _digest([header.digest for header in self._headers]),
            "batching": _digest((self.buckets, self._batch_sizes)),
        }
        self._start_epoch(valid_seed(seed), epoch=0)

    def __iter__(self) -> Iterator[batch.Batch]:
        return self

    def __next__(self) -> batch.Batch:
        if not self.iter_next():
            raise StopIteration
        if self._position not in self._span:
            self._enter_shard()
        assert self._shard is not None
        bucket, rows, originals = self._shard_batches[self._position - self._span.start]
        result = batch.make_batch(
            self._shard.source[bucket][rows],
            self._shard.target[bucket][rows],
            None if self._shard.label is None else self._shard.label[bucket][rows],
            weights=(np.arange(len(rows)) < originals).astype(np.float32),
            bucket=self.buckets[bucket],
        )
        self._last_position = self._position
        self._position += 1
        return result

    def next(self) -> batch.Batch:
        """The next batch. Raises StopIteration from the epoch's end until `reset()`."""
        return next(self)

    def iter_next(self) -> bool:
        """Whether this epoch has another batch."""
        return self._position < self.num_batches

    def reset(self) -> None:
        """Starts the next epoch, which is shuffled anew."""
        self._start_epoch(self._seed, self._epoch + 1)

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
        spec = (signature.keras_spec if for_keras else signature.batch_spec)(self._headers)
        batches = self.keras_batches if for_keras else self._rest_or_next_epoch
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False  # It would run ahead of the user.
        return tf.data.Dataset.from_generator(batches, output_signature=spec).with_options(options)

    def save_state(self, path: files.PathLike) -> None:
        """Writes the position to a small JSON file, atomically."""
        files.write_text(path, self.serialize())

    def load_state(self, path: files.PathLike) -> None:
        """Goes to the batch that was last returned before `save_state`, so that it comes again.

        If the saved epoch had not returned a batch yet, it goes to that epoch's first.
        """
        self._restore(Path(path).read_bytes(), path)
        self._position = self._last_position

    def serialize(self) -> str:
        """The state, for `tf.train.Checkpoint`."""
        place = {"epoch": self._epoch, "position": self._position}
        return files.to_json(
            _KIND,
            {**self._digests, "seed": self._seed, **place, "last_position": self._last_position},
        )

    def deserialize(self, string_value: str | bytes) -> None:
        """Goes to the first batch that the saved iterator had not returned."""
        self._restore(string_value, "The checkpoint")

    def _restore(self, text: str | bytes, origin: object) -> None:
        state = files.from_json(_KIND, text, origin, _STATE_TYPES)
        for key, what in (("data", "data"), ("batching", "buckets or batch sizes")):
            if state[key] != self._digests[key]:
                raise ValueError(
                    f"{origin} was saved by an iterator with other {what}. "
                    "Build this one as that one was built, or start afresh."
                )
        if not (
            0 <= state["last_position"] <= state["position"] <= self.num_batches
            and 0 <= state["epoch"] < 2**62
        ):
            raise ValueError(f"{origin} is damaged: its position is out of range.")
        self._start_epoch(valid_seed(state["seed"]), state["epoch"])
        self._position, self._last_position = state["position"], state["last_position"]

    def _rest_or_next_epoch(self) -> Iterator[batch.Batch]:
        if not self.iter_next():
            self.reset()
        yield from self

    def _start_epoch(self, seed: int, epoch: int) -> None:
        self._seed, self._epoch = seed, epoch
        self._order = EpochOrder(self._batches, seed, epoch)
        self._position = self._last_position = 0
        self._leave_shard()

    def _leave_shard(self) -> None:
        self._span = range(0)  # The positions of the batches in `_shard`.
        self._shard: ParallelDataSet | None = None

    def _enter_shard(self) -> None:
        self._leave_shard()
        rank, start = self._order.locate(self._position)
        shard, *later = self._order.shards[rank : rank + 2]
        later = later or EpochOrder(self._batches, self._seed, self._epoch + 1).shards
        self._shard = self._get_shard(shard, later[0])
        counts = self._headers[shard].counts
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
        if not isinstance(data, ParallelDataSet):
            raise TypeError(f"data must be a ParallelDataSet, but is a {type(data).__name__}.")
        shards = [("The data", data.header())]
        super().__init__(
            shards, lambda *_: data, buckets, batch_size, bucket_batch_sizes, fill_up, seed
        )


class ShardedParallelSampleIter(_BucketIterator):
    """Like `ParallelSampleIter`, over shards that `ParallelDataSet.save` or `prepare` wrote.

    Each epoch takes the shards in a new order. The next one is read while the current one is in
    use, and no other is in memory.
    """

    def __init__(
        self,
        shard_paths: Sequence[files.PathLike],
        buckets: Sequence[Bucket],
        batch_size: int,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str = "replicate",
        *,
        seed: int = 0,
    ) -> None:
        if isinstance(shard_paths, str | os.PathLike):
            raise TypeError(f"shard_paths must be a list of paths, but is the path {shard_paths}.")
        shards = [(os.fspath(path), shard_format.read_header(path)) for path in shard_paths]

        def load(shard: int) -> ParallelDataSet:
            path, expected = shards[shard]
            sides, header = shard_format.read(path)
            if header.digest != expected.digest:
                raise ValueError(f"{path} was replaced while an iterator used it. Make a new one.")
            return ParallelDataSet(**sides, num_copies=header.num_copies)

        super().__init__(
            shards, ShardCache(load).get, buckets, batch_size, bucket_batch_sizes, fill_up, seed
        )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _check_fits(name: str, header: shard_format.Header, buckets: Sequence[Bucket]) -> None:
    if len(header.counts) != len(buckets):
        raise ValueError(f"{name} has {len(header.counts)} buckets, but {len(buckets)} are given.")
    shift = 0 if "label" in header.specs else 1
    for side, specs in header.specs.items():
        for spec, bucket in zip(specs, buckets, strict=True):
            limit = bucket[0] if side == "source" else bucket[1] + shift
            if spec.shape[0] > 0 and spec.shape[1] > limit:
                raise ValueError(
                    f"{name} has a {side} of width {spec.shape[1]} in the bucket {bucket}. "
                    "Give the buckets that the data was made with."
                )
