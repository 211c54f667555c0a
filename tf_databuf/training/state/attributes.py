"""The state of a callback that doesn't say what its state is.

Only what the run has changed is saved. So a setting, a path or a constant array never gets into a
checkpoint, and the script's value is used.
"""

import contextlib
import copy
import dataclasses
import os
import time
import types
from collections.abc import Callable, Container, Iterator
from typing import Any

import keras

from tf_databuf.training import notices
from tf_databuf.training.state import bytecode, earlier_calls
from tf_databuf.training.state.freezing import MAX_DEPTH, Freezer, Frozen, checksum, is_of_class
from tf_databuf.training.state.thawing import CannotThawError, Thawer

# Larger values are not copied for the sake of another call in this process.
MAX_REWIND_BYTES = 1 << 20

_CLOCKS = {clock: clock() for clock in (time.time, time.monotonic, time.perf_counter)}
_LONGEST_TIME_LIMIT = 30 * 24 * 3600.0
_NAMED_REMEDY = (
    "so a resumed run may differ. Keep such state in plain attributes, put it in track, or give "
    "its class get_state() and set_state(state)."
)


@dataclasses.dataclass
class _Place:
    owner: Any
    name: str
    value: Any
    frozen: Frozen


class Attributes:
    """Follows a callback's attributes, and those of the records that it holds, by their paths.

    They are looked at three times: as the script has given them, as `on_train_begin` has left
    them, and at each save.

    Args:
        callback: as the script has given it.
        directory: the run's.
        skipped: the names of its attributes that are not to be followed.
        elsewhere: gives the ids of the objects that the run saves in another way.
        is_loud: whether to warn of what cannot be saved.
    """

    def __init__(
        self,
        callback: keras.callbacks.Callback,
        directory: str,
        skipped: set[str],
        elsewhere: Callable[[], Container[int]],
        is_loud: bool,
    ) -> None:
        self._callback, self._directory = callback, directory
        self._skipped, self._elsewhere, self._is_loud = skipped, elsewhere, is_loud
        self._named: set[str] = set()
        self._records: dict[str, Any] = {}
        self._take_as_given()

    def rewind(self) -> None:
        """Undoes what an earlier call in this process did, but not what the script did since."""
        earlier = earlier_calls.recall(self._callback, self._directory, "attributes") or {}
        for path, (given, left) in earlier.items():
            if path in self._given and self._given[path].frozen.digest == left:
                place = self._given[path]
                if given is None:
                    with contextlib.suppress(AttributeError):
                        delattr(place.owner, place.name)
                elif given.size <= MAX_REWIND_BYTES:
                    self._put(path, place.owner, place.name, given.nest, in_place=False)
                else:
                    self._too_large[path] = given.digest
        if earlier:
            self._take_as_given(self._too_large)

    def note_beginning(self) -> None:
        """To be called after `on_train_begin`."""
        self._records = {}
        self._begun = self._look(finds_records=True)

    def state(self) -> dict[str, Any]:
        now = self._look()
        values = {}
        for path, place in now.items():
            given, begun = self._given.get(path), self._begun.get(path)
            frozen = place.frozen
            if frozen.is_blind or frozen.hidden != (
                begun.frozen.hidden if begun else self._nothing
            ):
                self._name(path, "holds or uses state that cannot be saved")
            if _is_set_on_class(place, begun):
                self._name(path, "is set on the class, where it is not restored")
            if not _is_same(place, begun) or not _is_same(place, given):
                values[path] = {
                    "nest": frozen.nest,
                    "in_place": begun is not None and begun.value is place.value,
                    "only_begun": _is_same(place, begun),
                }
        return {"values": values, "deleted": [*self._begun.keys() - now], "given": self._settings()}

    def changed_settings(self, state: dict[str, Any]) -> list[str]:
        """The paths that the script gives other values than when `state` was saved."""
        given = state["given"]
        return [path for path, now in self._settings().items() if given.get(path, now) != now]

    def put(self, state: dict[str, Any], has_other_params: bool) -> None:
        settings = [*self.changed_settings(state), *(["params"] if has_other_params else [])]
        read = self._read_at_beginning()
        derives = any(path.rpartition(".")[2] in read for path in settings)
        now = self._look()
        for path, saved in state["values"].items():
            record, _, name = path.rpartition(".")
            value = now[path].value if path in now else None
            if saved["only_begun"] and (derives or _is_of_this_process(value)):
                if derives and "model" in read and path in now and _differs(now[path], saved):
                    self._name(path, "is set by on_train_begin from a setting that has changed")
                continue
            if record not in self._records:
                self._name(path, "has no place in this callback")
            elif not _is_time(value):
                if (
                    path in settings
                    and not saved["only_begun"]
                    and self._is_new(path, state, saved)
                ):
                    notices.saved_holds(
                        f"{type(self._callback).__name__}.{path}",
                        "The run has changed it too. To start it anew, rename the attribute.",
                    )
                self._put(path, self._records[record], name, saved["nest"], saved["in_place"])
        for path in now.keys() & state["deleted"]:
            with contextlib.suppress(AttributeError):
                delattr(now[path].owner, now[path].name)
        for path in self._too_large.keys() - state["values"].keys():
            self._name(path, "was changed after the checkpoint, by an earlier call")

    def close(self) -> None:
        given = self._originals
        changed = {
            path: (given.get(path), place.frozen.digest)
            for path, place in self._look().items()
            if path not in given or given[path].digest != place.frozen.digest
        }
        earlier_calls.note(self._callback, self._directory, "attributes", changed)

    def _take_as_given(self, too_large: dict[str, int] | None = None) -> None:
        self._too_large = too_large or {}
        self._records = {}
        self._given = self._begun = self._look(finds_records=True)
        self._nothing = self._freezer.freeze(None).hidden
        self._originals = {path: _kept(place.frozen) for path, place in self._given.items()}

    def _look(self, finds_records: bool = False) -> dict[str, _Place]:
        self._freezer = Freezer(self._callback, self._elsewhere())
        self._records[""] = self._callback
        return dict(self._places_in("", self._callback, finds_records))

    def _places_in(
        self, path: str, record: Any, finds_records: bool
    ) -> Iterator[tuple[str, _Place]]:
        # Nothing else saves what Keras's classes remember in a callback that another one holds.
        skipped = {"params"} if isinstance(record, keras.callbacks.Callback) else set()
        skipped |= set() if path else self._skipped
        for name, value in list(self._freezer.attributes_of(record).items()):
            if name in skipped:
                continue
            inner = f"{path}.{name}".removeprefix(".")
            if finds_records and self._freezer.is_record(value) and path.count(".") < MAX_DEPTH:
                is_new = all(value is not each for each in self._records.values())
                self._records |= {inner: value} if is_new else {}
            if inner in self._records and self._records[inner] is value:
                yield from self._places_in(inner, value, finds_records)
            else:
                yield inner, _Place(record, name, value, self._freezer.freeze(value))

    def _settings(self) -> dict[str, list[int]]:
        return {
            path: [self._too_large.get(path, place.frozen.digest), place.frozen.hidden]
            for path, place in self._given.items()
            if not _is_time(place.value)
        }

    def _is_new(self, path: str, state: dict[str, Any], saved: dict[str, Any]) -> bool:
        """Whether the script's data has changed, and would count if the run started now."""
        given = self._given[path]
        has_changed = self._settings()[path][0] != state["given"][path][0]
        return has_changed and _is_same(given, self._begun.get(path)) and _differs(given, saved)

    def _read_at_beginning(self) -> set[str]:
        """The names in the user's `on_train_begin`, `set_params` and the methods they name."""
        names = ["on_train_begin", "set_params"]
        for name in names:
            for kind in filter(self._freezer.is_users, type(self._callback).__mro__):
                if isinstance(method := vars(kind).get(name), types.FunctionType):
                    names += bytecode.names_in(method.__code__) - set(names)
        return set(names)

    def _put(self, path: str, owner: Any, name: str, nest: Any, in_place: bool) -> None:
        current = getattr(owner, name, None)
        try:
            value = Thawer(self._freezer).thaw(nest, current, in_place)
        except CannotThawError:
            if nest[0] != "other":  # Such as a file, which the callback will open again.
                self._name(path, "cannot be rebuilt from the checkpoint")
        else:
            if value is not current or not hasattr(owner, name):
                object.__setattr__(owner, name, value)

    def _name(self, path: str, fault: str) -> None:
        if self._is_loud and path not in self._named:
            self._named.add(path)
            notices.warn(f"{type(self._callback).__name__}.{path} {fault}, {_NAMED_REMEDY}")


