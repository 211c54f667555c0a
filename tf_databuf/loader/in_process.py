"""Makes batches in the caller's thread, when they are asked for."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

from tf_databuf.loader.collate import Batch
from tf_databuf.loader.errors import Closed, located
from tf_databuf.loader.forks import ForkSafeLock
from tf_databuf.loader.memory import private_memory
from tf_databuf.loader.progress import Cancelled, Progress
from tf_databuf.loader.seeding import RandomState, preserved_random_state
from tf_databuf.loader.sources import DatasetSource, End, GeneratorSource, Source

# tf.data may run several loaders at once, and there is only one global random state.
_random_state_lock = ForkSafeLock()


class InProcess:
    """Stands in for a `Pool` when there are no workers."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._progress = Progress(bytearray(Progress.SIZE))

    def run(self, requests: Iterator[Any]) -> Iterator[Batch | End]:
        source = copy.copy(self._source)  # What a source notes of an epoch ends with the run.
        if isinstance(source, DatasetSource):
            return self._run_dataset(source, requests)
        return self._run_generator(source, requests)

    def is_outdated(self) -> bool:
        return self._progress.is_cancelled

    def interrupt(self) -> None:
        """Has a run in another thread raise `Closed`, after its current sample."""
        self._progress.cancel_before(sys.maxsize)

    def close(self) -> None:
        """There is nothing to release."""

    def _run_dataset(self, source: DatasetSource, requests: Iterator[Any]) -> Iterator[Batch | End]:
        for request in requests:
            with _random_state_lock.get(), preserved_random_state(source.stored_generators()):
                batch = self._load(source, request)
            yield batch

    def _run_generator(
        self, source: GeneratorSource, requests: Iterator[Any]
    ) -> Iterator[Batch | End]:
        # A generator is seeded once an epoch, so its random state is kept between batches.
        stored = source.stored_generators()
        state = RandomState(stored)
        try:
            for request in requests:
                with preserved_random_state(stored):
                    state.restore()
                    batch = self._load(source, request)
                    state = RandomState(stored)
                yield batch
        finally:
            with preserved_random_state(stored):
                source.reset()

    def _load(self, source: Source, request: Any) -> Batch | End:
        self._progress.begin(0)
        try:
            return source.load(request, self._progress, private_memory)
        except Cancelled:
            raise Closed from None
        except Exception as error:
            raise located(error, source.describe(request, self._progress.item)) from error
