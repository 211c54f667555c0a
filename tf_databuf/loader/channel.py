"""The two ends of the Unix socket between a worker and its parent.

Tasks go one way. Replies come back, each with the descriptor of its memory if that is new.
"""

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

from tf_databuf.loader.interrupts import ctrl_c_deferred
from tf_databuf.loader.memory import Segment

_HEADER = struct.Struct("<Q?")  # The payload's size, and whether a segment comes with it.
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

    def tasks(self) -> Iterator[Task | None]:
        """What the parent posts, until it hangs up."""
        with open(self._socket.fileno(), "rb", closefd=False) as stream:
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                size, _ = _HEADER.unpack(header)
                if len(payload := stream.read(size)) < size:
                    return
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
        self._segments: collections.deque[Segment] = collections.deque()

    def post(self, task: Task | None) -> None:
        """Sends as much as there is room for; `receive` sends the rest. None resets the worker."""
        payload = pickle.dumps(task and tuple(task))  # A class would take longer than its fields.
        self._outbox += _HEADER.pack(len(payload), False) + payload
        self._flush()

    def receive(self, seconds: float) -> tuple[bytearray, Segment | None] | None:
        """The next reply, or None after `seconds` of silence. EOFError if the worker is gone."""
        while not (message := self._parse()):
            self._poll.register(self._socket, select.POLLIN | select.POLLOUT * bool(self._outbox))
            events = self._poll.poll(seconds * 1000)
            if not events:
                return None
            if events[0][1] == select.POLLOUT:
                self._flush()
            else:
                with ctrl_c_deferred():
                    self._read()
        return message

    def close(self) -> None:
        # Unlike closing, shutting down reaches the peer even if a fork holds the socket too.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._segments.clear()

    def _flush(self) -> None:
        try:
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

    def _parse(self) -> tuple[bytearray, Segment | None] | None:
        if len(self._inbox) < _HEADER.size:
            return None
        size, has_segment = _HEADER.unpack_from(self._inbox)
        end = _HEADER.size + size
        if len(self._inbox) < end:
            return None
        payload = self._inbox[_HEADER.size : end]
        del self._inbox[:end]
        return payload, self._segments.popleft() if has_segment else None
