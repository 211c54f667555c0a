"""Holds SIGTERM and SIGINT back until the run is saved."""

import signal
import threading
from typing import Any


class DeferredSignals:
    """Inside a `with` block the first signal is only noted. A second one acts at once.

    Python runs handlers in the main thread only, so in any other this holds nothing back.

    Attributes:
        pending: the number of the signal that waits, or 0.
    """

    def __init__(self) -> None:
        self.pending = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                # None stands for a handler in C, which could not be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self.pending = self.pending, 0
        if number:
            signal.raise_signal(number)

    def deliver(self, number: int) -> None:
        """Lets the signal do what it normally does. If that returns, signals are held again."""
        self.pending = number
        self.__exit__()
        self.__enter__()

    def _note(self, number: int, _: object) -> None:
        if self.pending:
            self.deliver(number)
        else:
            self.pending = number
