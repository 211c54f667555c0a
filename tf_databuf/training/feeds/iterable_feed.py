"""Batches from a trackable Python iterable, such as a loader."""

from collections.abc import Iterator
from typing import Any

from tf_databuf.training.feeds.feed import END, Feed, as_tensors, length_of


class IterableFeed(Feed):
    """A trackable iterable, which keeps its own position and refuses that of other data.

    Where it has them, `keras_batches()` is iterated in its place, `num_batches` stands for its
    length, and `iter_next()` says whether its pass has a batch left.
    """

    def __init__(self, data: Any) -> None:
        self._data = data
        self._batches: Iterator[Any] | None = None
        self._handed_out = 0
        self._held = END
        # A restored iterable whose pass is used up may give either nothing or the next pass.
        self._at_end = False
        self._may_be_empty = True
        self.objects = {"iterable": data}
        self.length = length_of(data)

    def next(self) -> Any:
        if self._held is not END:
            batch, self._held = self._held, END
            return batch
        batch = END if self._at_end else self._draw()
        if batch is END and self._may_be_empty and not self._handed_out:
            self.close()
            batch = self._draw()
        self._may_be_empty = self._at_end
        if batch is END:
            self.close()
            self._handed_out, self._at_end = 0, False
            return END
        self.count(1)
        return as_tensors(batch)

    def count(self, batches: int) -> None:
        self._handed_out += batches

    def example(self, needs_values: bool) -> Any:
        batch = self.next()
        self.close()
        return batch

    def peek(self, needs_values: bool) -> Any:
        self._held = self.next()
        return self._held

    def position(self) -> Any:
        if hasattr(self._data, "iter_next"):
            at_end = not self._data.iter_next()
        else:
            at_end = self._handed_out == self.length
        return self._handed_out, bool(self._handed_out) and at_end

    def seek(self, position: Any) -> None:
        self._handed_out, self._at_end = position
        self._may_be_empty = True

    def description(self) -> dict[str, Any]:
        return {"type": type(self._data).__name__, "length": self.length}

    def adopt(self, saved: dict[str, Any]) -> str | None:
        if saved["type"] != type(self._data).__name__:
            return f"it was a {saved['type']}, and this is a {type(self._data).__name__}"
        if saved["length"] != self.length:
            return f"it had {saved['length']} batches, and this has {self.length}"
        return None

    def close(self) -> None:
        self._batches = None

    def _draw(self) -> Any:
        if self._batches is None:
            data = self._data
            self._batches = iter(data.keras_batches() if hasattr(data, "keras_batches") else data)
        return next(self._batches, END)
