"""Sorts objects by how a checkpoint holds them, and refuses those that it would hold in part."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf.batches.iterable import Batches
from tf_databuf.training.nests import stateful


def check(caller: str, objects: Mapping[str, Any], remedy: str = "") -> None:
    """`remedy` is the caller's own for a value that cannot be saved."""
    for name, value in objects.items():
        if not stateful_in(caller, {name: value}, remedy) and not is_trackable(value):
            raise _refusal(caller, f'"{name}"', value, remedy)
        if isinstance(value, tf.data.Dataset):
            message = f'{caller}: "{name}" is a dataset, which has no position. Pass its iterator.'
            warnings.warn(message, stacklevel=3)


def stateful_in(
    caller: str, objects: Mapping[str, Any], remedy: str = ""
) -> dict[str, stateful.Stateful]:
    """By their places, the leaves that TensorFlow passes over. It raises for any without state."""
    found = {}
    for place, value in untracked_leaves(objects):
        if (methods := stateful.methods_of(value)) is None:
            raise _refusal(caller, place, value, remedy)
        found[place] = methods
    return found


def untracked_leaves(objects: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """With their places. TensorFlow takes any dict or list, and passes over these in them.

    A model or a module is not looked into: its plain attributes are its settings.
    """
    pending = [(f'"{name}"', value) for name, value in objects.items()]
    seen = {}
    while pending:
        place, value = pending.pop()
        if value is None or id(value) in seen:
            continue
        seen[id(value)] = value
        children = _children(value)
        # A tuple is trackable only if it holds something that is, so its leaves are to blame.
        is_plain_tuple = isinstance(value, tuple) and not any(map(is_trackable, value))
        if not is_plain_tuple and not is_trackable(value):
            yield place, value
        else:
            pending += [(f"{place}[{key!r}]", child) for key, child in children.items()]


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, tf.train.Checkpoint):
        return tf.train.TrackableView.children(value)
    if isinstance(value, dict):
        return value
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


def is_trackable(value: Any) -> bool:
    try:
        tf.train.Checkpoint(value=value)
    except ValueError:
        return False
    return True


def _refusal(caller: str, place: str, value: Any, remedy: str) -> ValueError:
    if isinstance(value, Batches):
        return ValueError(
            f"{caller}: {place} has no position, since each pass over it has one of its own. Pass "
            "the iterator, as in iter(snap.batches(64, num_epochs=10)), and loop over that."
        )
    return ValueError(
        f"{caller}: {place} is a {type(value).__name__}, which is not trackable, and so would not "
        "be saved. Keep numbers and arrays in a tf.Variable, and those in plain dicts and lists."
        + remedy
    )
