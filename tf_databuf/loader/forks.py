"""What a loader has to know of `os.fork`, whose child has a copy of it but none of its threads."""

import os
import threading

count = 0  # Of the forks that this process and its ancestors have made.


def _note_fork() -> None:
    global count
    count += 1


os.register_at_fork(before=_note_fork)


class ForkSafeLock:
    """A reentrant lock that is free in a child, whichever thread held it at the fork."""

    def __init__(self) -> None:
        self._locks = {os.getpid(): threading.RLock()}

    def get(self) -> "threading.RLock":
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())
