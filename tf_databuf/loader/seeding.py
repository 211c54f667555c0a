"""Seeds the global generators and those that the user's code keeps, and hides that from the caller.

Checkpoints rely on the values of the seeds.
"""

import contextlib
import hashlib
import json
import random
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.random  # Or else NumPy loads it within the first sample's timeout.

from tf_databuf.loader.stored_generators import StoredGenerator


def seeder(seed: int, epoch: int, stored: Sequence[StoredGenerator] = ()) -> Callable[[int], None]:
    """A function that seeds the global generators, and the `stored` ones, for one index."""
    digest = hashlib.sha256(struct.pack("<qq", seed, epoch)).digest()
    stride, start = struct.unpack_from("<QQ", digest)
    # NumPy seeds six times faster from 32 bits than from more. An odd stride makes sure that
    # those bits still differ for all the samples of an epoch.
    stride |= 1

    def seed_for(index: int) -> None:
        value = start + stride * index
        np.random.seed(value & 0xFFFFFFFF)
        random.seed(value)
        if of_torch := _generator_of_torch():  # From NumPy's seed it would draw NumPy's bits.
            of_torch.manual_seed(~value & 0xFFFFFFFF)
        for generator in stored:
            generator.seed(_hash(f"{seed} {epoch} {index} {generator.path}"))

    return seed_for


def branch_off(stored: Sequence[StoredGenerator], seed: int, epoch: int) -> None:
    """Gives each generator a stream that follows from its state and `epoch`, if that isn't 0."""
    for generator in stored if epoch else ():
        state = json.dumps(generator.get_state(), default=np.ndarray.tolist, sort_keys=True)
        generator.seed(_hash(f"{seed} {epoch} {state}"))


def _generator_of_torch() -> Any:
    """The global one, from which torchvision augments. None unless the program has imported it."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _hash(text: str) -> int:
    digest = hashlib.blake2s(text.encode(errors="replace"), digest_size=16).digest()
    return int.from_bytes(digest, "little")


class RandomState:
    """The state of the global generators and the `stored` ones at the moment of construction."""

    def __init__(self, stored: Sequence[StoredGenerator]) -> None:
        self._numpy: Any = np.random.get_state(legacy=False)
        self._python = random.getstate()
        others = [*stored, *filter(None, [_generator_of_torch()])]
        self._others = [(generator, generator.get_state()) for generator in others]

    def restore(self) -> None:
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        for generator, state in self._others:
            generator.set_state(state)


@contextlib.contextmanager
def preserved_random_state(stored: Sequence[StoredGenerator]) -> Iterator[None]:
    state = RandomState(stored)
    try:
        yield
    finally:
        state.restore()
