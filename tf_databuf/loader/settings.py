"""Names a place in a module, so that a worker can find it again after importing the module."""

import functools
import importlib
import pathlib
import sys
import types
from typing import Any, NamedTuple

SCALARS = (type(None), bool, int, float, str, bytes, pathlib.PurePath)
MISSING: Any = object()


class Address(NamedTuple):
    module: str
    steps: tuple[tuple[bool, str], ...] = ()  # Whether it is a dict's key, and the name.

    def __str__(self) -> str:
        steps = (f"[{name!r}]" if is_key else f".{name}" for is_key, name in self.steps)
        return self.module + "".join(steps)

    def attribute(self, name: str) -> "Address":
        return Address(self.module, (*self.steps, (False, name)))

    def item(self, key: str) -> "Address":
        return Address(self.module, (*self.steps, (True, key)))

    def get(self) -> Any:
        """What is there in this process, or `MISSING`."""
        value: Any = importlib.import_module(self.module)
        for is_key, name in self.steps:
            if value is not MISSING:
                value = value.get(name, MISSING) if is_key else getattr(value, name, MISSING)
        return value

    def set(self, value: Any) -> None:
        *steps, (is_key, name) = self.steps
        owner = Address(self.module, tuple(steps)).get()
        if is_key:
            owner[name] = value
        else:
            setattr(owner, name, value)


def home_of(value: Any) -> Address | None:
    """From where a worker imports a module, class or function. None if it gets a copy instead."""
    is_module = isinstance(value, types.ModuleType)
    name = value.__name__ if is_module else value.__module__
    found = module = sys.modules.get(name)
    if module is None or name == "__main__" or cannot_be_imported(module):
        return None
    address = Address(name)
    for step in () if is_module else value.__qualname__.split("."):
        found, address = getattr(found, step, None), address.attribute(step)
    return address if found is value else None


def cannot_be_imported(module: types.ModuleType) -> bool:
    """True of a file that was loaded by its path, and of a script in a multiprocessing child."""
    if not str(getattr(module, "__file__", "")).endswith(".py") or module.__name__ == "__main__":
        return False
    return not _is_found(module.__name__.partition(".")[0], tuple(sys.path))


@functools.lru_cache(maxsize=1024)
def _is_found(package: str, path: tuple[str, ...]) -> bool:
    """`path` only keeps the cache fresh."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return any(finder.find_spec(package, None) for finder in finders)


def outline(value: Any) -> str:
    """What two processes can compare of any value. A function's pickle holds only its name."""
    if type(value) is types.FunctionType:
        return f"function {value.__code__.co_name}"
    return type(value).__name__
