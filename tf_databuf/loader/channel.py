"""The two ends of the Unix socket between a worker and its parent.

Tasks and shipments go one way. Replies come back, each with the descriptor of its memory if that
is new.
"""

import array
import collections
import contextlib
import errno
import os
import pickle
import select
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from tf_databuf.loader.ctrl_c import ctrl_c_deferred
from tf_databuf.loader.memory import Segment

_HEADER = struct.Struct("<QB")  # The payload's size, and how many descriptors come with it.
_MAX_DESCRIPTORS = 253  # In one message, on Linux.
_READ_SIZE = 1 << 16
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Task(NamedTuple):
    number: int
    request: Any
    slot: int
    reuse: bool


class WorkerEnd:
    """Blocks, since a worker has nothing else to do."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self._socket = end

    def orders(self) -> Iterator[Task | list[int] | None]:
        """What the parent sends, until it hangs up. A list holds a shipment's descriptors."""
        inbox = bytearray()
        descriptors: list[int] = []
        while True:
            while not (message := _parse(inbox)):
                data, arrived, _, _ = socket.recv_fds(self._socket, _READ_SIZE, _MAX_DESCRIPTORS)
                if not data:
                    return
                inbox += data
                descriptors += arrived
            payload, count = message
            if count:
                yield descriptors[:count]
                del descriptors[:count]
            else:
                yield Task(*fields) if (fields := pickle.loads(payload)) else None

    def send(self, reply: bytes, descriptor: int | None = None) -> None:
        message = _HEADER.pack(len(reply), descriptor is not None) + reply
        sent = 0 if descriptor is None else socket.send_fds(self._socket, [message], [descriptor])
        if sent < len(message):
            self._socket.sendall(memoryview(message)[sent:])


class ParentEnd:
    """Never blocks for longer than it is told to, whatever the worker does."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end
        self._poll = select.poll()
        self._inbox = bytearray()
        self._outbox = bytearray()
        self._attached: list[int] = []  # They leave with the next bytes, and so never come late.
        self._segments: collections.deque[Segment] = collections.deque()

    def post(self, task: Task | None) -> None:
        """Sends as much as there is room for; `receive` sends the rest. None resets the worker."""
        payload = pickle.dumps(task and tuple(task))  # A class would take longer than its fields.
        self._outbox += _HEADER.pack(len(payload), False) + payload
        self._flush()

    def ship(self, descriptors: list[int]) -> None:
        """Has the worker unpack these files before its next task."""
        with ctrl_c_deferred():
            self._attached += map(os.dup, descriptors)
        self._outbox += _HEADER.pack(0, len(descriptors))

    def receive(self, seconds: float) -> tuple[bytearray, Segment | None] | None:
        """The next reply, or None after `seconds` of silence. EOFError if the worker is gone."""
        while not (message := _parse(self._inbox)):
            self._poll.register(self._socket, select.POLLIN | select.POLLOUT * bool(self._outbox))
            events = self._poll.poll(seconds * 1000)
            if not events:
                return None
            if events[0][1] == select.POLLOUT:
                self._flush()
            else:
                with ctrl_c_deferred():
                    self._read()
        return message[0], self._segments.popleft() if message[1] else None

    def close(self) -> None:
        # Unlike closing, shutting down reaches the peer even if a fork holds the socket too.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._segments.clear()
        self._close_attached()

    def _flush(self) -> None:
        try:
            if self._attached:
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", self._attached)
                with ctrl_c_deferred():
                    del self._outbox[: self._socket.sendmsg([self._outbox], [rights], _NO_SIGNAL)]
                    self._close_attached()
            else:
                del self._outbox[: self._socket.send(self._outbox, _NO_SIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox.clear()  # `receive` reports it, after the messages that did arrive.

    def _read(self) -> None:
        try:
            data, descriptors, flags, _ = socket.recv_fds(self._socket, _READ_SIZE, maxfds=1)
        except ConnectionError:
            raise EOFError from None
        for descriptor in descriptors:
            try:
                self._segments.append(Segment(descriptor))
            finally:
                os.close(descriptor)
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, "Too many open files to receive a DataLoader's batch")
        if not data:
            raise EOFError
        self._inbox += data

    def _close_attached(self) -> None:
        while self._attached:
            os.close(self._attached.pop())


def _parse(inbox: bytearray) -> tuple[bytearray, int] | None:
    """Takes the first message out, if it is whole: its payload, and its number of descriptors."""
    if len(inbox) < _HEADER.size:
        return None
    size, count = _HEADER.unpack_from(inbox)
    end = _HEADER.size + size
    if len(inbox) < end:
        return None
    payload = inbox[_HEADER.size : end]
    del inbox[:end]
    return payload, count
