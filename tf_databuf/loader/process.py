"""Starts and ends one worker process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tf_databuf.cloud import places
from tf_databuf.loader.channel import ParentEnd
from tf_databuf.loader.memory import Segment, anonymous_file
from tf_databuf.loader.progress import Progress

# A new interpreter, rather than multiprocessing's: that would fork TensorFlow's threads, or
# else run the user's main module again.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[6:]; "
    "from tf_databuf.loader.serve import main; main(*map(int, sys.argv[1:6]))"
)
_PACKAGE_ROOT = str(Path(__file__).absolute().parents[2])

# Otherwise glibc returns each batch's samples to the kernel, and faults the pages in again.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
# If the user's code imports TensorFlow, it must not claim the memory of the trainer's GPU.
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def inheritance() -> tuple[object, ...]:
    """What a process that was started now would take from this one."""
    folder = os.stat(os.curdir)
    return folder.st_dev, folder.st_ino, list(sys.path), {**os.environ, **places.for_a_worker()}


class Process:
    """A running worker. It leads a session of its own, so Ctrl-C reaches only the parent."""

    def __init__(self, number: int) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            page = theirs.enter_context(anonymous_file(Progress.SIZE))
            self.progress = Progress(Segment(page.fileno()).view())
            self.progress.begin_start_up()

            our_end, their_end = socket.socketpair()
            theirs.enter_context(their_end)
            self.channel = ParentEnd(our_end)
            ours.callback(self.channel.close)

            lifeline, held_end = os.pipe()
            theirs.callback(os.close, lifeline)
            ours.callback(os.close, held_end)

            descriptors = (lifeline, their_end.fileno(), page.fileno())
            arguments = map(str, (os.getpid(), number, *descriptors, *sys.path, _PACKAGE_ROOT))
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                env={**_KEEP_HEAP, **os.environ, **places.for_a_worker(), **_NO_GPU},
                pass_fds=descriptors,
                start_new_session=True,
            )
            self._resources = ours.pop_all()

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def hang_up(self) -> None:
        """Asks the worker to leave after its current sample."""
        self.progress.cancel_before(sys.maxsize)
        self.channel.close()

    def end(self, patience: float) -> str:
        """Kills the worker and its children after `patience` seconds, and says how it ended."""
        with self._resources:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(patience)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                code = self._process.wait()
        if code >= 0:
            return f"exit code {code}"
        return next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
