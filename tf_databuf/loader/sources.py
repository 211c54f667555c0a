"""Runs the user's code. A source behaves the same in a worker and in the user's process."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tf_databuf.loader.collate import Draft
from tf_databuf.loader.progress import BATCHING, Progress
from tf_databuf.loader.seeding import seeder

Collate = Callable[[list[Any]], Any]

_MAX_NAMED_SAMPLES = 8


class End(NamedTuple):
    """The answer to a request for a batch that a generator doesn't have."""

    num_batches: int


# Requests are plain tuples, which pickle several times as fast as named ones.
# The epoch, the indices, and whether to keep only types and shapes, as a shard does that has no
# share in an epoch's last step.
DatasetRequest = tuple[int, list[int], bool]
# The epoch, and the batch's number in it.
GeneratorRequest = tuple[int, int]


class DatasetSource:
    def __init__(self, dataset: Any, seed: int, collate_fn: Collate | None) -> None:
        self.dataset = dataset
        self.seed = seed
        self._collate_fn = collate_fn

    def load(self, request: DatasetRequest, progress: Progress) -> Draft:
        epoch, indices, empty = request
        seed_for, samples = seeder(self.seed, epoch), []
        for index in indices:
            progress.reach(index)
            seed_for(index)
            samples.append(self.dataset[index])
        progress.reach(BATCHING)
        if self._collate_fn is None:
            draft = Draft(samples, indices)
        else:
            draft = Draft.of_batch(self._collate_fn(samples))
        if empty:
            draft.drop_rows()
        return draft

    def describe(self, request: DatasetRequest, item: int) -> str:
        if item >= 0:
            return f"sample {item}"
        _, indices, _ = request
        named = ", ".join(map(str, indices[:_MAX_NAMED_SAMPLES]))
        return f"the batch of samples {named}{', ...' * (len(indices) > _MAX_NAMED_SAMPLES)}"

    def reset(self) -> None:
        """A dataset has no position to forget."""


class GeneratorSource:
    """Reaches any batch of a generator, by starting it again or running it forward if need be."""

    def __init__(
        self,
        function: Callable[[], Iterable[Any]],
        seed: int,
        batch_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        """Without a `batch_size`, `function` yields batches."""
        self._function = function
        self.seed = seed
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._items: Iterator[Any] = iter(())
        self._epoch: int | None = None
        self._number = 0

    def load(self, request: GeneratorRequest, progress: Progress) -> Draft | End:
        epoch, number = request
        if epoch != self._epoch or number < self._number:
            progress.reach(0)
            self.reset()
            seeder(self.seed, epoch)(0)
            # Unlike some iterators, a chain stays exhausted.
            self._items = itertools.chain(self._function())
            self._epoch, self._number = epoch, 0
        size = self.batch_size or 1
        while True:
            labels = range(self._number * size, (self._number + 1) * size)
            items = self._take(labels, progress)
            if len(items) < (size if self._drop_last else 1):
                return End(self._number)
            self._number += 1
            if self._number > number:
                break
        progress.reach(BATCHING)
        return Draft(items, labels[: len(items)]) if self.batch_size else Draft.of_batch(items[0])

    def describe(self, request: GeneratorRequest, item: int) -> str:
        _, number = request
        if item < 0:
            return f"the generator's batch {number}"
        return f"the generator's {'sample' if self.batch_size else 'batch'} {item}"

    def reset(self) -> None:
        """Drops the running generator, which runs its `finally` blocks."""
        self._items, self._epoch = iter(()), None

    def _take(self, labels: range, progress: Progress) -> list[Any]:
        items = []
        for label in labels:
            progress.reach(label)
            try:
                items.append(next(self._items))
            except StopIteration:
                break
        return items


Source = DatasetSource | GeneratorSource
