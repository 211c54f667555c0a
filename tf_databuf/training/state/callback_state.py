"""What callbacks remember, as plain values."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from tf_databuf import _tf_private, checks
from tf_databuf.training import notices
from tf_databuf.training.state import bytecode, csv_logs
from tf_databuf.training.state.attributes import Attributes

Callbacks = Sequence[keras.callbacks.Callback]

_OF_THE_GOAL = ("best", "best_epoch", "best_weights", "wait")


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


class CallbackStates:
    """Saves each callback in the way that it allows.

    Keras's own attributes are known by name. The rest is what `get_state` gives or, without that
    method, the attributes that the run has changed.

    Args:
        callbacks: as the script has given them.
        directory: the run's.
        elsewhere: gives the ids of the objects that the run saves in another way.
        is_loud: whether to warn of what cannot be saved.
    """

    def __init__(
        self, callbacks: Callbacks, directory: str, elsewhere: Callable[[], set[int]], is_loud: bool
    ) -> None:
        self.callbacks = callbacks
        listed = set(map(id, callbacks))
        self._followed = {
            name: Attributes(
                each, directory, _of_keras(each), lambda: elsewhere() | listed, is_loud
            )
            for name, each in _named(callbacks)
            if not hasattr(each, "get_state")
        }

    def rewind(self) -> None:
        """To be called before Keras sees the callbacks of a run that resumes."""
        for attributes in self._followed.values():
            attributes.rewind()

    @contextlib.contextmanager
    def beginning(self, states: dict[str, Any]) -> Iterator[None]:
        """To be put around `on_train_begin`. `states` are those of the checkpoint, if any."""
        with contextlib.ExitStack() as stack:
            for name, callback in _named(self.callbacks):
                with checks.parsing(f"tdb.fit: the saved state of {name}"):
                    if log := states.get(name, {}).get("log"):
                        stack.enter_context(csv_logs.continuing(callback, log))
            yield
        for attributes in self._followed.values():
            attributes.note_beginning()

    def get(self) -> dict[str, Any]:
        states = {}
        for name, callback in _named(self.callbacks):
            state = states[name] = {
                "attributes": {key: getattr(callback, key) for key in _attributes(callback)},
                "goal": _goal(callback),
                "params": _params(callback),
            }
            if name in self._followed:
                state["followed"] = self._followed[name].state()
            elif hasattr(callback, "get_state"):
                state["own"] = callback.get_state()
            if isinstance(callback, keras.callbacks.CSVLogger):
                state["log"] = csv_logs.extent(callback)
        return states

    def put(self, states: dict[str, Any]) -> None:
        """A callback that the saved run didn't have keeps its state."""
        for name, callback in _named(self.callbacks):
            if (state := states.get(name)) is None:
                continue
            _tf_private.models.choose_monitor_direction(callback)
            has_same_goal = state.get("goal", _goal(callback)) == _goal(callback)
            for key, value in state["attributes"].items():
                if has_same_goal or key not in _OF_THE_GOAL:
                    setattr(callback, key, value)
            if "own" in state and hasattr(callback, "set_state"):
                callback.set_state(state["own"])
            elif "followed" in state and name in self._followed:
                self._followed[name].put(state["followed"], state["params"] != _params(callback))
            elif "own" in state or state.get("followed", {}).get("values"):
                notices.warn(
                    f"{type(callback).__name__} has gained or lost get_state since the checkpoint, "
                    "so it starts from the state that the script gives it."
                )

    def changed_settings(self, states: dict[str, Any], unsaved: bool = False) -> list[str]:
        """What the script gives other values than when `states` were saved.

        With `unsaved`, only what the run had not changed, and so is not restored.
        """
        return [
            f"{name.rpartition(' ')[0]}.{path}"
            for name, attributes in self._followed.items()
            if "followed" in states.get(name, {})
            for path in attributes.changed_settings(states[name]["followed"])
            if not (unsaved and path in states[name]["followed"]["values"])
        ]

    def close(self) -> None:
        for attributes in self._followed.values():
            attributes.close()


def _named(callbacks: Callbacks) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    seen: collections.Counter[str] = collections.Counter()
    for callback in callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        yield f"{kind} {seen[kind]}", callback


def _attributes(callback: keras.callbacks.Callback) -> list[str]:
    known = _tf_private.models.CALLBACK_ATTRIBUTES
    kinds = (kind for kind in known if isinstance(callback, getattr(keras.callbacks, kind)))
    names = (name for kind in kinds for name in known[kind])
    return [name for name in names if hasattr(callback, name)]


def _goal(callback: keras.callbacks.Callback) -> str | None:
    """What one of Keras's callbacks watches. Its best value says nothing about anything else."""
    if "best" not in _attributes(callback):
        return None
    return f"{getattr(callback, 'monitor', None)} {getattr(callback, 'mode', None)}"


def _params(callback: keras.callbacks.Callback) -> str:
    params = getattr(callback, "params", None)
    return repr([params.get("epochs"), params.get("steps")] if isinstance(params, dict) else None)


def _of_keras(callback: keras.callbacks.Callback) -> set[str]:
    """The attributes that the methods of Keras's callbacks keep up to date."""
    if isinstance(callback, keras.utils.PyDataset):  # Keras's own keep their order in attributes.
        return set()
    return {
        *_attributes(callback),
        *(
            name
            for kind in type(callback).__mro__
            if kind.__module__.startswith("keras.")
            for key, method in vars(kind).items()
            if key != "__init__" and hasattr(method, "__code__")
            for name in bytecode.attributes_set_by(method.__code__)
        ),
    }
