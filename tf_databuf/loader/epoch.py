"""A loader's iterator, and the methods through which both give and take their position."""

import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from tf_databuf.loader.feed import Feed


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
        """Goes to a position that `get_state` gave, with any number of workers."""
        if not isinstance(state, Mapping):
            raise TypeError(
                f"DataLoader: a state is the dict from get_state(), not a {type(state).__name__}."
            )
        self.deserialize(json.dumps(dict(state)))

    def state_dict(self) -> dict[str, Any]:
        """The same as `get_state`."""
        return self.get_state()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The same as `set_state`."""
        self.set_state(state_dict)


class Epoch(Positioned, Iterator[Any]):
    """An iterator over the batches of one epoch. Its position is the loader's."""

    _ticket: object = None  # None once it has ended.

    def __init__(self, feed: Feed, as_numpy: bool) -> None:
        self._feed, self._loaders_feed, self._as_numpy = feed, weakref.ref(feed), as_numpy
        self._ticket = feed.begin_epoch()

    def __next__(self) -> Any:
        if self._ticket is None:
            raise StopIteration
        batch = self._feed.next_batch(self._ticket, self._as_numpy)
        if batch is None:
            # It must not keep the workers alive now, yet `set_state` may start it again.
            self._feed, self._ticket = self._feed.idle_copy(), None
            raise StopIteration
        return batch

    def __del__(self) -> None:
        if self._ticket is not None:
            self._feed.abandon(self._ticket)

    def serialize(self) -> str:
        return (self._loaders_feed() or self._feed).save()

    def deserialize(self, string_value: str) -> None:
        feed = self._loaders_feed() or self._feed
        feed.restore(string_value)
        self._feed, self._ticket = feed, feed.begin_epoch()
