"""Digests a Python function together with everything that it can reach."""

import copyreg
import hashlib
from collections.abc import Iterable, Sized
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tf_databuf.snapshots.keys import bytecode, named_values, ownership
from tf_databuf.snapshots.keys.named_values import NamedValues, member, variable
from tf_databuf.snapshots.keys.own_keys import own_key
from tf_databuf.snapshots.keys.stand_ins import stand_in

_PLAIN = frozenset({type(None), type(...), type(NotImplemented), bool, int, float, complex, str})
_ARRAY_CHUNK_ITEMS = 1 << 20
_MAX_PATH_SHOWN = 6

# Entries of a class that say nothing about what it does, or that come and go.
_BOOKKEEPING = frozenset(
    {
        *("__module__", "__qualname__", "__doc__", "__dict__", "__weakref__", "__firstlineno__"),
        *("__annotations__", "__annotate_func__", "__orig_bases__", "__parameters__"),
        *("__slotnames__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"),
    }
)


def digest_function(function: Any, named: NamedValues | None = None) -> tuple[str, str]:
    """The digest of a callable, and the name of the first function of the user's behind it.

    `named` gets the digests of the values that it reaches.

    Raises:
        ValueError: it reaches a value that has no digest.
    """
    walk = _Walk(named or NamedValues())
    try:
        digest = walk.finish(walk.digest(function))
    except Exception as error:  # Objects are asked for their state, and can raise anything.
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        path = "".join([step for step in walk.path if step][:_MAX_PATH_SHOWN]).lstrip(" >.")
        raise ValueError(
            f"The snapshot's key cannot cover {path or 'a Python function'}, of type "
            f'{walk.last_type.__name__} ({reason}). Pass key="a-name", and change that name '
            "whenever the data changes, or give that object a key with tdb.keyed(object, key)."
        ) from None
    return digest.hex()[:32], walk.first_name or "(from a library)"


def _combine(*parts: object) -> bytes:
    """For parts whose repr() is exact."""
    return hashlib.sha256(ascii(parts).encode()).digest()


def _is_own(function: FunctionType) -> bool:
    return ownership.is_own_file(function.__code__.co_filename)


