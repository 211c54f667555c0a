"""Checks that every part makes, of arguments and of what it stored."""

import contextlib
import math
import numbers
import operator
import sys
import traceback
from collections.abc import Iterator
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


def has_form(value: Any, form: Any) -> bool:
    """A form is a type, a range, a list with the form of each item, or a dict of members' forms.

    In such a dict, the key `str` stands for every member.
    """
    if isinstance(form, list):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(
            has_form(value.get(name), form.get(name) or form[str])
            for name in (value if str in form else form)
        )
    if isinstance(form, range):
        return isinstance(value, int) and value in form
    return isinstance(value, form)


@contextlib.contextmanager
def parsing(what: object, *, calls_users_code: bool = False) -> Iterator[None]:
    """For code that takes a stored value apart: one of another form becomes a ValueError.

    With `calls_users_code`, an error that arises outside this package stays as it is.
    """
    try:
        yield
    except (LookupError, AttributeError, TypeError, OverflowError, RecursionError) as error:
        if calls_users_code and _origin_of(error) != "tf_databuf":
            raise
        raise ValueError(
            f"{what} is damaged, or is not what tf_databuf wrote ({error!r:.200}). Put back a copy."
        ) from error


def is_a(value: Any, package: str, *names: str) -> bool:
    """Without importing `package`: a value of its classes exists only once it is loaded."""
    kind: Any = sys.modules.get(package)
    for name in names:
        kind = getattr(kind, name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _origin_of(error: BaseException) -> str:
    """The innermost package that it has passed, other than Python's own and NumPy."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    return [each for each in packages if each not in {*sys.stdlib_module_names, "numpy"}][-1]


def _plain(value: Any) -> Any:
    """A scalar array or eager tensor as a Python value, and a larger tensor as an array."""
    array = value.numpy() if hasattr(value, "numpy") else value
    is_scalar = isinstance(array, np.ndarray | np.generic) and array.ndim == 0
    return array.item() if is_scalar else array
