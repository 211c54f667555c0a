"""The program that a worker process runs."""

import contextlib
import fcntl
import functools
import io
import os
import signal
import socket
import threading
import time
from typing import Any

import numpy as np

from tf_databuf.loader.channel import Task, WorkerEnd
from tf_databuf.loader.errors import Failure
from tf_databuf.loader.memory import Segment, anonymous_file
from tf_databuf.loader.pickling import dump_reply
from tf_databuf.loader.progress import START_UP, Cancelled, Progress
from tf_databuf.loader.receiving import Receiver
from tf_databuf.loader.sources import End


def main(parent: int, number: int, lifeline: int, connection: int, progress: int) -> None:
    """Answers tasks until the parent hangs up. The last three are file descriptors."""
    for descriptor in (lifeline, connection, progress):
        os.set_inheritable(descriptor, False)
    _die_with(parent, lifeline)
    with socket.socket(fileno=connection) as end, contextlib.suppress(ConnectionError):
        _Server(number, WorkerEnd(end), Progress(Segment(progress).view())).serve()


def _die_with(parent: int, lifeline: int) -> None:
    """Has this process and its children killed when the parent dies, whatever they are doing."""
    if hasattr(fcntl, "F_SETSIG"):
        # The kernel sends the signal when the pipe closes, even if C code never frees the GIL.
        # PR_SET_PDEATHSIG would also send it when the thread that started the worker ends.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:  # A fork of the parent can keep the pipe open.
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


class _Server:
    def __init__(self, number: int, channel: WorkerEnd, progress: Progress) -> None:
        self._number = number
        self._channel = channel
        self._progress = progress
        self._receiver = Receiver()
        self._failed_start: Failure | None = None
        self._segments: dict[int, Segment] = {}
        self._new_file: io.BufferedRandom | None = None

    def serve(self) -> None:
        try:
            for order in self._channel.orders():
                if isinstance(order, Task):
                    self._answer(order)
                elif order:
                    self._start_up(order)
                else:
                    self._segments.clear()
                    self._reset_source()
        finally:
            self._reset_source()

    def _reset_source(self) -> None:
        if self._receiver.source:
            self._receiver.source.reset()

    def _start_up(self, shipment: list[int]) -> None:
        self._progress.begin_start_up()
        self._reset_source()
        self._failed_start = None
        try:
            if self._receiver.receive(shipment) and self._receiver.source.worker_init_fn:
                self._receiver.source.worker_init_fn(self._number)
        except Exception as error:
            # Leaving would look like a crash, and a single reply could go to an abandoned epoch.
            self._failed_start, self._receiver = Failure(error, START_UP), Receiver()
        finally:
            for descriptor in shipment:
                os.close(descriptor)

    def _answer(self, task: Task) -> None:
        self._progress.begin(task.number)
        notices = tuple(self._receiver.notices.values())
        try:
            reply = dump_reply((task.number, *self._load(task), notices))
        except Cancelled:
            reply = None
        except Exception as error:
            place = self._receiver.source.describe(task.request, self._progress.item)
            reply = dump_reply((task.number, Failure(error, place), 0, notices))
        file, self._new_file = self._new_file, None
        with file or contextlib.nullcontext():
            if reply:
                self._channel.send(reply, file.fileno() if file else None)

    def _load(self, task: Task) -> tuple[Any, int]:
        """The result without its memory, and how many bytes of the task's slot that is."""
        if self._failed_start:
            return self._failed_start, 0
        allocate = functools.partial(self._allocate, task)
        batch = self._receiver.source.load(task.request, self._progress, allocate)
        if isinstance(batch, End):
            return batch, 0
        return (batch.structure, batch.leaves), 0 if batch.memory is None else batch.memory.size

    def _allocate(self, task: Task, size: int) -> np.ndarray:
        if not (task.reuse or self._new_file) or self._segments[task.slot].size < size:
            if self._new_file:
                self._new_file.close()
            # Room to grow is free: pages that are never touched take no memory.
            self._new_file = anonymous_file(1 << (size - 1).bit_length())
            self._segments[task.slot] = Segment(self._new_file.fileno())
        return self._segments[task.slot].view(size)
