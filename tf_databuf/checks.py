"""Checks that every part makes, of arguments and of what it stored."""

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


def format_version(what: object, found: Any, newest: int = 1) -> None:
    """Accepts the versions from 1 to `newest`. `what` starts the message: a path, or a phrase."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise ValueError(f"{what} has no valid format version: it is damaged.")
    if found > newest:
        raise ValueError(
            f"{what} has format version {found}, so a newer tf_databuf wrote it. This one reads up "
            f"to version {newest}. Upgrade tf_databuf."
        )
