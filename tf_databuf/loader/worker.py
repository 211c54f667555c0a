"""A queue of tasks that gets done even if the process behind it dies."""

import collections
import contextlib
import pickle
import time
from typing import Any

from tf_databuf.loader.channel import Task
from tf_databuf.loader.collate import Batch
from tf_databuf.loader.ctrl_c import ctrl_c_deferred
from tf_databuf.loader.errors import Closed, Failure
from tf_databuf.loader.process import Process
from tf_databuf.loader.progress import BATCHING, START_UP, STARTING
from tf_databuf.loader.shipping import Shipment
from tf_databuf.loader.slots import Slots
from tf_databuf.loader.sources import End

_DEATH_SECONDS = 10.0  # For a process that has hung up to exit, and so to tell why.
_CHECK_SECONDS = 0.05  # Between looks at a silent process.
_CANCEL_SECONDS = 5.0  # For a process to finish a sample that nobody wants any more.
_START_SECONDS = 120.0  # For imports, on top of the timeout.
_MAX_DEATHS = 3


class Worker:
    """Answers requests in the order of submission. Its process starts with the first of them."""

    def __init__(self, number: int, shipment: Shipment, timeout: float | None) -> None:
        self._number = number
        self._shipment = shipment
        self._shipped_version: int | None = None
        self._timeout = timeout
        self._process: Process | None = None
        self._slots = Slots()
        self._tasks: collections.deque[Task] = collections.deque()
        self._next_number = 0
        self._dismissed = False

    def submit(self, request: Any) -> None:
        if self._dismissed:
            raise Closed
        if self._process is None:
            with ctrl_c_deferred():
                self._process, self._shipped_version = Process(self._number), None
        if self._shipped_version != self._shipment.version:
            self._process.channel.ship(self._shipment.descriptors)
            self._shipped_version = self._shipment.version
        task = Task(self._next_number, request, *self._slots.take())
        self._next_number += 1
        self._tasks.append(task)
        self._process.channel.post(task)

    def collect(self) -> Batch | End:
        """The answer to the oldest request, or the exception that it ran into."""
        deaths: collections.Counter[str] = collections.Counter()
        while True:
            try:
                if (result := self._await_result()) is not None:
                    return result
            except _Died:
                place, cause = self._place(), self.end(_DEATH_SECONDS)
                deaths[place] += 1
                if deaths[place] == _MAX_DEATHS:
                    raise RuntimeError(
                        f"DataLoader: {_MAX_DEATHS} workers died on {place}, the last with "
                        f"{cause}. Look for a crash in native code or a lack of memory there."
                    ) from None
            self._start_over()

    def abandon(self) -> None:
        """Cancels what is outstanding, and frees all memory that the user doesn't hold."""
        self._tasks.clear()
        self._slots = Slots()
        if self._process:
            self._process.progress.cancel_before(self._next_number)
            self._process.channel.post(None)
            with contextlib.suppress(EOFError):
                while self._process.channel.receive(0):
                    pass

    def dismiss(self) -> None:
        """Has `submit` and `collect` raise `Closed`, even if they wait. Any thread may call it."""
        self._dismissed = True

    def hang_up(self) -> None:
        self.dismiss()
        if self._process:
            self._process.hang_up()

    def end(self, patience: float) -> str | None:
        """Ends the process, if there is one, and says how it ended."""
        process, self._process, self._slots = self._process, None, Slots()
        return process.end(patience) if process else None

    def _start_over(self) -> None:
        self.end(patience=0)
        requests = [task.request for task in self._tasks]
        self._tasks.clear()
        for request in requests:
            self.submit(request)

    def _await_result(self) -> Batch | End | None:
        """None if the process is stuck on a cancelled task."""
        process, task = self._process, self._tasks[0]
        assert process
        state, since = None, 0.0
        while True:
            if self._dismissed:
                raise Closed
            try:
                message = process.channel.receive(_CHECK_SECONDS)
            except EOFError:
                raise _Died from None
            if message:
                number, result, size, notices = pickle.loads(message[0])
                if number != task.number:
                    continue
                self._shipment.warn(notices)
                if isinstance(result, Failure):
                    raise result.exception()
                self._tasks.popleft()
                memory = self._slots.lend(task.slot, size, message[1])
                return result if isinstance(result, End) else Batch(result[0], result[1], memory)
            if process.has_exited():  # A child of its own may keep the channel open.
                raise _Died

            current, item = process.progress.task, process.progress.item
            if (current, item) != state:
                state, since = (current, item), time.monotonic()
            waited = time.monotonic() - since
            if current < task.number and item != STARTING:
                if waited > _CANCEL_SECONDS:
                    return None
            elif self._timeout and waited > self._timeout + _START_SECONDS * (item == STARTING):
                raise TimeoutError(
                    f"DataLoader: {self._place()} took longer than the timeout of "
                    f"{self._timeout:g} seconds."
                )

    def _place(self) -> str:
        """What the process is working on, or was when it died."""
        assert self._process
        task, progress = self._tasks[0], self._process.progress
        if progress.item == STARTING:
            return START_UP
        item = progress.item if progress.task == task.number else BATCHING
        return self._shipment.source.describe(task.request, item)


class _Died(Exception):
    """The worker's process is gone."""
