"""Bucketed data in which a row can be told by its first source id."""

import numpy as np

from tf_databuf.buckets import (
    ParallelDataSet,
    ParallelSampleIter,
    define_bucket_batch_sizes,
    define_parallel_buckets,
)


def buckets_for(counts):
    return define_parallel_buckets(10 * len(counts), 10 * len(counts))


def sizes_for(counts, batch_size):
    return define_bucket_batch_sizes(
        buckets_for(counts), batch_size, False, 1, [None] * len(counts)
    )


def numbered_data(counts, first=1):
    rng = np.random.default_rng(first)
    sources, targets = [], []
    for count, (source_len, target_len) in zip(counts, buckets_for(counts), strict=True):
        source = rng.integers(0, 9, (count, rng.integers(1, source_len + 1)))
        source[:, 0] = np.arange(first, first + count)
        first += count
        sources.append(source)
        targets.append(rng.integers(0, 9, (count, rng.integers(2, target_len + 1))))
    return ParallelDataSet(sources, targets)


def in_memory(data, batch_size=2, **options):
    counts = data.get_bucket_counts()
    sizes = sizes_for(counts, batch_size)
    return ParallelSampleIter(data, buckets_for(counts), batch_size, sizes, **options)


def numbers(batches):
    """The rows that `batches` hold, without copies."""
    return [int(n) for batch in batches for n in np.asarray(batch.source[batch.weights > 0])[:, 0]]
