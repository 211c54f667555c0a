"""Deals requests out to workers in turn, and so gets the batches back in order."""

import collections
import contextlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from tf_databuf.loader import WORKERS_EVENT
from tf_databuf.loader.collate import Batch
from tf_databuf.loader.errors import Closed
from tf_databuf.loader.process import inheritance
from tf_databuf.loader.shipping import Shipment
from tf_databuf.loader.sources import End, Source
from tf_databuf.loader.worker import Worker

_MAX_PREFETCH = 1024
_EXIT_SECONDS = 1.0  # For the workers to leave by themselves.


class Pool:
    """Workers that last until `close`, the pool's collection or the interpreter's exit."""

    def __init__(
        self, source: Source, num_workers: int, prefetch: int, timeout: float | None
    ) -> None:
        self._shipment = shipment = Shipment(source)
        self._inheritance = inheritance()
        self._workers = [Worker(number, shipment, timeout) for number in range(num_workers)]
        self._window = num_workers * min(prefetch, _MAX_PREFETCH)
        self._owner = os.getpid()
        self._is_idle = True
        self.close = weakref.finalize(self, _shut_down, self._workers, shipment, self._owner)

    def run(self, requests: Iterator[Any]) -> Iterator[Batch | End]:
        """The answers to `requests`. One run must end or be dropped before the next begins."""
        if not self._is_idle:  # Ctrl-C cut short the cleanup after the last run.
            for worker in self._workers:
                worker.end(patience=0)
                worker.abandon()
        sys.audit(WORKERS_EVENT)
        self._update_shipment()
        self._is_idle = False
        turns = zip(itertools.cycle(self._workers), requests)
        busy: collections.deque[Worker] = collections.deque()

        def top_up() -> None:
            for worker, request in itertools.islice(turns, self._window - len(busy)):
                busy.append(worker)
                worker.submit(request)

        def collect() -> Batch | End:
            result = busy.popleft().collect()
            top_up()
            return result

        try:
            top_up()
            while busy:
                yield collect()
            self._is_idle = True
        except Exception:
            if self.close.alive:
                raise
            raise Closed from None
        except GeneratorExit:
            if busy and self.close.alive and os.getpid() == self._owner:
                for worker in self._workers:
                    worker.abandon()
            self._is_idle = True
            raise

    def is_outdated(self) -> bool:
        """Whether the environment, the working directory or the import path has changed."""
        return inheritance() != self._inheritance

    def interrupt(self) -> None:
        """Has a run that waits in another thread raise `Closed`. Only `close` may follow."""
        for worker in self._workers:
            worker.dismiss()

    def _update_shipment(self) -> None:
        try:
            self._shipment.update()
        except (OSError, MemoryError, Warning):
            raise
        except Exception as error:
            fault = f"DataLoader can't pickle its dataset or functions for the workers: {error}."
            if not self._shipment.version:
                raise TypeError(
                    f"{fault} Open files, locks and connections on first use, or load without "
                    "workers."
                ) from error
            remedy = "Leave that object out in __getstate__."
            self._shipment.warn([f"{fault} They miss all changes since it last could. {remedy}"])


def _shut_down(workers: list[Worker], shipment: Shipment, owner: int) -> None:
    if os.getpid() != owner:  # A fork inherits the pool, but the workers aren't its own.
        return
    deadline = time.monotonic() + _EXIT_SECONDS

    def end(worker: Worker) -> None:
        worker.end(max(0, deadline - time.monotonic()))

    # The stack goes on to the other workers if Ctrl-C interrupts the wait for one.
    with contextlib.closing(shipment), contextlib.ExitStack() as stack:
        for worker in workers:
            stack.callback(end, worker)
        for worker in workers:
            worker.hang_up()
