"""Moves a position through a plan's epochs, one handed-out batch at a time."""

import contextlib
import copy
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tf_databuf.loader.collate import Batch
from tf_databuf.loader.dtypes import Dtypes
from tf_databuf.loader.errors import Closed
from tf_databuf.loader.forks import ForkSafeLock
from tf_databuf.loader.in_process import InProcess
from tf_databuf.loader.plans import Plan
from tf_databuf.loader.pool import Pool
from tf_databuf.loader.position import Position
from tf_databuf.loader.sources import End, GeneratorSource, Source
from tf_databuf.loader.tensors import check_device, to_arrays, to_tensors

Runner = InProcess | Pool


class Feed:
    """The state behind a `DataLoader`. Thread-safe, because tf.data calls it from its threads.

    The position is all that matters: the runner and its run can be dropped at any time, and are
    made again from it. Nothing here is in a cycle, so workers end with the last reference.
    """

    def __init__(self, seed: int, make_runner: Callable[[Source], Runner]) -> None:
        self.position = Position()
        self._seed = seed
        self._make_runner = make_runner
        self._locks = ForkSafeLock()
        self._process = os.getpid()
        self._dtypes = Dtypes()
        self._plan: Plan | None = None
        self._device: str | None = None
        self._runner: Runner | None = None
        self._run: Iterator[Batch | End] | None = None
        self._ticket: object = None  # Held by the one iterator that may advance.

    def __snapshot_key__(self) -> object:
        """What decides the coming batches. Workers and devices don't."""
        position = self.position
        place = position.epoch, position.offset, position.is_resuming, position.is_version_1
        return self._plan and self._plan.recipe(), place

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            raise ValueError("DataLoader: call set_batch_generator or set_sample_generator first.")
        return self._plan

    @property
    def _lock(self) -> Any:
        if self._process != os.getpid():  # A forked child goes on with workers of its own.
            self._process, self._runner, self._run = os.getpid(), None, None
        return self._locks.get()

    def use(self, plan: Plan, device: str | None) -> None:
        with self._lock:
            self.position.check(plan.settings())
            self.close()
            self._plan, self._device = plan, device

    def flattened(self, epoch: int, batches_done: int) -> "Feed":
        """Another feed, with workers of its own, whose fields are `Flat` where this one stacks."""
        plan: Any = copy.copy(self.plan)
        plan.source = plan.source.flattened()
        feed = Feed(self._seed, self._make_runner)
        feed.use(plan, None)
        offset = plan.offset_after(batches_done)
        feed.position = Position(epoch, offset, feed._settings(), self.position.is_version_1)
        return feed

    def idle_copy(self) -> "Feed":
        """Another feed at this position, which has yet to start workers."""
        feed = Feed(self._seed, self._make_runner)
        feed._plan, feed._device, feed.position = self._plan, self._device, self.position
        return feed

    def save(self) -> str:
        return self.position.serialize(self._settings())

    def restore(self, text: str) -> None:
        position = Position.deserialize(text)
        with self._lock:
            if self._plan:
                self._plan.refresh()
            position.check(self._settings())
            self.position, self._run = position, None

    def begin_epoch(self) -> object:
        """A ticket for `next_batch`. An epoch of which nothing was handed out isn't skipped."""
        with self._lock:
            self._prepare()
            self.position.check(self._settings())
            if self.position.offset and not self.position.is_resuming:
                self.position = self.position.next_epoch()
            self._run, self._ticket = None, object()
            return self._ticket

    def skip_spent_epoch(self) -> None:
        with self._lock:
            if self.position.offset and self.plan.num_batches(self.position.offset) == 0:
                self.position, self._run = self.position.next_epoch(), None

    def next_batch(self, ticket: object, as_numpy: bool = False) -> Any:
        """A nest of tensors or arrays, or None at the end of the epoch."""
        with self._lock:
            if ticket is not self._ticket:
                raise RuntimeError(
                    "DataLoader: this iterator's epoch is over, because the loader has begun "
                    "another or was closed. To iterate twice at once, use two loaders."
                )
            epoch, offset, *_ = self.position
            with self._stopping_on_error():
                self._run = self._run or self._start_run(epoch, offset)
                batch = next(self._run, None)
                if ticket is not self._ticket:
                    raise Closed
                if isinstance(batch, Batch):
                    self._dtypes.check(batch)
                    nest = to_arrays(batch) if as_numpy else to_tensors(batch, self._device)
                    self.position = self.position.moved_to(self.plan.advance(offset))
                    return nest
                if batch and batch.num_batches < offset:
                    raise ValueError(
                        f"DataLoader: the generator was to continue after {offset} batches, but "
                        f"ended after {batch.num_batches}. It must yield the same each time."
                    )
            self.position, self._run, self._ticket = self.position.next_epoch(), None, None
            return None

    def peek(self, count: int) -> list[Any]:
        """Up to `count` batches from the start of the current epoch. The position stays."""
        with self._lock:
            self._prepare()
            with self._stopping_on_error():
                self._run = None
                run = self._start_run(self.position.epoch, 0, limit=count)
                batches = [batch for batch in run if isinstance(batch, Batch)]
                for batch in batches:
                    self._dtypes.check(batch)
                return [to_tensors(batch, None) for batch in batches]

    def abandon(self, ticket: object) -> None:
        """Stops working ahead for an iterator that is gone. The collector may call this."""
        if ticket is self._ticket and self._lock.acquire(blocking=False):
            try:
                self._run = None
            finally:
                self._lock.release()

    def close(self) -> None:
        # A thread of tf.data may hold the lock while it waits for a batch that never comes.
        self._ticket = None
        if runner := self._runner:
            runner.interrupt()
        # The user's code can't be made to return, and then there is nothing to wait for.
        if self._lock.acquire(blocking=not isinstance(runner, InProcess)):
            try:
                self._stop()
            finally:
                self._lock.release()
        self._dtypes = Dtypes()

    def _settings(self) -> dict[str, Any]:
        return {**(self._plan.settings() if self._plan else {}), "seed": self._seed}

    def _prepare(self) -> None:
        if tf.inside_function():
            raise RuntimeError("DataLoader: in a tf.function, iterate over loader.as_dataset().")
        if self._device:
            check_device(self._device)
        self.plan.refresh()

    def _start_run(
        self, epoch: int, offset: int, limit: int | None = None
    ) -> Iterator[Batch | End]:
        if self._runner and self._runner.is_outdated():
            self._stop()
        source = self.plan.source
        if isinstance(source, GeneratorSource):  # Its draws may decide which rows are left.
            source.seeds_stored = not self.position.is_version_1
        self._runner = self._runner or self._make_runner(source)
        return self._runner.run(itertools.islice(self.plan.requests(epoch, offset), limit))

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Ctrl-C can leave half a message behind, and a traceback can keep the loader alive."""
        try:
            yield
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()
        self._run = None
