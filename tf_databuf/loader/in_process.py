"""Makes batches in the caller's thread, when they are asked for."""

import threading
from collections.abc import Iterator
from typing import Any

from tf_databuf.loader.collate import Batch
from tf_databuf.loader.errors import located
from tf_databuf.loader.memory import private_memory
from tf_databuf.loader.progress import Progress
from tf_databuf.loader.seeding import RandomState, preserved_random_state
from tf_databuf.loader.sources import DatasetSource, End, GeneratorSource, Source

# tf.data may run several loaders at once, and there is only one global random state.
_random_state_lock = threading.RLock()


class InProcess:
    """Stands in for a `Pool` when there are no workers."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def run(self, requests: Iterator[Any]) -> Iterator[Batch | End]:
        if isinstance(self._source, DatasetSource):
            return self._run_dataset(requests)
        return self._run_generator(self._source, requests)

    def interrupt(self) -> None:
        """The user's code can't be stopped in the middle of a batch."""

    def close(self) -> None:
        """There is nothing to release."""

    def _run_dataset(self, requests: Iterator[Any]) -> Iterator[Batch | End]:
        for request in requests:
            with _random_state_lock, preserved_random_state():
                batch = self._load(request)
            yield batch

    def _run_generator(
        self, source: GeneratorSource, requests: Iterator[Any]
    ) -> Iterator[Batch | End]:
        # A generator is seeded once an epoch, so its random state is kept between batches.
        state = RandomState()
        try:
            for request in requests:
                with preserved_random_state():
                    state.restore()
                    batch = self._load(request)
                    state = RandomState()
                yield batch
        finally:
            source.reset()

    def _load(self, request: Any) -> Batch | End:
        progress = Progress(bytearray(Progress.SIZE))
        try:
            draft = self._source.load(request, progress)
            return draft if isinstance(draft, End) else draft.write(private_memory)
        except Exception as error:
            raise located(error, self._source.describe(request, progress.item)) from error
