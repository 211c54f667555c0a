"""The saves that are in flight in this process: at most one for each folder."""

import os
import signal
import threading
import traceback
from collections.abc import Callable

from absl import logging

_failures: dict[str, Exception] = {}  # By folder, until they are raised.


class _Save(threading.Thread):
    def __init__(self, folder: str, save: Callable[[], None]) -> None:
        super().__init__(target=save, name="tf_databuf save", daemon=False)
        self.folder = folder
        # Ctrl-C during `join` can mark a thread as ended, and then exit would not wait for it.
        self.finished = threading.Event()

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            # The program may end without another call that could raise it.
            logging.error("The save into %s has failed: %s", self.folder, error)
            traceback.clear_frames(error.__traceback__)  # They hold the tensors.
            _failures[self.folder] = error
        finally:
            self.finished.set()


def start(folder: str, save: Callable[[], None]) -> None:
    """Runs `save` in a thread, which exit and SIGTERM wait for. Call `wait` first."""
    if threading.main_thread().is_alive():
        _replace_sigterm(signal.SIG_DFL, _end_after_the_saves)
        _Save(folder, save).start()
    else:  # Python is exiting, and waits for no new thread.
        save()


def settle(folder: str | None = None) -> None:
    """Waits for the folder's save, or for all, and leaves a failure for `wait`."""
    for save in _in_flight():
        if folder in (None, save.folder):
            save.finished.wait()


def wait(folder: str) -> None:
    """Waits for the folder's save, and raises its failure, once."""
    settle(folder)
    if not _in_flight():
        _replace_sigterm(_end_after_the_saves, signal.SIG_DFL)
    if folder in _failures:
        raise _failures.pop(folder)


def _in_flight() -> list[_Save]:
    """Not one that has yet to start: a signal's handler may have interrupted its `start`."""
    saves = (thread for thread in threading.enumerate() if isinstance(thread, _Save))
    return [save for save in saves if save.ident is not None and not save.finished.is_set()]


def _end_after_the_saves(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second one acts at once.
    settle()
    signal.raise_signal(number)


def _replace_sigterm(old: object, new: Callable[[int, object], None] | signal.Handlers) -> None:
    """A program's own handler stays. Only the main thread may set one."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is old:
        signal.signal(signal.SIGTERM, new)


def _leave_to_the_parent() -> None:
    _failures.clear()
    _replace_sigterm(_end_after_the_saves, signal.SIG_DFL)


os.register_at_fork(after_in_child=_leave_to_the_parent)
