"""Keeps Ctrl-C out of where it would leak something, and lets it end a wait in tf.data's threads.

Python raises KeyboardInterrupt only once the main thread is back from the op that it is in, and
that op may be waiting for the loader. So the loader has to notice the signal itself, and give up.
"""

import contextlib
import os
import queue
import select
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_CHECK_SECONDS = 0.05
_GRACE_SECONDS = 0.25  # For an op to end by itself.

_pipe: tuple[int, int] | None = None
_is_held_up = False
_callers: "weakref.WeakSet[Caller]" = weakref.WeakSet()


class Interrupted(RuntimeError):
    def __str__(self) -> str:
        return "DataLoader: Ctrl-C has ended this pass. Iterate over the dataset anew."


@contextlib.contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Handles a SIGINT at the end of the block, in which a process or descriptor has no owner."""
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


def listen() -> None:
    """Has no effect outside the main thread, or if an event loop listens for signals already."""
    global _pipe
    if threading.current_thread() is not threading.main_thread():
        return
    if _pipe is None:
        _pipe = os.pipe()
        os.set_blocking(_pipe[1], False)
        threading.Thread(target=_watch, args=_pipe[:1], name="tdb Ctrl-C", daemon=True).start()
    earlier = signal.set_wakeup_fd(_pipe[1], warn_on_full_buffer=False)
    if earlier not in (-1, _pipe[1]):
        signal.set_wakeup_fd(earlier)


class Caller:
    """Makes calls in a thread of its own, since only then can it walk away from any of them."""

    def __init__(self, scope: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        """The thread enters `scope`, and ends with this object."""
        self._calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
        self._has_given_up = False
        arguments = scope, self._calls, self._outcomes
        threading.Thread(target=_serve, args=arguments, name="tdb pass", daemon=True).start()
        weakref.finalize(self, self._calls.put, None).atexit = False
        _callers.add(self)
        if _pipe:
            with contextlib.suppress(BlockingIOError):
                os.write(_pipe[1], b"\0")  # Wakes `_watch`.

    def call(self, function: Callable[[], Any], give_up: Callable[[], None]) -> Any:
        """Once it has called `give_up`, it always raises: tf.data would at once wait again."""
        if not self._has_given_up:
            self._calls.put(function)
            while not _is_held_up:
                try:
                    has_returned, *outcome = self._outcomes.get(timeout=_CHECK_SECONDS)
                except queue.Empty:
                    continue
                if has_returned:
                    return outcome[0]
                raise outcome.pop()  # A variable would be in a cycle with the traceback.
            self._has_given_up = True
            give_up()
        raise Interrupted


def _serve(scope: Any, calls: Any, outcomes: Any) -> None:
    with scope():
        while function := calls.get():
            try:
                outcomes.put((True, function()))
            except BaseException as error:
                outcomes.put((False, error))
            del function


def _watch(signals: int) -> None:
    poll = select.poll()
    poll.register(signals, select.POLLIN)
    while True:
        # Taken before the signal: after it, the script may have caught it and begun another op.
        place = _place_of_main_thread()
        if poll.poll(1000 * _CHECK_SECONDS if _callers else None):
            # Another handler may only note the signal, and expect the step to go on.
            is_ctrl_c = signal.SIGINT in os.read(signals, 256)
            if is_ctrl_c and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                _follow_main_thread(place)


def _follow_main_thread(place: object) -> None:
    global _is_held_up
    deadline = time.monotonic() + _GRACE_SECONDS
    while place and _place_of_main_thread() == place:
        _is_held_up = time.monotonic() > deadline
        time.sleep(_CHECK_SECONDS / 5)
    _is_held_up = False


def _place_of_main_thread() -> object:
    """It holds no frame, which would keep the script's variables alive."""
    frame, place = sys._current_frames().get(threading.main_thread().ident or 0), []
    while frame:
        place.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return place


def _forget_the_parents_pipe() -> None:
    global _pipe, _is_held_up
    if _pipe:
        if (earlier := signal.set_wakeup_fd(-1)) != _pipe[1]:
            signal.set_wakeup_fd(earlier)
        for end in _pipe:
            os.close(end)
    _pipe, _is_held_up = None, False


os.register_at_fork(after_in_child=_forget_the_parents_pipe)
