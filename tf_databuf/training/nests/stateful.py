"""Objects that hand out their state as a nest, and take it back."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_databuf.checks import is_a
from tf_databuf.training.nests import stored
from tf_databuf.training.saving.staging import Staging

_METHODS = (
    ("state_dict", "load_state_dict"),  # PyTorch's modules, optimizers and schedulers.
    ("get_state", "set_state"),  # Its generators, Grain's iterators, and np.random.
    ("getstate", "setstate"),  # Python's random.
)
_OF_KERAS = (("Layer",), ("Metric",), ("Optimizer",), ("Variable",), ("random", "SeedGenerator"))


class Stateful(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], object]


def methods_of(value: Any) -> Stateful | None:
    # First, since on PyTorch a layer's state dict has names that differ from model to model.
    if any(is_a(value, "keras", *names) for names in _OF_KERAS):
        from tf_databuf.training.nests import of_keras  # It imports Keras.

        return Stateful(
            functools.partial(of_keras.state_of, value), functools.partial(of_keras.put, value)
        )
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Stateful(lambda: bits.state, functools.partial(setattr, bits, "state"))
    for names in () if isinstance(value, type) else _METHODS:
        methods: list[Any] = [getattr(value, name, None) for name in names]
        if all(map(callable, methods)):
            return Stateful(*methods)
    return None


class Restoration:
    """Loads objects, which it knows by their places, so that it can be undone."""

    def __init__(self, objects: Mapping[str, Stateful]) -> None:
        self._objects = objects
        self._present = {place: each.get() for place, each in objects.items()}
        # A module's state shares memory with its parameters.
        self._before = stored.Copied(self._present, Staging())
        self._touched: list[str] = []

    def load(self, nests: stored.Nests) -> None:
        """An object's refusal is a ValueError."""
        for place, each in self._objects.items():
            state = nests.get(place, self._present[place], is_strict=False)
            self._touched.append(place)
            try:
                each.put(state)
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                raise ValueError(f"{place} refuses its state: {error}") from error

    def put_back(self) -> None:
        for place in self._touched:
            self._objects[place].put(self._before.get(place, self._present[place], is_strict=False))
