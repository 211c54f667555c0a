"""What a worker is doing, in three integers that outlive it."""

from typing import Any

# Values of `Progress.item` besides the index of a sample.
STARTING = -1
BATCHING = -2

START_UP = "a worker's start-up"  # How errors name `STARTING`.

_TASK, _ITEM, _FIRST_WANTED = range(3)


class Cancelled(Exception):
    """Nobody wants the batch that is being made."""


class Progress:
    """A view of memory that a worker and its parent share. Each integer has one writer."""

    SIZE = 3 * 8

    def __init__(self, memory: Any) -> None:
        self._words = memoryview(memory)[: self.SIZE].cast("q")

    @property
    def task(self) -> int:
        return self._words[_TASK]

    @property
    def item(self) -> int:
        return self._words[_ITEM]

    @property
    def is_cancelled(self) -> bool:
        return self._words[_TASK] < self._words[_FIRST_WANTED]

    def begin_start_up(self) -> None:
        self._words[_ITEM] = STARTING

    def begin(self, task: int) -> None:
        self._words[_ITEM] = BATCHING
        self._words[_TASK] = task

    def reach(self, item: int) -> None:
        """Notes that work on `item` begins, or raises `Cancelled`."""
        words = self._words
        if words[_TASK] < words[_FIRST_WANTED]:
            raise Cancelled
        words[_ITEM] = item

    def cancel_before(self, task: int) -> None:
        self._words[_FIRST_WANTED] = task
