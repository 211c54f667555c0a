"""What a process holds, according to Linux's /proc."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def _status(pid):
    """A process's state and parent."""
    with contextlib.suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "X", None


def is_running(pid):
    return _status(pid)[0] not in "XZ"


def children():
    """Zombies included."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if _status(pid)[1] == os.getpid()}


def shared_ranges(pid="self"):
    """The addresses at which a loader's shared memory is mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if "memfd:tf_databuf" in line)
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def threads():
    return set(os.listdir("/proc/self/task"))


def holdings(older_threads=frozenset()):
    """Threads that earlier work has left behind may end at any time, and so can be left out."""
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(threads() - older_threads),
        "children": len(children()),
        "mappings": len(shared_ranges()),
        "shared bytes": sum(map(len, shared_ranges())),
    }
