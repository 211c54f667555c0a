"""Batches of rows of similar length: from any snapshot, and from parallel text."""

from tf_databuf.buckets.batch import Batch
from tf_databuf.buckets.definitions import (
    BucketBatchSize,
    define_bucket_batch_sizes,
    define_parallel_buckets,
)
from tf_databuf.buckets.iterators import ParallelSampleIter, ShardedParallelSampleIter
from tf_databuf.buckets.parallel_data import ParallelDataSet
from tf_databuf.buckets.prepared import BucketReport, PreparedData
from tf_databuf.buckets.preparing import prepare
from tf_databuf.buckets.token_budget import bucketed
from tf_databuf.buckets.vocabulary import Vocabulary

__all__ = [
    "Batch",
    "BucketBatchSize",
    "BucketReport",
    "ParallelDataSet",
    "ParallelSampleIter",
    "PreparedData",
    "ShardedParallelSampleIter",
    "Vocabulary",
    "bucketed",
    "define_bucket_batch_sizes",
    "define_parallel_buckets",
    "prepare",
]
