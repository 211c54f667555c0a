"""Runs the user's code. A source behaves the same in a worker and in the user's process."""

import copy
import itertools
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tf_databuf.loader.collate import Allocate, Batch, UnwrittenBatch
from tf_databuf.loader.dataset import is_plain_data
from tf_databuf.loader.progress import BATCHING, Progress
from tf_databuf.loader.reach import Reach
from tf_databuf.loader.samples import Samples
from tf_databuf.loader.seeding import RandomState, branch_off, seeder
from tf_databuf.loader.stored_generators import StoredGenerator, adapt

Collate = Callable[[list[Any]], Any]
WorkerInit = Callable[[int], Any]

_Source = TypeVar("_Source", bound="_UserCode")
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


class _UserCode:
    """What both sources know of the code that they run."""

    def __init__(self, seed: int, worker_init_fn: WorkerInit | None, **roots: Any) -> None:
        """The names of `roots` begin the paths of stored generators, and so decide their seeds."""
        self.seed = seed
        self.worker_init_fn = worker_init_fn
        self._roots = roots
        self._stored: list[StoredGenerator] | None = None
        self._epoch: int | None = None
        self._flat = False

    def flattened(self: _Source) -> _Source:
        """A source of the same samples, which it does not stack. See `Flat`."""
        twin = copy.copy(self)
        twin._forget()
        twin._flat = True
        return twin

    def stored_generators(self) -> list[StoredGenerator]:
        """They are looked for once after each `reset`."""
        if self._stored is None:
            self._stored = adapt(Reach(self._roots).generators)
        return self._stored

    def recipe(self) -> tuple[object, ...]:
        """What the user has given, without what is noted during an epoch."""
        return self._roots, self.seed, self.worker_init_fn

    def reset(self) -> None:
        """Ends the epoch that was under way."""
        self._forget()

    def _forget(self) -> None:
        self._stored = self._epoch = None


class DatasetSource(_UserCode):
    def __init__(
        self,
        dataset: Any,
        seed: int,
        collate_fn: Collate | None,
        worker_init_fn: WorkerInit | None = None,
    ) -> None:
        super().__init__(seed, worker_init_fn, dataset=dataset, collate_fn=collate_fn)
        self.dataset = dataset
        self._collate_fn = collate_fn

    def load(self, request: DatasetRequest, progress: Progress, allocate: Allocate) -> Batch:
        epoch, indices, empty = request
        samples = self._samples(epoch, indices, progress, allocate)
        if epoch != self._epoch:
            # The dataset may have made a generator on first use, too late for it to be seeded.
            known = {generator.path for generator in self.stored_generators()}
            self._stored, self._epoch = None, epoch
            if any(generator.path not in known for generator in self.stored_generators()):
                samples = self._samples(epoch, indices, progress, allocate)
        if self._collate_fn is None:
            unwritten = UnwrittenBatch(samples.kept, indices, flat=self._flat)
        else:
            unwritten = UnwrittenBatch.of_batch(self._collate_fn(samples.kept))
        if empty:
            unwritten.drop_rows()
        return unwritten.write(allocate, samples.reserved)

    def describe(self, request: DatasetRequest, item: int) -> str:
        if item >= 0:
            return f"sample {item}"
        _, indices, _ = request
        named = ", ".join(map(str, indices[:_MAX_NAMED_SAMPLES]))
        return f"the batch of samples {named}{', ...' * (len(indices) > _MAX_NAMED_SAMPLES)}"

    def _samples(
        self, epoch: int, indices: list[int], progress: Progress, allocate: Allocate
    ) -> Samples:
        seed_for = seeder(self.seed, epoch, self.stored_generators())
        stacks = self._collate_fn is None and not self._flat
        samples = Samples(len(indices), allocate if stacks else None)
        kept, runs_code = samples.kept, not is_plain_data(self.dataset)
        for index in indices:
            progress.reach(index)
            if runs_code:
                if kept:
                    samples.secure_last()
                seed_for(index)
            kept.append(self.dataset[index])
        if not runs_code:
            seed_for(indices[-1])  # A collate_fn draws from the last sample's stream.
        progress.reach(BATCHING)
        return samples


class GeneratorSource(_UserCode):
    """Reaches any batch of a generator, by starting it again or running it forward if need be."""

    def __init__(
        self,
        function: Callable[[], Iterable[Any]],
        seed: int,
        batch_size: int | None = None,
        drop_last: bool = False,
        worker_init_fn: WorkerInit | None = None,
    ) -> None:
        """Without a `batch_size`, `function` yields batches."""
        super().__init__(seed, worker_init_fn, function=function)
        self._function = function
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._items: Iterator[Any] = iter(())
        self._number = 0
        self._state_before: RandomState | None = None
        self.seeds_stored = True

    def stored_generators(self) -> list[StoredGenerator]:
        return super().stored_generators() if self.seeds_stored else []

    def recipe(self) -> tuple[object, ...]:
        return *super().recipe(), self.batch_size, self._drop_last

    def load(
        self, request: GeneratorRequest, progress: Progress, allocate: Allocate
    ) -> Batch | End:
        epoch, number = request
        if epoch != self._epoch or number < self._number:
            progress.reach(0)
            self._start(epoch)
        size = self.batch_size or 1
        while True:
            labels = range(self._number * size, (self._number + 1) * size)
            samples = self._take(labels, progress, allocate)
            items = samples.kept
            if len(items) < (size if self._drop_last else 1):
                return End(self._number)
            self._number += 1
            if self._number > number:
                break
        progress.reach(BATCHING)
        if self.batch_size:
            unwritten = UnwrittenBatch(items, labels[: len(items)], flat=self._flat)
        else:
            unwritten = UnwrittenBatch.of_batch(items[0])
        return unwritten.write(allocate, samples.reserved)

    def describe(self, request: GeneratorRequest, item: int) -> str:
        _, number = request
        if item < 0:
            return f"the generator's batch {number}"
        return f"the generator's {'sample' if self.batch_size else 'batch'} {item}"

    def reset(self) -> None:
        """Drops the running generator, which runs its `finally` blocks."""
        self._items = iter(())
        if self._state_before:
            self._state_before.restore()
        super().reset()

    def _forget(self) -> None:
        self._items, self._state_before = iter(()), None
        super()._forget()

    def _start(self, epoch: int) -> None:
        self.reset()
        stored = self.stored_generators()
        self._state_before = RandomState(stored)
        seeder(self.seed, epoch)(0)
        branch_off(stored, self.seed, epoch)
        self._items = iter(self._function())
        self._epoch, self._number = epoch, 0

    def _take(self, labels: range, progress: Progress, allocate: Allocate) -> Samples:
        samples = Samples(len(labels), None if self._flat else allocate)
        kept = samples.kept
        for label in labels:
            if kept:
                samples.secure_last()
            progress.reach(label)
            try:
                kept.append(next(self._items))
            except StopIteration as stop:
                if _is_from_a_sample(stop, self._items):
                    raise
                self._items = iter(())  # Not every iterator stays exhausted.
                break
        return samples


def _is_from_a_sample(stop: StopIteration, items: Iterator[Any]) -> bool:
    """A generator reports a stray StopIteration, but `map` passes on that of its function."""
    inner = stop.__traceback__ and stop.__traceback__.tb_next
    if inner is None or not isinstance(items, map | filter | itertools.starmap):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(inner)]
    return not any(frame.f_code.co_name in ("__next__", "next") for frame in frames)


Source = DatasetSource | GeneratorSource
