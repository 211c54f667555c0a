"""Batches from a `keras.utils.PyDataset`."""

from collections.abc import Iterator, Mapping
from typing import Any

from tf_databuf.training.feeds.feed import END, weighed
from tf_databuf.training.feeds.loader_passes import PyDatasetPasses
from tf_databuf.training.feeds.numbered_feed import NumberedFeed


class PyDatasetFeed(NumberedFeed):
    """Its hooks come just before the first batch of a pass, and just after the last."""

    def __init__(
        self,
        passes: PyDatasetPasses,
        *,
        class_weight: Mapping[int, float] | None,
        shuffle: bool,
    ) -> None:
        super().__init__(first_pass=0)
        self._passes, self._class_weight, self._shuffle = passes, class_weight, shuffle
        self.saves_state_of = [passes.source]
        self.length = len(passes.loader)

    def example(self, needs_values: bool) -> Any:
        with self._passes.peeking():
            return next(map(self._weighed, self._passes.read(0)), END)

    def position(self) -> Any:
        return super().position() | {"state": self._passes.state()}

    def seek(self, position: Any) -> None:
        super().seek(position)
        self._passes.put(position["state"])

    def description(self) -> dict[str, Any]:
        kind, batches = self._passes.identity
        return {"type": kind, "batches": batches, "shuffle": self._shuffle}

    def close(self) -> None:
        super().close()
        self._passes.close()

    def _read(self, number: int, first: int) -> Iterator[Any]:
        if not first:
            self._passes.begin(number)
        batches = self._passes.read(number, first)
        self.length = len(self._passes.loader)
        return map(self._weighed, batches)

    def _end_pass(self, number: int) -> None:
        self._passes.end(number)

    def _weighed(self, batch: Any) -> Any:
        return weighed(batch, self._class_weight)
