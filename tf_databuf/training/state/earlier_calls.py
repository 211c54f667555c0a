"""What an earlier call of `fit` in this process noted about an object.

A notebook, or a loop that retries, passes a model and callbacks that the run has already changed.
Only such a note tells those changes from the script's own.
"""

import weakref
from typing import Any

_notes: dict[int, dict[tuple[str, str], Any]] = {}


def note(owner: object, directory: str, topic: str, value: Any) -> None:
    """Keeps `value`, which must not refer to `owner`, for as long as `owner` lives."""
    if id(owner) not in _notes:
        weakref.finalize(owner, _notes.pop, id(owner))
    _notes.setdefault(id(owner), {})[directory, topic] = value


def recall(owner: object, directory: str, topic: str) -> Any:
    return _notes.get(id(owner), {}).get((directory, topic))
