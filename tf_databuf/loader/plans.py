"""Says which batches make up an epoch, and how far each of them moves the position."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import order
from tf_databuf.loader.sources import (
    DatasetRequest,
    DatasetSource,
    GeneratorRequest,
    GeneratorSource,
)

_POSITIONS_PER_CALL = 1024  # Enough to hide the cost of calling the op.


class DatasetPlan:
    """Offsets count the samples of all shards, so they hold for any batch size and sharding."""

    def __init__(
        self,
        source: DatasetSource,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        shard_index: int,
        num_shards: int,
    ) -> None:
        self.source = source
        self.size = len(source.dataset)
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._drop_last = drop_last
        self._shard_index = shard_index
        self._num_shards = num_shards
        self._stride = batch_size * num_shards

    def settings(self) -> dict[str, Any]:
        """What has to be equal for an offset to mean the same."""
        return {"source": "dataset", "samples": self.size, "shuffle": self._shuffle}

    def recipe(self) -> tuple[object, ...]:
        """All that decides the batches."""
        steps = self._batch_size, self._shuffle, self._drop_last
        return self.source.recipe(), steps, self._shard_index, self._num_shards

    def refresh(self) -> None:
        """Looks at the dataset's length again."""
        self.size = len(self.source.dataset)

    def num_batches(self, offset: int = 0) -> int:
        return len(self._steps(offset))

    def num_samples(self) -> int:
        """In this shard's epoch."""
        steps = self._steps(0)
        return len(steps[:-1]) * self._batch_size + sum(map(len, self._shares(steps[-1:])))

    def offset_after(self, batches: int) -> int:
        return min(batches * self._stride, self.size)

    def advance(self, offset: int) -> int:
        return min(offset + self._stride, self.size)

    def requests(self, epoch: int, offset: int) -> Iterator[DatasetRequest]:
        steps = self._steps(offset)
        steps_per_call = max(1, _POSITIONS_PER_CALL // self._batch_size)
        for first in range(0, len(steps), steps_per_call):
            with tf.device("CPU:0"):  # Once it uses a GPU, TensorFlow claims all its memory.
                shares = self._shares(steps[first : first + steps_per_call])
                spans = [share or range(self.size - 1, self.size) for share in shares]
                indices = self._indices(epoch, itertools.chain.from_iterable(spans))
            for share, span in zip(shares, spans, strict=True):
                yield epoch, list(itertools.islice(indices, len(span))), not share

    def _steps(self, offset: int) -> range:
        """The position at which each step begins."""
        return range(offset, self.size - (self._stride - 1) * self._drop_last, self._stride)

    def _shares(self, steps: range) -> list[range]:
        return order.shares(steps, self.size, self._shard_index, self._num_shards)

    def _indices(self, epoch: int, positions: Iterator[int]) -> Iterator[int]:
        if not self._shuffle:
            return positions
        wanted = np.fromiter(positions, np.int64)
        return iter(order.permute(wanted, self.size, self.source.seed, epoch).tolist())


class GeneratorPlan:
    """Offsets count batches, and only the generator knows how many there are."""

    def __init__(self, source: GeneratorSource) -> None:
        self.source = source

    def settings(self) -> dict[str, Any]:
        return {"source": "generator", "batch_size": self.source.batch_size}

    def recipe(self) -> tuple[object, ...]:
        return self.source.recipe()

    def refresh(self) -> None:
        """Nothing is known of a generator in advance."""

    def num_batches(self, offset: int = 0) -> None:
        return None

    def num_samples(self) -> None:
        return None

    def offset_after(self, batches: int) -> int:
        return batches

    def advance(self, offset: int) -> int:
        return offset + 1

    def requests(self, epoch: int, offset: int) -> Iterator[GeneratorRequest]:
        return ((epoch, number) for number in itertools.count(offset))


Plan = DatasetPlan | GeneratorPlan
