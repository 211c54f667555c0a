"""Lists and reads objects from Python, through a gateway, and without TensorFlow."""

import errno
import functools
import io
import os
import socket
import subprocess
from typing import Any

from tf_databuf.cloud import places, wire

_ERRNO = {
    wire.Code.NOT_FOUND: errno.ENOENT,
    wire.Code.PERMISSION_DENIED: errno.EACCES,
    wire.Code.RESOURCE_EXHAUSTED: errno.EFBIG,
    wire.Code.INVALID_ARGUMENT: errno.EINVAL,
}


def stat(url: str) -> wire.Head | None:
    """`is_folder`, or else `size`; None if nothing is there."""
    try:
        return _ask("stat", url)[0]
    except FileNotFoundError:
        return None


def names(folder: str) -> list[str]:
    return _ask("names", folder)[0]["names"]


def walk(folder: str) -> dict[str, tuple[int, float]]:
    """The size and time of every object below `folder`, by relative name."""
    files = _ask("walk", folder)[0]["files"]
    return {name: (each["size"], each["modified_nanos"] / 1e9) for name, each in files.items()}


def read(url: str, max_bytes: int) -> bytes:
    return _ask("get", url, max_bytes=max_bytes)[1]


class Download(io.RawIOBase):
    """An object as a file, in which each read is a request."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._size: int = _ask("stat", url)[0].get("size", 0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        if (size := left if size < 0 else min(size, left)) <= 0:
            return b""
        contents = _ask("read", self._url, offset=self._position, size=size)[1]
        self._position += len(contents)
        return contents


def _ask(verb: str, url: str, **arguments: Any) -> tuple[wire.Head, bytes]:
    request = {"verb": verb, "url": url, "settings": places.route(url)["settings"], **arguments}
    try:
        head, body = _exchange(request)
    except ConnectionError:  # Such as when a job is preempted, and all its processes get SIGTERM.
        head, body = _exchange(request)
    if "code" in head:
        raise OSError(_ERRNO.get(head["code"], errno.EIO), f"{url}: {head['cause']}")
    return head, body


def _exchange(request: wire.Head) -> tuple[wire.Head, bytes]:
    """After a ConnectionError, the next call has a new gateway."""
    process, door = _gateway(os.getpid())
    line, theirs = socket.socketpair()
    with line:
        try:
            with theirs:
                socket.send_fds(door, [b"\0"], [theirs.fileno()])
            wire.send(line, request)
            return wire.receive(line)
        except ConnectionError:
            process.kill()
            process.wait()
            if _gateway(os.getpid())[0] is process:
                _gateway.cache_clear()
            raise


@functools.cache
def _gateway(pid: int) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    door, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            places.command(),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    return process, door
