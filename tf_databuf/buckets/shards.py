"""Where an iterator's rows come from: one data set in memory, or shards on disk."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tf_databuf import paths
from tf_databuf.buckets import shard_format
from tf_databuf.buckets.parallel_data import ParallelDataSet
from tf_databuf.buckets.shard_format import Header


class InMemory:
    def __init__(self, data: ParallelDataSet) -> None:
        if not isinstance(data, ParallelDataSet):
            raise TypeError(
                f"data must be a ParallelDataSet, but is a {type(data).__name__}. For shards on "
                "disk, use ShardedParallelSampleIter or PreparedData.iterator."
            )
        self.names = ["The data"]
        self.headers = [Header.of(data.sides, data.num_copies)]
        self._data = data

    def get(self, shard: int, upcoming: int) -> ParallelDataSet:
        return self._data


class OnDisk:
    """Never holds more than two shards, counting one that is being read."""

    def __init__(self, shard_paths: Sequence[paths.PathLike]) -> None:
        if isinstance(shard_paths, str) or not isinstance(shard_paths, Iterable):
            raise TypeError(
                "shard_paths must be a list of paths, such as PreparedData.shard_paths, but is "
                f"one {type(shard_paths).__name__}."
            )
        self.names = [paths.resolve(path) for path in shard_paths]
        self.headers = [shard_format.read_header(path) for path in self.names]
        self._start_reader()

    def _start_reader(self) -> None:
        self._process = os.getpid()
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="tf_databuf_shards")
        self._shards: dict[int, Future[ParallelDataSet]] = {}

    def get(self, shard: int, upcoming: int) -> ParallelDataSet:
        """Waits for `shard`, and starts to read `upcoming`."""
        if self._process != os.getpid():  # A forked child lacks the reader's thread.
            self._start_reader()
        for stale in self._shards.keys() - {shard, upcoming}:
            wait([self._shards.pop(stale)])
        for wanted in (shard, upcoming):
            if wanted not in self._shards:
                self._shards[wanted] = self._reader.submit(
                    _load, self.names[wanted], self.headers[wanted]
                )
        if self._shards[shard].exception() is not None:
            return self._shards.pop(shard).result()  # Raises, and the next call reads again.
        return self._shards[shard].result()


Shards = InMemory | OnDisk


def _load(path: str, expected: Header) -> ParallelDataSet:
    sides, header = shard_format.read(path)
    if header.digest != expected.digest:
        raise ValueError(f"{path} was replaced while an iterator used it. Make a new one.")
    return ParallelDataSet(**sides, num_copies=header.num_copies)
