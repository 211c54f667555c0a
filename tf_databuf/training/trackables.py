"""Refuses objects of which a checkpoint would hold only a part."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


def check_objects(caller: str, objects: Mapping[str, Any]) -> None:
    check_roots(caller, objects)
    for place, value in untracked_leaves(objects):
        raise refusal(caller, place, value)


def check_roots(caller: str, objects: Mapping[str, Any]) -> None:
    for name, value in objects.items():
        if not is_trackable(value):
            raise refusal(caller, f'"{name}"', value)
        if isinstance(value, tf.data.Dataset):
            message = f'{caller}: "{name}" is a dataset, which has no position. Pass its iterator.'
            warnings.warn(message, stacklevel=4)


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


def refusal(caller: str, place: str, value: Any, remedy: str = "") -> ValueError:
    return ValueError(
        f"{caller}: {place} is a {type(value).__name__}, which is not trackable, and so would not "
        "be saved. Keep numbers and arrays in a tf.Variable, and those in plain dicts and lists."
        + remedy
    )
