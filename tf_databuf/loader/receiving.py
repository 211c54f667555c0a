"""A worker's side of a shipment: it makes its modules and its source what the parent's are."""

import contextlib
import inspect
import mmap
import pickle
import sys
from typing import Any

from tf_databuf.loader.memory import Segment
from tf_databuf.loader.pickling import pack, unpack
from tf_databuf.loader.settings import MISSING, Address, outline
from tf_databuf.loader.shipping import TRAILER, has_identity, holds


class Receiver:
    """Leaves alone what hasn't changed, so that the worker keeps its caches and open files."""

    def __init__(self) -> None:
        self.source: Any = None
        self.notices: dict[Address, str] = {}
        self._versions: dict[Address | None, int] = {}

    def receive(self, descriptors: list[int]) -> bool:
        """Says whether `source` is a new one."""
        files = [Segment(each, mmap.MAP_PRIVATE).view().data for each in descriptors]
        (table_start,) = TRAILER.unpack(files[-1][-TRAILER.size :])
        sys.argv, table = pickle.loads(files[-1][table_start:])
        earlier, self._versions = self._versions, {}  # After a failure, all is done again.
        shared: dict[int, Address] = {}
        source = self.source
        for address, entry in table.items():
            parts = [files[number][start:end] for number, start, end in entry.spans]
            is_stale = earlier.get(address) != entry.version
            if address is None:
                self.source = unpack(parts) if is_stale else source
                continue
            if is_stale:
                self._apply(address, parts, entry.outline, shared)
            with contextlib.suppress(Exception):
                if parts and has_identity(value := address.get()):
                    shared.setdefault(id(value), address)
                    if is_stale:
                        earlier = {}  # What follows may refer to the object that was there.
        self._versions = {address: entry.version for address, entry in table.items()}
        return self.source is not source

    def _apply(
        self, address: Address, parts: list[memoryview], expected: str, shared: dict[int, Address]
    ) -> None:
        self.notices.pop(address, None)
        try:
            value = address.get()
        except Exception:
            return  # Code that needs the module will fail to import it too.
        try:
            if parts and not _is_pickled_in(parts, value, shared):
                address.set(value := unpack(parts))
                if not inspect.isfunction(value):
                    return
            if value is MISSING or outline(value) == expected:
                return
            reason = f"it is a {expected} that can't be pickled, and they have a {outline(value)}"
        except Exception as error:
            reason = f"unpickling it raises {error!r}"
        self.notices[address] = (
            f"DataLoader: workers have {address} as importing its module leaves it, and not as "
            f"this process has it: {reason}. Set it in a worker_init_fn, or load without workers."
        )


def _is_pickled_in(parts: list[memoryview], value: Any, shared: dict[int, Address]) -> bool:
    try:
        own = [] if value is MISSING else pack(value, shared).parts
    except Exception:
        return False
    return len(own) == len(parts) and all(map(holds, parts[1:], own[1:]))
