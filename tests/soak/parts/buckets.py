import numpy as np

import tf_databuf as tdb
from tests.soak.parts.snapshots import rows
from tests.soak.run import DatasetRun, Run

BUCKETS = [(10, 10), (20, 20)]


def pairs(seed):
    draw = np.random.default_rng(seed).integers
    sides = [[draw(1, 999, (45, 10), np.int32), draw(1, 999, (22, 20), np.int32)] for _ in range(2)]
    return tdb.buckets.ParallelDataSet(*sides)


class Bucketed(DatasetRun):
    def dataset(self):
        snap = tdb.materialize(rows(0, 1000), self.folder / "snapshots")
        return tdb.bucketed(snap, "ids", batch_tokens=1024, seed=1, num_epochs=None)


class InMemory(Run):
    def build(self):
        sizes = tdb.buckets.define_bucket_batch_sizes(BUCKETS, 8, False, 1, [None, None])
        self.batches = self.iterator(BUCKETS, 8, sizes)
        return {"batches": self.batches}

    def iterator(self, *batching):
        return tdb.buckets.ParallelSampleIter(pairs(0), *batching, seed=1)

    def outputs(self, start):
        while True:
            for batch in self.batches:
                yield batch.source, batch.target, batch.labels, batch.weights
            self.batches.reset()


class Sharded(InMemory):
    def iterator(self, *batching):
        shards = [self.folder / f"shard-{number}" for number in range(4)]
        for number, shard in enumerate(shards):
            if not shard.exists():
                pairs(number).save(shard)
        return tdb.buckets.ShardedParallelSampleIter(shards, *batching, seed=1)


RUNS = [Bucketed, InMemory, Sharded]
