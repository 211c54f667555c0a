"""Keeps Ctrl-C out of the moments in which a new process or descriptor has no owner yet."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Handles a SIGINT at the end of the block, which therefore must be short."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    # A signal mask won't do: another thread would take the signal and pass it to this one.
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