def _is_same(place: _Place, other: _Place | None) -> bool:
    return other is not None and place.frozen.digest == other.frozen.digest


def _is_set_on_class(place: _Place, begun: _Place | None) -> bool:
    is_replaced = begun is None or (place.value is not begun.value and not _is_same(place, begun))
    return is_replaced and is_of_class(place.owner, place.name)


def _differs(place: _Place, saved: dict[str, Any]) -> bool:
    return place.frozen.digest != checksum(saved["nest"])[0]


def _kept(frozen: Frozen) -> Frozen:
    nest = copy.deepcopy(frozen.nest) if frozen.size <= MAX_REWIND_BYTES else None
    return dataclasses.replace(frozen, nest=nest)


def _is_time(value: Any, ahead: float = 0.0) -> bool:
    """Whether it is a reading of a clock in this process, or up to `ahead` seconds later."""
    if not isinstance(value, float) or value == round(value, 3):  # No clock gives round numbers.
        return False
    return any(start <= value <= clock() + ahead for clock, start in _CLOCKS.items())


def _is_of_this_process(value: Any) -> bool:
    """Whether what `on_train_begin` has just made is a path, a name, a start or a deadline."""
    return isinstance(value, str | os.PathLike) or _is_time(value, _LONGEST_TIME_LIMIT)
