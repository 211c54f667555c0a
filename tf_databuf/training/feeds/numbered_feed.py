"""Batches of data that can be read from any batch of any pass."""

import abc
from collections.abc import Iterator
from typing import Any

from tf_databuf.training.feeds.feed import END, Feed


class NumberedFeed(Feed):
    """A position is the number of a pass and of a batch in it."""

    def __init__(self, first_pass: int) -> None:
        self.objects = {}
        self._pass, self._batch, self._at_end = first_pass, 0, False
        self._batches: Iterator[Any] | None = None

    @abc.abstractmethod
    def _read(self, number: int, first: int) -> Iterator[Any]:
        """The batches of a pass from `first` on. It may change `length`."""

    def _end_pass(self, number: int) -> None:
        """Comes as soon as the last batch of a pass is handed out."""

    def next(self) -> Any:
        if self._at_end:
            self._at_end = False
            return END
        if self._batches is None:
            self._batches = self._read(self._pass, self._batch)
        batch = next(self._batches, END)
        if batch is not END:
            self.count(1)
        return batch

    def count(self, batches: int) -> None:
        self._batch += batches
        if batches and self._batch == self.length:
            self._pass, self._batch, self._at_end = self._pass + 1, 0, True
            self._batches = self.iterator = None
            self._end_pass(self._pass - 1)

    def position(self) -> Any:
        return {"pass": self._pass, "batch": self._batch, "at_end": self._at_end}

    def seek(self, position: Any) -> None:
        self._pass, self._batch = position["pass"], position["batch"]
        self._at_end = position["at_end"]
        self._batches = self.iterator = None

    def adopt(self, saved: dict[str, Any]) -> str | None:
        now = self.description()
        if saved["type"] != now["type"]:
            return f"it was a {saved['type']}, and this is a {now['type']}"
        for name, value in now.items():
            if saved[name] != value:
                return f"it had {name}={saved[name]}, and this has {name}={value}"
        return None

    def close(self) -> None:
        self._batches = self.iterator = None
