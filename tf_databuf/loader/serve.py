"""The program that a worker process runs."""

import contextlib
import fcntl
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
from tf_databuf.loader.progress import START_UP, Cancelled, Progress
from tf_databuf.loader.shipping import dump_reply, unpack
from tf_databuf.loader.sources import End, Source


def main(parent: int, lifeline: int, connection: int, progress: int, shipment: int) -> None:
    """Answers tasks until the parent hangs up. All but `parent` are file descriptors."""
    for descriptor in (lifeline, connection, progress, shipment):
        os.set_inheritable(descriptor, False)
    _die_with(parent, lifeline)
    with socket.socket(fileno=connection) as end, contextlib.suppress(ConnectionError):
        channel = WorkerEnd(end)
        try:
            source = unpack(shipment)
        except Exception as error:
            # Leaving would look like a crash, and a single reply could go to an abandoned epoch.
            reply = dump_reply((None, Failure(error, START_UP), 0))
            for _ in channel.tasks():
                channel.send(reply)
        else:
            _Server(source, channel, Progress(Segment(progress).view())).serve()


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
    def __init__(self, source: Source, channel: WorkerEnd, progress: Progress) -> None:
        self._source = source
        self._channel = channel
        self._progress = progress
        self._segments: dict[int, Segment] = {}
        self._new_file: io.BufferedRandom | None = None

    def serve(self) -> None:
        try:
            for task in self._channel.tasks():
                if task:
                    self._answer(task)
                else:
                    self._segments.clear()
                    self._source.reset()
        finally:
            self._source.reset()

    def _answer(self, task: Task) -> None:
        self._progress.begin(task.number)
        try:
            reply = dump_reply((task.number, *self._load(task)))
        except Cancelled:
            return
        except Exception as error:
            failure = Failure(error, self._source.describe(task.request, self._progress.item))
            reply = dump_reply((task.number, failure, 0))
        file, self._new_file = self._new_file, None
        with file or contextlib.nullcontext():
            self._channel.send(reply, file.fileno() if file else None)

    def _load(self, task: Task) -> tuple[Any, int]:
        """The result without its memory, and how many bytes of the task's slot that is."""
        draft = self._source.load(task.request, self._progress)
        if isinstance(draft, End):
            return draft, 0
        batch = draft.write(lambda size: self._allocate(task, size))
        return (batch.structure, batch.leaves), 0 if batch.memory is None else batch.memory.size

    def _allocate(self, task: Task, size: int) -> np.ndarray:
        if not task.reuse or self._segments[task.slot].size < size:
            # Room to grow is free: pages that are never touched take no memory.
            self._new_file = anonymous_file(1 << (size - 1).bit_length())
            self._segments[task.slot] = Segment(self._new_file.fileno())
        return self._segments[task.slot].view(size)
