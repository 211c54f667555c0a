"""What a function's code reads and writes."""

import contextlib
import dis
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any

# Methods that put something into an object, and get nothing out of it.
_OUTPUT = {"add", "append", "extend", "put", "update", "write"}


def outer_values(function: types.FunctionType) -> dict[str, Any]:
    """The variables of its closure and its module whose contents it may read."""
    scope = _scope(function)
    return {name: scope[op][name] for op, name in _loads(function.__code__) if name in scope[op]}


def named_by(function: types.FunctionType) -> Iterator[Any]:
    """What its outer names stand for, followed through modules, as in `tf.random.normal`."""
    scope = _scope(function)
    for op, name, *attributes in _dotted_names(function.__code__):
        value = scope[op].get(name)
        for attribute in attributes:
            if isinstance(value, types.ModuleType):
                value = vars(value).get(attribute)
        yield value


@functools.cache
def attributes_set_by(code: types.CodeType) -> frozenset[str]:
    return frozenset(each.argval for each in _instructions(code) if each.opname == "STORE_ATTR")


def names_in(code: types.CodeType) -> set[str]:
    """The attributes and globals that it mentions."""
    return {name for each in _with_nested(code) for name in each.co_names}


def constants_in(code: types.CodeType) -> list[object]:
    constants = (constant for each in _with_nested(code) for constant in each.co_consts)
    return [each for each in constants if isinstance(each, int | float)]


@functools.lru_cache(maxsize=1024)
def _loads(code: types.CodeType) -> list[tuple[str, str]]:
    return [
        (each.opname, each.argval)
        for each, following in itertools.pairwise(_instructions(code))
        if each.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        and not (following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _OUTPUT)
    ]


@functools.lru_cache(maxsize=1024)
def _dotted_names(code: types.CodeType) -> list[list[str]]:
    """For each load of an outer name: its op, that name, and the attributes that follow."""
    found: list[list[str]] = []
    current: list[str] = []
    for each in _instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            found.append(current := [each.opname, each.argval])
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            current.append(each.argval)
        elif each.opname != "EXTENDED_ARG":
            current = []
    return found


def _scope(function: types.FunctionType) -> dict[str, dict[str, Any]]:
    return {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": dict(_closure(function))}


def _closure(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    return itertools.chain.from_iterable(map(dis.get_instructions, _with_nested(code)))


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
