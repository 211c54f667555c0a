"""Checks that every part makes, of arguments and of what it stored."""

import math
import numbers
import operator
import sys
from typing import Any

import numpy as np


def boolean(name: str, value: Any) -> bool:
    """`value` as a Python bool. None and whole numbers count as they do in an `if`.

    Other values are refused, because "false" and [False] would count as true.
    """
    flag = _plain(value)
    if flag is None or isinstance(flag, int) or (isinstance(flag, float) and flag in (0, 1)):
        return bool(flag)
    raise TypeError(f"{name} must be True or False, not {value!r}.")


def integer(name: str, value: Any, minimum: int = -(2**63), maximum: int = 2**63 - 1) -> int:
    """`value` as a Python integer, which by default has to fit an int64."""
    plain = _plain(value)
    try:
        number = operator.index(plain)
    except TypeError:
        number = None
    if number is None or isinstance(plain, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    if number > maximum:
        raise ValueError(f"{name} must be at most {maximum}, not {number}.")
    return number


def real(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """`value` as a Python float, which may be infinite but not NaN."""
    number = _plain(value)
    if not isinstance(number, numbers.Real) or isinstance(number, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not minimum <= float(number) <= maximum:
        raise ValueError(f"{name} must be a number from {minimum} to {maximum}, not {number}.")
    return float(number)


def format_version(what: object, found: Any, newest: int = 1) -> None:
    """Accepts the versions from 1 to `newest`. `what` starts the message: a path, or a phrase."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise ValueError(f"{what} has no valid format version: it is damaged.")
    if found > newest:
        raise ValueError(
            f"{what} has format version {found}, so a newer tf_databuf wrote it. This one reads up "
            f"to version {newest}. Upgrade tf_databuf."
        )


def is_a(value: Any, package: str, *names: str) -> bool:
    """Without importing `package`: a value of its classes exists only once it is loaded."""
    kind: Any = sys.modules.get(package)
    for name in names:
        kind = getattr(kind, name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _plain(value: Any) -> Any:
    """A scalar array or eager tensor as a Python value, and a larger tensor as an array."""
    array = value.numpy() if hasattr(value, "numpy") else value
    is_scalar = isinstance(array, np.ndarray | np.generic) and array.ndim == 0
    return array.item() if is_scalar else array
