"""Checks of the arguments that several of the package's functions take."""

import operator
from typing import Any

INT64_MAX = 2**63 - 1


def integer(name: str, value: Any, minimum: int = 1, maximum: int = INT64_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {number}.")
    if number > maximum:
        raise ValueError(f"{name} must be at most {maximum}, but is {number}.")
    return number


def valid_seed(value: Any) -> int:
    return integer("seed", value, minimum=-INT64_MAX - 1)
