"""The process that speaks to object stores for another. See kernels/core/cloud/gateway.h."""

import contextlib
import os
import resource
import socket
import threading

from tf_databuf.cloud import failures, wire
from tf_databuf.cloud.verbs import Verbs


def main() -> None:
    """Serves each line that arrives through standard input, until that closes."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for inherited in map(int, os.listdir("/proc/self/fd")):
        if inherited > 2:  # It may be a lock, or a pipe whose end someone waits for.
            with contextlib.suppress(OSError):
                os.close(inherited)
    door = socket.socket(fileno=0)
    while (message := socket.recv_fds(door, 1, 1))[0]:
        for line in message[1]:
            threading.Thread(target=_serve, args=(line,), daemon=True).start()
    os._exit(0)  # Nobody is left to want what is under way.


def _serve(descriptor: int) -> None:
    verbs = Verbs()
    with socket.socket(fileno=descriptor) as line, contextlib.suppress(ConnectionError):
        while True:
            wire.send(line, *_answer(verbs, *wire.receive(line)))


def _answer(verbs: Verbs, head: wire.Head, body: bytes) -> tuple[wire.Head, bytes]:
    try:
        return verbs.answer(head, body)
    except BaseException as error:  # Rust's panics are no Exception.
        cause = failures.cause_of(error, head["settings"])
        return {"code": failures.code_of(error), "cause": cause}, b""
