"""The messages between a process and its gateway, as kernels/core/cloud/gateway.h has them."""

import enum
import json
import socket
import struct
from typing import Any

Head = dict[str, Any]

_SIZES = struct.Struct("=QQ")


class Code(enum.IntEnum):
    """Abseil's numbers."""

    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNAVAILABLE = 14


def send(line: socket.socket, head: Head, body: Any = b"") -> None:
    text = json.dumps(head).encode()
    line.sendall(_SIZES.pack(len(text), len(body)) + text, socket.MSG_NOSIGNAL)
    if len(body):
        line.sendall(body, socket.MSG_NOSIGNAL)


def receive(line: socket.socket) -> tuple[Head, bytes]:
    """Raises ConnectionError if the other end has gone."""
    head, body = _SIZES.unpack(_exactly(line, _SIZES.size))
    return json.loads(_exactly(line, head).decode(errors="surrogateescape")), _exactly(line, body)


def _exactly(line: socket.socket, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(line.recv(size, socket.MSG_WAITALL))
        if not pieces[-1]:
            raise ConnectionError("The process that speaks to object stores has ended.")
        size -= len(pieces[-1])
    return b"".join(pieces)
