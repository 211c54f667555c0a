"""Finds the state that the user's code can get at: generator objects, and settings in modules.

It follows attributes, items, closures, and the names that occur in the user's own code. It calls
none of that code, and needs nothing to be picklable.
"""

import collections
import contextlib
import dis
import enum
import functools
import gc
import itertools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tf_databuf.loader.settings import SCALARS, Address, home_of
from tf_databuf.loader.stored_generators import generator_types

# A long list holds samples, and looking at all of them would hold up each epoch.
_MAX_ITEMS = 1024
_MAX_OBJECTS = 50_000

_LIBRARIES = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
    )
)


class Reach:
    """What can be reached from `root`, nearest first.

    Attributes:
        generators: by a path of names that is the same in every process.
        settings: the globals, class attributes and default arguments that a worker would otherwise
            have as importing leaves them.
        self_made: the globals that the code itself assigns, such as a file opened on first use.
    """

    def __init__(self, root: Any) -> None:
        self.generators: dict[str, Any] = {}
        self.settings: dict[Address, Any] = {}
        self.self_made: set[Address] = set()
        self._names: set[str] = set()
        self._latches: set[Address] = set()
        # Modules and classes, with the members that no code has named so far.
        self._namespaces: list[tuple[str, Address | None, dict[str, Any]]] = []
        self._seen: dict[tuple[int, bool], Any] = {}
        # A path, an object, and whether workers get the object by an import rather than as a copy.
        self._queue = collections.deque([("", root, False)])
        kinds = generator_types()
        while self._queue and len(self._seen) < _MAX_OBJECTS:
            path, value, imported = self._queue.popleft()
            if (id(value), imported) not in self._seen:
                self._seen[id(value), imported] = value
                if not issubclass(type(value), kinds):
                    self._visit(path, value, imported)
                elif (id(value), not imported) not in self._seen:
                    self.generators[path] = value
            if not self._queue:
                self._follow_names()
        for address in self._latches:
            if isinstance(self.settings.get(address), bool):
                del self.settings[address]

    def _visit(self, path: str, value: Any, imported: bool) -> None:
        kind = type(value)  # isinstance would ask a proxy for its `__class__`.
        if issubclass(kind, types.ModuleType):
            self._visit_module(value)
        elif issubclass(kind, type):
            self._visit_class(value, imported)
        elif kind is types.FunctionType:
            self._visit_function(path, value, imported)
        else:
            self._add(path, _parts(value), imported)

    def _add(self, path: str, parts: Iterable[tuple[Any, Any]], imported: bool) -> None:
        self._queue.extend(
            (f"{path}.{name}", part, imported) for name, part in parts if gc.is_tracked(part)
        )

    def _visit_module(self, module: types.ModuleType) -> None:
        members = _attributes(module)
        if is_own(members):
            self._namespaces.append((module.__name__, home_of(module), dict(members)))

    def _visit_class(self, cls: type, imported: bool) -> None:
        module = sys.modules.get(cls.__module__)
        if (module and not is_own(_attributes(module))) or issubclass(cls, enum.Enum):
            return
        home, members = home_of(cls), dict(vars(cls))
        methods = {name: value for name, value in members.items() if _is_descriptor(value)}
        parts = [*sorted(methods.items()), *enumerate(cls.__bases__)]
        self._add(cls.__name__, parts, imported or bool(home))
        for name, method in methods.items():
            if type(method) is not types.FunctionType:
                del members[name]
        self._namespaces.append((cls.__name__, home, members))

    def _visit_function(self, path: str, function: types.FunctionType, imported: bool) -> None:
        home, scope, code = home_of(function), function.__globals__, function.__code__
        imported = imported or bool(home)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self._add(path, [*cells, *vars(function).items()], imported)
        if not is_own(scope):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._take(path, home, name, defaults)

        usage, module_name = _usage(code), scope.get("__name__", "")
        self._names.update(usage.names)
        self._add("", _imported_by(usage.imports, scope.get("__package__") or ""), True)
        module = sys.modules.get(module_name)
        module_home = home_of(module) if imported and module else None
        if module_home and "globals" in usage.names:
            self._queue.append((module_name, module, True))
        for name in sorted(usage.read | usage.written):
            if name in scope:
                self._take(module_name, module_home, name, scope[name])
        if module_home:
            self.self_made.update(module_home.attribute(name) for name in usage.written)
            # After `if not ready: set_up(); ready = True`, a worker has yet to set up.
            self._latches.update(map(module_home.attribute, usage.latches))

    def _follow_names(self) -> None:
        """Scalars cost nothing, and are taken even unnamed, since `getattr` may ask for them."""
        for path, home, members in self._namespaces:
            for name in sorted(members):
                if name in self._names or issubclass(type(members[name]), SCALARS):
                    value = members.pop(name)
                    if not name.startswith("__"):
                        self._take(path, home, name, value)

    def _take(self, path: str, home: Address | None, name: str, value: Any) -> None:
        if home:
            self.settings[home.attribute(name)] = value
        self._add(path, [(name, value)], bool(home))


