"""What callbacks remember, as plain values."""

import collections
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from tf_databuf import _tf_private

Callbacks = Sequence[keras.callbacks.Callback]


def check(callbacks: Callbacks) -> None:
    for callback in callbacks:
        if isinstance(callback, type):
            raise TypeError(f"tdb.fit: callbacks holds a class. Pass {callback.__name__}(...).")
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise ValueError(
                "tdb.fit does the work of BackupAndRestore, which would put other weights in "
                "place of those restored. Take it out of the callbacks."
            )
        if hasattr(callback, "get_state") != hasattr(callback, "set_state"):
            raise TypeError(
                f"tdb.fit: {type(callback).__name__} has only one of get_state and set_state."
            )


def get(callbacks: Callbacks) -> dict[str, Any]:
    states = {}
    for name, callback in _named(callbacks):
        state = {"attributes": {key: getattr(callback, key) for key in _attributes(callback)}}
        if hasattr(callback, "get_state"):
            state["own"] = callback.get_state()
        if isinstance(callback, keras.callbacks.CSVLogger) and os.path.isfile(callback.filename):
            state["log"] = {"bytes": os.path.getsize(callback.filename)}
        states[name] = state
    return states


def put(callbacks: Callbacks, states: dict[str, Any]) -> None:
    """A callback that the saved run didn't have keeps its state."""
    for name, callback in _named(callbacks):
        if name not in states:
            continue
        _tf_private.choose_monitor_direction(callback)
        for key, value in states[name]["attributes"].items():
            setattr(callback, key, value)
        if "own" in states[name]:
            callback.set_state(states[name]["own"])


@contextlib.contextmanager
def continuing_logs(callbacks: Callbacks, states: dict[str, Any]) -> Iterator[None]:
    """Inside, each CSVLogger opens its file as it was at the save, and appends."""
    with contextlib.ExitStack() as stack:
        for name, callback in _named(callbacks):
            if (log := states.get(name, {}).get("log")) and os.path.isfile(callback.filename):
                os.truncate(
                    callback.filename, min(log["bytes"], os.path.getsize(callback.filename))
                )
                stack.callback(setattr, callback, "append", callback.append)
                callback.append = True
        yield


def _named(callbacks: Callbacks) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    seen: collections.Counter[str] = collections.Counter()
    for callback in callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        yield f"{kind} {seen[kind]}", callback


def _attributes(callback: keras.callbacks.Callback) -> list[str]:
    known = _tf_private.CALLBACK_ATTRIBUTES
    kinds = (kind for kind in known if isinstance(callback, getattr(keras.callbacks, kind)))
    names = (name for kind in kinds for name in known[kind])
    return [name for name in names if hasattr(callback, name)]
