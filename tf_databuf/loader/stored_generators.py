"""One interface to the kinds of generator object that a dataset may keep."""

import functools
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

MAX_GENERATORS = 1000  # Each costs every sample a few microseconds.

# `from random import choice` keeps a method of one of these.
_METHODS: Any = np.random.rand, random.random
GLOBAL_GENERATORS = tuple(method.__self__ for method in _METHODS)


class StoredGenerator(NamedTuple):
    path: str
    seed: Callable[[int], Any]  # Takes 128 random bits.
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def generator_types() -> tuple[type, ...]:
    kinds = [np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random]
    if tf := sys.modules.get("tensorflow"):
        kinds.append(tf.random.Generator)
    return tuple(kinds)


def _needs_seeding(generator: Any) -> bool:
    return generator not in GLOBAL_GENERATORS and not isinstance(generator, random.SystemRandom)


def adapt(generators: Mapping[str, Any]) -> list[StoredGenerator]:
    """Those that get seeded: none, if there are too many."""
    adapted = [_adapt(path, each) for path, each in generators.items() if _needs_seeding(each)]
    return adapted if len(adapted) <= MAX_GENERATORS else []


def unseeded(copied: Iterable[Any], found: Mapping[str, Any]) -> list[str]:
    """A notice, if workers get copies of generators that `adapt` leaves out."""
    # NumPy's generators each hold a BitGenerator, which isn't counted again.
    count = sum(not isinstance(each, np.random.BitGenerator) for each in copied)
    if count <= len(adapt(found)):
        return []
    return [
        f"DataLoader: not all of the {count} random generators in the dataset are seeded, so "
        "workers may repeat each other's draws. Keep them in attributes, lists or dicts, and no "
        f"more than {MAX_GENERATORS}, or draw from np.random."
    ]


def _adapt(path: str, generator: Any) -> StoredGenerator:
    if isinstance(generator, random.Random):
        return StoredGenerator(path, generator.seed, generator.getstate, generator.setstate)
    if isinstance(generator, np.random.RandomState):
        get_state = functools.partial(generator.get_state, legacy=False)
        return StoredGenerator(path, _legacy_seeder(generator), get_state, generator.set_state)
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        set_state = functools.partial(setattr, bits, "state")
        return StoredGenerator(path, _bits_seeder(bits), lambda: bits.state, set_state)
    return StoredGenerator(path, generator.reset_from_seed, generator.state.numpy, generator.reset)


def _legacy_seeder(generator: Any) -> Callable[[int], Any]:
    name = generator.get_state(legacy=False)["bit_generator"]
    if name == "MT19937":
        return lambda value: generator.seed(value & 0xFFFFFFFF)
    return lambda value: generator.set_state(getattr(np.random, name)(value).state)


def _bits_seeder(bits: Any) -> Callable[[int], Any]:
    if type(bits) is not np.random.PCG64:
        return lambda value: setattr(bits, "state", type(bits)(value).state)
    state: Any = np.random.PCG64(0).state

    def seed(value: int) -> None:  # The default kind. Making a new one takes ten times as long.
        state["state"]["state"] = value
        bits.state = state

    return seed
