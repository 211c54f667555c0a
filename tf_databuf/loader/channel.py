"""Messages between a worker and its parent, which never has to block on them."""

import collections
import contextlib
import errno
import os
import select
import socket
import struct

from tf_databuf.loader.memory import Segment

_HEADER = struct.Struct("<Q?")  # The payload's size, and whether a segment comes with it.
_READ_SIZE = 1 << 16
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    """One end of a Unix socket. A message is bytes, and optionally a segment of memory."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self._socket = end
        self._poll = select.poll()
        self._inbox = bytearray()
        self._outbox = bytearray()
        self._segments: collections.deque[Segment] = collections.deque()

    def send(self, payload: bytes, descriptor: int | None = None) -> None:
        """Sends a message, and waits for room if it must."""
        message = _HEADER.pack(len(payload), descriptor is not None) + payload
        sent = 0 if descriptor is None else socket.send_fds(self._socket, [message], [descriptor])
        if sent < len(message):
            self._socket.sendall(memoryview(message)[sent:])

    def post(self, payload: bytes) -> None:
        """Sends as much of a message as there is room for; `receive` sends the rest."""
        self._outbox += _HEADER.pack(len(payload), False) + payload
        self._flush()

    def receive(self, seconds: float | None = None) -> tuple[bytearray, Segment | None] | None:
        """The next message, or None after `seconds` of silence. EOFError if the peer is gone."""
        while not (message := self._parse()):
            self._poll.register(self._socket, select.POLLIN | select.POLLOUT * bool(self._outbox))
            events = self._poll.poll(None if seconds is None else seconds * 1000)
            if not events:
                return None
            if events[0][1] == select.POLLOUT:
                self._flush()
            else:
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
            del self._outbox[: self._socket.send(self._outbox, socket.MSG_DONTWAIT | _NO_SIGNAL)]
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
