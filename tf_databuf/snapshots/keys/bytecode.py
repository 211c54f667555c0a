"""What a function's code does, without its line numbers and the names of its variables.

The bytecode is read and not the source, which may be missing or may have been edited since.
"""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# The last two come in the order of the variables' names, and an outline says what they say.
_PADDING = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN", "MAKE_CELL", "LOAD_CLOSURE")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_CALL_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class DecodedInstruction(NamedTuple):
    operation: str
    argument: Any


class Program(NamedTuple):
    outline: tuple[object, ...]
    steps: list[DecodedInstruction]
    # A number for each local or free variable, in the order of their first use.
    variables: dict[str, int]


def parameters_of(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def read(code: CodeType, outer: dict[str, int] | None = None) -> Program:
    """`outer` numbers the variables of the function that `code` is nested in."""
    bytecode = dis.Bytecode(code)
    instructions: list[dis.Instruction] = []
    places = {}
    for instruction in bytecode:
        places[instruction.offset] = len(instructions)
        if instruction.opname == "MAKE_FUNCTION" and isinstance(instructions[-1].argval, str):
            instructions.pop()  # Python 3.10 loads the function's name, and those around it.
        if instruction.opname not in _PADDING:
            instructions.append(instruction)

    starred = bin(code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).count("1")
    arguments = code.co_varnames[: len(parameters_of(code)) + starred]
    variables = {name: number for number, name in enumerate(arguments)}
    steps = list(_steps(code, instructions, places, variables))
    for name in code.co_freevars + code.co_cellvars:
        variables.setdefault(name, len(variables))
    shared = sorted((variables[name], (outer or {}).get(name)) for name in code.co_freevars)
    handlers = [
        [places.get(offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in getattr(bytecode, "exception_entries", ())
    ]
    shape = (code.co_argcount, code.co_kwonlyargcount, code.co_flags & _CALL_FLAGS)
    return Program((shape, shared, handlers), steps, variables)


def _steps(
    code: CodeType,
    instructions: list[dis.Instruction],
    places: dict[int, int],
    variables: dict[str, int],
) -> Iterator[DecodedInstruction]:
    for instruction in instructions:
        operation, argument = instruction.opname, instruction.argval
        if instruction.opcode in _JUMPS:
            argument = places.get(argument)
        elif instruction.opcode in _VARIABLES:
            names = argument if isinstance(argument, tuple) else (argument,)
            argument = [variables.setdefault(name, len(variables)) for name in names]
        elif operation == "KW_NAMES":
            argument = code.co_consts[instruction.arg or 0]
        elif operation == "FORMAT_VALUE":
            argument = instruction.arg
        yield DecodedInstruction(operation, argument)
