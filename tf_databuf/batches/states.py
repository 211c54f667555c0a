"""The methods through which whatever hands out batches gives and takes its position."""

import json
from collections.abc import Mapping
from typing import Any


class Positioned:
    """A position as a dict, under the names that Grain and PyTorch have for it."""

    def serialize(self) -> str:
        raise NotImplementedError

    def deserialize(self, string_value: str) -> None:
        raise NotImplementedError

    def get_state(self) -> dict[str, Any]:
        """The position of the first batch that hasn't been handed out. It fits JSON."""
        return json.loads(self.serialize())

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Goes to a position that `get_state` gave, with any batch size and number of workers.

        Raises:
            ValueError: it is no state, or one of other rows or another order. Nothing has changed.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"A state is the dict from get_state(), not a {type(state).__name__}.")
        self.deserialize(json.dumps(dict(state), default=_plain))

    def state_dict(self) -> dict[str, Any]:
        """The same as `get_state`."""
        return self.get_state()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The same as `set_state`."""
        self.set_state(state_dict)


def _plain(value: Any) -> Any:
    """Other libraries' checkpoints give numbers back as arrays."""
    return value.tolist() if hasattr(value, "tolist") else None
