"""Keeps the shard that is in use, and reads the next one meanwhile."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tf_databuf.buckets.parallel_data import ParallelDataSet


class ShardCache:
    """Never holds more than two shards, counting one that is being read."""

    def __init__(self, load: Callable[[int], ParallelDataSet]) -> None:
        self._load = load
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="tf_databuf_shards")
        self._shards: dict[int, Future[ParallelDataSet]] = {}

    def get(self, shard: int, upcoming: int) -> ParallelDataSet:
        for stale in self._shards.keys() - {shard, upcoming}:
            wait([self._shards.pop(stale)])
        for wanted in (shard, upcoming):
            if wanted not in self._shards:
                self._shards[wanted] = self._reader.submit(self._load, wanted)
        if self._shards[shard].exception() is not None:
            return self._shards.pop(shard).result()  # Raises, and the next call reads again.
        return self._shards[shard].result()
