"""Seeds NumPy's and Python's global generators, and hides that from the caller."""

import contextlib
import hashlib
import random
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.random  # Or else NumPy loads it within the first sample's timeout.


def seeder(seed: int, epoch: int) -> Callable[[int], None]:
    """A function that seeds both generators for one index. Checkpoints rely on its values."""
    digest = hashlib.sha256(struct.pack("<qq", seed, epoch)).digest()
    stride, start = struct.unpack_from("<QQ", digest)
    # NumPy seeds six times faster from 32 bits than from more. An odd stride makes sure that
    # those bits still differ for all the samples of an epoch.
    stride |= 1

    def seed_for(index: int) -> None:
        value = start + stride * index
        np.random.seed(value & 0xFFFFFFFF)
        random.seed(value)

    return seed_for


class RandomState:
    """The state of both generators at the moment of construction."""

    def __init__(self) -> None:
        self._numpy: Any = np.random.get_state(legacy=False)
        self._python = random.getstate()

    def restore(self) -> None:
        np.random.set_state(self._numpy)
        random.setstate(self._python)


@contextlib.contextmanager
def preserved_random_state() -> Iterator[None]:
    state = RandomState()
    try:
        yield
    finally:
        state.restore()
