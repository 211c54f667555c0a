"""The lengths of parallel buckets, and how many rows a batch of each holds."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

from tf_databuf.checks import boolean, integer, real

Bucket = tuple[int, int]

MAX_SEQ_LEN = 2**20
_MIN_BUCKET_LEN = 2  # A word, and the mark of the sentence's start or end.


class BucketBatchSize(NamedTuple):
    bucket: Bucket
    batch_size: int
    average_target_words_per_batch: float


def define_parallel_buckets(
    max_seq_len_source: int,
    max_seq_len_target: int,
    bucket_width: int = 10,
    bucket_scaling: bool | float = True,
    length_ratio: float = 1.0,
) -> list[Bucket]:
    """Gives sorted, distinct (source, target) lengths that end at the two maxima.

    >>> tdb.buckets.define_parallel_buckets(20, 30, 10, length_ratio=2.0)
    [(5, 10), (10, 20), (15, 30), (20, 30)]

    Args:
        max_seq_len_source: the source length of the last bucket.
        max_seq_len_target: its target length.
        bucket_width: the step of the longer side.
        bucket_scaling: whether the shorter side's step is scaled down by `length_ratio`. A number
            in this place is the ratio itself, as in the older form with four arguments.
        length_ratio: the typical length of a target over that of its source.
    """
    source_max = integer("max_seq_len_source", max_seq_len_source, 1, MAX_SEQ_LEN)
    target_max = integer("max_seq_len_target", max_seq_len_target, 1, MAX_SEQ_LEN)
    width = integer("bucket_width", bucket_width, 1)
    length_ratio = real("length_ratio", length_ratio)
    if bucket_scaling not in (None, False, True):
        ratio = real("bucket_scaling, unless it is True or False,", bucket_scaling)
        if length_ratio not in (1.0, ratio):
            raise ValueError(
                f"bucket_scaling gives the ratio {ratio}, but length_ratio is {length_ratio}. "
                "Give bucket_scaling=True."
            )
        length_ratio = ratio
    if not 0 < length_ratio < math.inf:
        raise ValueError(f"length_ratio must be positive and finite, but is {length_ratio}.")

    ratio = length_ratio if bucket_scaling else 1.0
    source_step = max(1, round(width / max(ratio, 1.0)))
    target_step = max(1, round(width * min(ratio, 1.0)))
    steps = max(math.ceil(source_max / source_step), math.ceil(target_max / target_step))
    return sorted(
        {
            (
                max(_MIN_BUCKET_LEN, min(i * source_step, source_max)),
                max(_MIN_BUCKET_LEN, min(i * target_step, target_max)),
            )
            for i in range(1, steps + 1)
        }
    )


def define_bucket_batch_sizes(
    buckets: Sequence[Bucket],
    batch_size: int,
    batch_by_words: bool,
    batch_num_devices: int,
    data_target_average_len: Sequence[float | None],
) -> list[BucketBatchSize]:
    """Gives the number of rows in a batch of each bucket.

    >>> sizes = tdb.buckets.define_bucket_batch_sizes([(10, 10), (20, 20)], 100, True, 1, [8, None])
    >>> [size.batch_size for size in sizes]
    [12, 6]

    Args:
        buckets: (source, target) lengths.
        batch_size: sentences a batch, or target words with `batch_by_words`.
        batch_by_words: gives each bucket the rows that come nearest to `batch_size` words. The
            last bucket then gets enough rows to be the largest batch, padding included, so that
            memory which suffices for it suffices for all.
        batch_num_devices: by words, every batch's rows are a multiple of this.
        data_target_average_len: each bucket's mean target length; None for the bucket's length.
    """
    batch_size = integer("batch_size", batch_size, 1)
    devices = integer("batch_num_devices", batch_num_devices, 1)
    buckets = valid_buckets(buckets)
    if not _is_listed(data_target_average_len):
        raise TypeError(
            f"data_target_average_len must be a list, not {data_target_average_len!r}. If no "
            "average is known, give [None] * len(buckets)."
        )
    if len(data_target_average_len) != len(buckets):
        raise ValueError(
            f"data_target_average_len has {len(data_target_average_len)} entries "
            f"for {len(buckets)} buckets. Give None for an average that is unknown."
        )
    averages = [
        bucket[1] if average is None else real("An average target length", average)
        for bucket, average in zip(buckets, data_target_average_len, strict=True)
    ]
    if not all(0 < average < math.inf for average in averages):
        raise ValueError(f"Average target lengths must be positive or None, but are {averages}.")

    rows = [batch_size] * len(buckets)
    if boolean("batch_by_words", batch_by_words):
        longest = max(target for _, target in buckets)
        if longest > batch_size:
            raise ValueError(
                f"A batch of {batch_size} words cannot hold one target of length {longest}. "
                "Raise batch_size, or lower max_seq_len_target."
            )
        rows = [devices * max(1, round(batch_size / average / devices)) for average in averages]
        largest = max(count * max(bucket) for count, bucket in zip(rows, buckets, strict=True))
        rows[-1] = devices * math.ceil(largest / (max(buckets[-1]) * devices))
    return [
        BucketBatchSize(bucket, count, count * average)
        for bucket, count, average in zip(buckets, rows, averages, strict=True)
    ]


def valid_buckets(buckets: Sequence[Bucket]) -> list[Bucket]:
    if not _is_listed(buckets) or not all(_is_listed(b) and len(b) == 2 for b in buckets):
        raise TypeError(
            "buckets must be pairs of a source and a target length, as from "
            f"define_parallel_buckets, not {buckets!r}."
        )
    if len(buckets) == 0:
        raise ValueError("There must be at least one bucket.")
    return [
        (integer("A bucket's length", source, 1), integer("A bucket's length", target, 1))
        for source, target in buckets
    ]


def rows_per_batch(sizes: Sequence[BucketBatchSize], num_buckets: int) -> list[int]:
    if not _is_listed(sizes) or not all(hasattr(size, "batch_size") for size in sizes):
        raise TypeError(
            f"bucket_batch_sizes must be the result of define_bucket_batch_sizes, not {sizes!r}."
        )
    if len(sizes) != num_buckets:
        raise ValueError(f"bucket_batch_sizes has {len(sizes)} entries for {num_buckets} buckets.")
    return [integer("A bucket's batch_size", size.batch_size, 1) for size in sizes]


def _is_listed(values: Any) -> bool:
    """Whether the items have positions: a set has none, and a dict would give its keys."""
    is_unordered = isinstance(values, Mapping | set | frozenset)
    return isinstance(values, Sized) and isinstance(values, Iterable) and not is_unordered
