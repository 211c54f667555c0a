"""A loader's iterator."""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tf_databuf.batches.states import Positioned
from tf_databuf.loader.feed import Feed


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

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the modules may have lost their globals, and the workers have been ended.
        if self._ticket is not None and not is_finalizing():
            self._feed.abandon(self._ticket)

    def serialize(self) -> str:
        return (self._loaders_feed() or self._feed).save()

    def deserialize(self, string_value: str) -> None:
        feed = self._loaders_feed() or self._feed
        feed.restore(string_value)
        self._feed, self._ticket = feed, feed.begin_epoch()
