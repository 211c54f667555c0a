"""Objects that hand out their state as a nest, and take it back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tf_databuf.training.nests import stored
from tf_databuf.training.staging import Staging

# PyTorch's modules, optimizers and schedulers; its generators, and Grain's iterators.
_METHODS = (("state_dict", "load_state_dict"), ("get_state", "set_state"))


class Stateful(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], object]


def methods_of(value: Any) -> Stateful | None:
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