class _Walk:
    def __init__(self, named: NamedValues) -> None:
        self._named: NamedValues | None = named  # None inside a value that counts as one.
        self.path: list[str] = []  # Left as it is by an exception.
        self.last_type: type = object
        self.first_name = ""
        # Holding the values keeps their ids from being used again.
        self._digests: dict[int, tuple[object, bytes]] = {}
        # Names matter only where some code or data spells them out, which is known at the end.
        self._words: set[str] = set()
        self._modules: list[ModuleType] = []
        self._parameters: list[tuple[str, ...]] = []

    def digest(self, value: Any, name: str = "") -> bytes:
        """`name` is the step that leads to `value` in a path, if it has one."""
        if type(value) is FunctionType and not name and _is_own(value):
            name = variable(value.__name__)
        if type(value) in _PLAIN:
            if type(value) is str and value.isidentifier():
                self._words.add(value)
            digest = _combine(hex(value), "int") if type(value) is int else _combine(value)
        elif id(value) in self._digests:
            return self._digests[id(value)][1]
        else:
            self._digests[id(value)] = value, _combine("cycle", len(self.path))
            self.path.append(name)
            self.last_type = type(value)
            digest = self._compound(value)
            self._digests[id(value)] = value, digest
            self.path.pop()
        if name and self._named:
            self._named.note((*filter(None, self.path), name), digest)
        return digest

    def finish(self, digest: bytes) -> bytes:
        """Adds the members of the user's modules, and the parameters, that something names."""
        members: dict[tuple[int, str], bytes] = {}
        while named := [
            (number, name)
            for number, module in enumerate(self._modules)
            for name in sorted(self._words & vars(module).keys())
            if (number, name) not in members and not name.startswith("__")
        ]:
            for number, name in named:
                module = self._modules[number]
                members[number, name] = self.digest(
                    vars(module)[name], module.__name__ + member(name)
                )
        keywords = [[name * (name in self._words) for name in some] for some in self._parameters]
        return _combine(digest, members, keywords)

    def _all(self, values: Iterable[Any]) -> bytes:
        hashed = hashlib.sha256()
        for value in values:
            hashed.update(self.digest(value))
        return hashed.digest()

    def _mapping(self, items: Iterable[tuple[Any, Any]]) -> bytes:
        hashed, named = hashlib.sha256(), self._named
        if isinstance(items, Sized) and len(items) > named_values.MAX_ENTRIES:
            self._named = None
        for key, value in items:
            hashed.update(
                self.digest(key) + self.digest(value, member(key) if type(key) is str else "")
            )
        self._named = named
        return hashed.digest()

    def _compound(self, value: Any) -> bytes:
        kind = type(value)
        if (key := own_key(value)) is not None:
            return _combine("own key", self._all([kind, *key]))
        if kind in (bytes, bytearray):
            return _combine(kind.__name__, hashlib.sha256(value).digest())
        if kind in (list, tuple):
            return _combine(kind.__name__, self._all(value))
        if kind is dict:
            return _combine("dict", self._mapping(value.items()))
        if kind in (set, frozenset):
            return _combine("set", sorted(self.digest(member) for member in value))
        if kind in (np.ndarray, np.memmap):
            return self._array(value)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if (parts := stand_in(value)) is not None:
            return _combine(parts[0], self._all(parts[1:]))
        return self._object(value)

    def _array(self, array: np.ndarray) -> bytes:
        if array.dtype.hasobject:
            return _combine("array", array.shape, self._all(array.ravel().tolist()))
        hashed = hashlib.sha256()
        items = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for start in range(0, array.size, _ARRAY_CHUNK_ITEMS):
            hashed.update(items[start : start + _ARRAY_CHUNK_ITEMS].tobytes())
        return _combine("array", array.shape, str(array.dtype), hashed.digest())

    def _object(self, value: Any) -> bytes:
        reducer: Any = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return _combine("global", getattr(value, "__module__", None), recipe)
        make, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if isinstance(value, set | frozenset):
            arguments = frozenset(value)
        parts = self._all([type(value), make, arguments, state])
        return _combine("object", parts, self._all(items or ()), self._mapping(pairs or ()))

    def _class(self, cls: type) -> bytes:
        if not ownership.is_own_class(cls):
            return _combine("class", str(cls.__module__).partition(".")[0], cls.__qualname__)
        members = sorted(item for item in vars(cls).items() if item[0] not in _BOOKKEEPING)
        return _combine("own class", self._all(cls.__bases__), self._mapping(members))

    def _module(self, module: ModuleType) -> bytes:
        if not ownership.is_own_module(module):
            return _combine("module", vars(module).get("__name__"))
        self._modules.append(module)
        return _combine("own module", len(self._modules))

    def _function(self, function: FunctionType) -> bytes:
        code = function.__code__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                cells[name] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                cells[name] = None
        if not _is_own(function):
            if (public := ownership.library_name(function)) is not None:
                return _combine("function", public)
            # A library's wrapper, which may well hold a function of the user's.
            return _combine("closure", code.co_name, self._all(cells.values()))

        self.first_name = self.first_name or function.__name__
        program = bytecode.read(code)
        used = sorted(cells, key=program.variables.__getitem__)
        attributes = {
            name: value
            for name, value in vars(function).items()
            if not name.startswith(("ag_", "autograph_", "__"))
        }
        return _combine(
            self._code(code, program, function.__globals__),
            [self.digest(cells[name], variable(name)) for name in used],
            self._all([function.__defaults__, function.__kwdefaults__, attributes]),
        )

    def _code(self, code: CodeType, program: bytecode.Program, scope: dict[str, Any]) -> bytes:
        self._parameters.append(bytecode.parameters_of(code))
        steps = []
        for place, (operation, argument) in enumerate(program.steps):
            if isinstance(argument, CodeType):
                part = self._code(argument, bytecode.read(argument, program.variables), scope)
            elif operation in ("LOAD_GLOBAL", "LOAD_NAME") and argument in scope:
                part = _combine("global", self.digest(scope[argument], variable(argument)))
            elif operation == "IMPORT_NAME":
                level, names = (step.argument for step in program.steps[place - 2 : place])
                part = self._all([argument, *ownership.own_imports(argument, names, level, scope)])
            else:
                part = self.digest(argument)
            steps.append((operation, part))
        return _combine(program.outline, steps)
