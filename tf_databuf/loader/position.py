"""Where a loader stands, and its form in a checkpoint."""

import json
from typing import Any, NamedTuple

from tf_databuf.checks import format_version

_FORMAT_VERSION = 2


class Position(NamedTuple):
    """The first batch that hasn't been handed out. Immutable, so that any thread may save it."""

    epoch: int = 0
    offset: int = 0
    # The settings that a restored position was saved under, until a batch is handed out.
    saved_settings: dict[str, Any] | None = None
    # Under version 1, no generator object was seeded. A run that began so stays with that version.
    is_version_1: bool = False

    @property
    def is_resuming(self) -> bool:
        return self.saved_settings is not None and self.offset > 0

    def next_epoch(self) -> "Position":
        return Position(self.epoch + 1, is_version_1=self.is_version_1)

    def moved_to(self, offset: int) -> "Position":
        return Position(self.epoch, offset, is_version_1=self.is_version_1)

    def serialize(self, settings: dict[str, Any]) -> str:
        version = 1 if self.is_version_1 else _FORMAT_VERSION
        state = {"format_version": version, "epoch": self.epoch, "offset": self.offset}
        return json.dumps({**state, "settings": {**(self.saved_settings or {}), **settings}})

    @classmethod
    def deserialize(cls, text: str | bytes) -> "Position":
        try:
            state = json.loads(text)
        except (ValueError, RecursionError):
            state = None
        if isinstance(state, dict):
            version = state.get("format_version")
            format_version("DataLoader: the checkpoint", version, _FORMAT_VERSION)
        match state:
            case {"epoch": int(epoch), "offset": int(offset), "settings": dict(settings)}:
                if min(epoch, offset) >= 0:
                    return cls(epoch, offset, settings, state["format_version"] == 1)
        raise ValueError("DataLoader: the checkpoint doesn't hold a loader's position.")

    def check(self, settings: dict[str, Any]) -> None:
        """Raises ValueError if this position would mean other data under `settings`."""
        for name, value in settings.items():
            saved = (self.saved_settings or {}).get(name, value)
            # Between epochs no sample can be lost or repeated, so a dataset may grow there.
            if saved != value and (self.offset or name in ("seed", "source")):
                raise ValueError(
                    f"DataLoader: the checkpoint was saved with {name}={saved!r}, but this loader "
                    f"has {name}={value!r}. Build the loader as it was, or don't restore it."
                )