def is_own(scope: dict[str, Any]) -> bool:
    """Whether a module's globals are the user's, rather than Python's or an installed package's."""
    file = scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
    return _is_own_file(file) if isinstance(file, str) else scope.get("__name__") == "__main__"


@functools.cache
def _is_own_file(file: str) -> bool:
    return "site-packages" not in file and not os.path.realpath(file).startswith(_LIBRARIES)


def _attributes(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _is_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__get__")


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    kind: Any = type(value)
    if issubclass(kind, dict):
        for place, (key, item) in enumerate(list(itertools.islice(dict.items(value), _MAX_ITEMS))):
            yield key if type(key) is str else place, item
    for sequence in (list, tuple, collections.deque):
        if issubclass(kind, sequence):
            items = itertools.islice(sequence.__iter__(value), _MAX_ITEMS)
            yield from enumerate(list(filter(gc.is_tracked, items)))
    if kind in (dict, list, tuple):
        return
    yield from sorted(_attributes(value).items(), key=lambda item: str(item[0]))
    for name, slot in _slots(kind):
        with contextlib.suppress(AttributeError, ValueError):  # It is empty.
            yield name, slot.__get__(value)
    yield "__class__", kind


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    """These also lead into partials, bound methods, properties and cells."""
    return [
        (name, member)
        for cls in kind.__mro__
        for name, member in vars(cls).items()
        if type(member) is types.MemberDescriptorType
        or (type(member) is types.GetSetDescriptorType and name in ("__self__", "cell_contents"))
    ]


class _Usage(NamedTuple):
    names: list[str]  # Of globals and attributes, and strings that may be such names.
    read: set[str]  # Globals.
    written: set[str]
    latches: set[str]  # Read and written, and not as a switch is.
    imports: list[str]


@functools.lru_cache(maxsize=4096)
def _usage(code: types.CodeType) -> _Usage:
    operands = collections.defaultdict(set)
    names: set[str] = set()
    switches: set[str] = set()
    codes = [code]
    for inner in codes:
        codes += [each for each in inner.co_consts if isinstance(each, types.CodeType)]
        names.update(inner.co_names, [each for each in inner.co_consts if isinstance(each, str)])
        switches.update(_switches(inner))
        for instruction in dis.get_instructions(inner):
            if instruction.opcode in dis.hasname:
                operands[instruction.opname].add(instruction.argval)
    modules, members = operands["IMPORT_NAME"], operands["IMPORT_FROM"]
    imports = {f"{module}.{member}".strip(".") for module in modules for member in ("", *members)}
    read = operands["LOAD_GLOBAL"] | operands["LOAD_NAME"]
    written = operands["STORE_GLOBAL"]
    return _Usage(sorted(names), read, written, (written & read) - switches, sorted(imports))


def _switches(code: types.CodeType) -> Iterator[str]:
    """The globals that get an argument or a negation."""
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for value, store in itertools.pairwise(dis.get_instructions(code)):
        is_argument = value.opname.startswith("LOAD_FAST") and value.argval in arguments
        if store.opname == "STORE_GLOBAL" and (is_argument or value.opname == "UNARY_NOT"):
            yield store.argval


def _imported_by(imports: list[str], package: str) -> Iterator[tuple[str, Any]]:
    """The loaded modules that import statements inside a function may mean."""
    parts = package.split(".")
    for name, depth in itertools.product(imports, range(len(parts) + 1)):
        if module := sys.modules.get(".".join([*parts[:depth], name])):
            yield name, module
