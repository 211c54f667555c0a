"""Checks of arguments that every part takes."""

import operator
from typing import Any


def integer(name: str, value: Any, minimum: int = -(2**63), maximum: int = 2**63 - 1) -> int:
    """`value` as a Python integer, which by default has to fit an int64."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    if number > maximum:
        raise ValueError(f"{name} must be at most {maximum}, not {number}.")
    return number
