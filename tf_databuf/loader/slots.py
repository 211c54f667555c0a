"""Decides which shared memory a worker may write its next batch to."""

import weakref
from typing import Any

import numpy as np

from tf_databuf.loader import forks
from tf_databuf.loader.memory import Segment, private_copy

_MAX_AWAITED = 8
_MAX_MAPPINGS = 4096  # Linux allows a process 65,530 by default.


class Slots:
    """The parent's record of one worker's segments, which both know by number.

    A slot is taken for a task, lent to the user as a batch, and free again once the batch's last
    tensor is gone. If the user keeps many batches, the oldest get to keep their segments, and
    the worker makes new ones: it never waits, and never overwrites a batch that is in use.
    """

    def __init__(self) -> None:
        self._count = 0
        self._segments: dict[int, Segment] = {}
        self._free: list[int] = []
        self._lent: dict[int, tuple[weakref.ref[Any], int]] = {}  # With the count of forks.

    def take(self) -> tuple[int, bool]:
        """A slot for a task, and whether the worker may reuse the segment that it has there."""
        for slot in [slot for slot, (view, _) in self._lent.items() if view() is None]:
            if self._lent.pop(slot)[1] != forks.count:  # A child may still hold the batch.
                del self._segments[slot]
            self._free.append(slot)
        if self._free:
            slot = self._free.pop()
        elif len(self._lent) >= _MAX_AWAITED:
            slot = next(iter(self._lent))
            del self._lent[slot], self._segments[slot]
        else:
            slot, self._count = self._count, self._count + 1
        return slot, slot in self._segments

    def lend(self, slot: int, size: int, new_segment: Segment | None) -> np.ndarray | None:
        """The `size` bytes that the worker has written to `slot`, if any."""
        if new_segment:
            self._segments[slot] = new_segment
        if not size:
            self._free.append(slot)
            return None
        memory = self._segments[slot].view(size)
        self._lent[slot] = weakref.ref(memory.base), forks.count
        return memory if len(Segment.mapped) <= _MAX_MAPPINGS else private_copy(memory.data)
