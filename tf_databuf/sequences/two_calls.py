"""Lets one name serve both our call of `batch_sequences_with_states` and TensorFlow 1's."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import tensorflow as tf

Ours = ParamSpec("Ours")
Theirs = ParamSpec("Theirs")
OurResult_co = TypeVar("OurResult_co", covariant=True)
TheirResult_co = TypeVar("TheirResult_co", covariant=True)


class TwoCalls(Protocol[Ours, OurResult_co, Theirs, TheirResult_co]):
    @overload
    def __call__(self, *args: Ours.args, **kwargs: Ours.kwargs) -> OurResult_co: ...
    @overload
    def __call__(self, *args: Theirs.args, **kwargs: Theirs.kwargs) -> TheirResult_co: ...


def two_calls(
    ours: Callable[Ours, OurResult_co], theirs: Callable[Theirs, TheirResult_co]
) -> TwoCalls[Ours, OurResult_co, Theirs, TheirResult_co]:
    """A function that calls the one that its arguments are for. `help` shows `ours`."""

    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (theirs if _are_for_tensorflow_1(args, kwargs) else ours)(*args, **kwargs)

    call.__module__ = __package__  # Where pickle finds it.
    return call


def _are_for_tensorflow_1(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Only its call has inputs by name, or four arguments before `initial_states`."""
    if args and isinstance(args[0], tf.data.Dataset):
        return False
    has_inputs = any(name.startswith("input_") for name in kwargs)
    return has_inputs or len(args) + ("initial_states" in kwargs) > 4
