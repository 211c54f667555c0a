"""Sentence pairs in buckets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.buckets import shard_format
from tf_databuf.buckets.definitions import BucketBatchSize, rows_per_batch
from tf_databuf.buckets.epoch_order import shuffled_rows
from tf_databuf.checks import integer
from tf_databuf.paths import PathLike


class ParallelDataSet:
    """One array of sources, of targets and perhaps of labels for each bucket.

    >>> data = tdb.buckets.ParallelDataSet([np.ones((3, 5))], [np.ones((3, 6))])
    >>> data.save("shard")
    >>> tdb.buckets.ParallelDataSet.load("shard").get_bucket_counts()
    [3]

    Args:
        source: numeric arrays of shape (rows, width) or (rows, width, factors), with 0 as
            padding. They are not copied. A bucket may have no rows.
        target: likewise.
        label: likewise. Without it, a batch's target is each row of `target` less its last id,
            and its label is the row less its first.
        num_copies: how many rows at the end of each bucket only fill it up; see `fill_up`.
    """

    def __init__(
        self,
        source: Sequence[Any],
        target: Sequence[Any],
        label: Sequence[Any] | None = None,
        *,
        num_copies: Sequence[int] | None = None,
    ) -> None:
        self.source = _arrays("source", source)
        self.target = _arrays("target", target)
        self.label = None if label is None else _arrays("label", label)
        counts = self.get_bucket_counts()
        for name, arrays in self.sides.items():
            if (rows := [len(array) for array in arrays]) != counts:
                raise ValueError(
                    f"ParallelDataSet: the buckets of source have {counts} rows, "
                    f"but those of {name} have {rows}."
                )
        given = [0] * len(self) if num_copies is None else num_copies
        self.num_copies = [integer("Each of num_copies", n) for n in given]
        if len(self.num_copies) != len(self) or not all(
            0 <= copies < max(count, 1)
            for copies, count in zip(self.num_copies, counts, strict=True)
        ):
            raise ValueError(f"Buckets of {counts} rows cannot hold {self.num_copies} copies.")

    def __len__(self) -> int:
        """The number of buckets."""
        return len(self.source)

    @property
    def sides(self) -> dict[str, list[np.ndarray]]:
        """The arrays under "source", "target" and, if there are labels, "label"."""
        sides = {"source": self.source, "target": self.target}
        return sides if self.label is None else {**sides, "label": self.label}

    def get_bucket_counts(self) -> list[int]:
        """The number of rows in each bucket."""
        return [len(array) for array in self.source]

    def fill_up(
        self,
        bucket_batch_sizes: Sequence[BucketBatchSize],
        fill_up: str = "replicate",
        seed: int = 0,
    ) -> "ParallelDataSet":
        """A data set in which random copies of a bucket's rows complete its last batch.

        The copies stay marked, also in a saved shard, and iterators give them the weight 0.
        """
        check_fill_up(fill_up)
        seed = integer("seed", seed)
        rows, num_copies = [], []
        for bucket, batch_size in enumerate(rows_per_batch(bucket_batch_sizes, len(self))):
            count = len(self.source[bucket]) - self.num_copies[bucket]
            copies = shuffled_rows(count, batch_size, seed, stream=bucket)[count:]
            rows.append(np.concatenate([np.arange(count), copies]))
            num_copies.append(len(copies))
        sides = {
            name: [array[chosen] for array, chosen in zip(arrays, rows, strict=True)]
            for name, arrays in self.sides.items()
        }
        return ParallelDataSet(**sides, num_copies=num_copies)

    def save(self, path: PathLike) -> None:
        """Writes a shard: a snapshot in the folder `path`. It replaces an earlier shard there."""
        shard_format.write(path, self.sides, self.num_copies)

    @classmethod
    def load(cls, path: PathLike) -> "ParallelDataSet":
        """Reads a shard that `save` or `prepare` wrote."""
        sides, header = shard_format.read(path)
        return cls(**sides, num_copies=header.num_copies)


def check_fill_up(fill_up: str) -> None:
    if fill_up != "replicate":
        raise ValueError(f'fill_up must be "replicate", but is {fill_up!r}.')


def _arrays(name: str, values: Sequence[Any]) -> list[np.ndarray]:
    return [_array(f"ParallelDataSet: {name}[{i}]", value) for i, value in enumerate(values)]


def _array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length. Pad them with 0.") from None
    if array.dtype.kind not in "iufc" and array.dtype != tf.bfloat16.as_numpy_dtype:
        raise TypeError(f"{name} must be numeric, but has dtype {array.dtype}.")
    if array.shape == (0,):
        array = array.reshape(0, 0)
    if array.ndim not in (2, 3) or (len(array) > 0 and array.shape[2:] == (0,)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be (rows, width) or (rows, width, factors). "
            "Give a list with one such array for each bucket."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
