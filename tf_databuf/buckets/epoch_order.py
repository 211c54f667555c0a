"""Which rows form each batch of an epoch over bucket shards: a pure function of seed and epoch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_databuf import order


class BatchRows(NamedTuple):
    bucket: int
    rows: np.ndarray
    originals: int  # How many of the rows, from the first on, are not copies.


def shuffled_rows(count: int, batch_size: int, seed: int, stream: int) -> np.ndarray:
    """A shuffle of range(count), continued from its start up to a multiple of `batch_size`."""
    return np.resize(order.permutation(count, seed, stream), count + -count % batch_size)


class EpochOrder:
    """Shuffles the shards, each shard's batches, and each bucket's rows.

    Args:
        batches: the number of batches, by shard and bucket.
    """

    def __init__(self, batches: np.ndarray, seed: int, epoch: int) -> None:
        self._seed = order.derive_seed(seed, epoch)
        self._batches = batches
        totals = batches.sum(axis=1)
        shuffled = order.permutation(len(batches), self._seed, stream=0)
        self.shards: list[int] = shuffled[totals[shuffled] > 0].tolist()
        self._starts = np.cumsum([0, *totals[self.shards]])

    def locate(self, position: int) -> tuple[int, int]:
        """The index in `shards` of the shard that has batch `position`, and its first position."""
        rank = int(np.searchsorted(self._starts, position, side="right")) - 1
        return rank, int(self._starts[rank])

    def batches_of(
        self, shard: int, counts: Sequence[int], batch_sizes: Sequence[int]
    ) -> list[BatchRows]:
        """The batches of one shard in turn."""
        seed = order.derive_seed(self._seed, stream=1 + shard)
        batches = []
        for bucket in np.flatnonzero(self._batches[shard]).tolist():
            count, size = counts[bucket], batch_sizes[bucket]
            rows = shuffled_rows(count, size, seed, stream=1 + bucket)
            batches += [
                BatchRows(bucket, rows[first : first + size], min(size, count - first))
                for first in range(0, count, size)
            ]
        return [batches[i] for i in order.permutation(len(batches), seed, stream=0)]
