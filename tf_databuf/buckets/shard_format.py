"""A bucket shard on disk: a snapshot of one row, with a column for each array.

Buckets differ in width and may differ in dtype, which the rows of one column could not.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf.buckets import files, records
from tf_databuf.buckets.definitions import Bucket
from tf_databuf.checks import format_version
from tf_databuf.paths import PathLike
from tf_databuf.snapshots.stored import Snapshot
from tf_databuf.snapshots.writing.materializing import materialize

Sides = dict[str, list[np.ndarray]]

_VERSION_COLUMN = "bucket_shard_version"
_SIDES = ("source", "target", "label")


class Header(NamedTuple):
    """What an iterator has to know of a shard before it reads any row."""

    specs: dict[str, list[tf.TensorSpec]]  # By side, then by bucket.
    num_copies: list[int]
    digest: str

    @classmethod
    def of(cls, sides: Sides, num_copies: list[int]) -> "Header":
        digest = hashlib.sha256(repr(num_copies).encode())
        for name, arrays in sides.items():
            for array in arrays:
                digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        specs = {
            name: [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
            for name, arrays in sides.items()
        }
        return cls(specs, num_copies, digest.hexdigest())

    @property
    def counts(self) -> list[int]:
        """The rows of each bucket, without the copies that fill it up."""
        sources = zip(self.specs["source"], self.num_copies, strict=True)
        return [spec.shape[0] - copies for spec, copies in sources]

    def check_fits(self, name: str, buckets: Sequence[Bucket]) -> None:
        remedy = "Give the buckets that the data was made with."
        if len(self.counts) != len(buckets):
            raise ValueError(
                f"{name} has {len(self.counts)} buckets, but {len(buckets)} are given. {remedy}"
            )
        shift = 0 if "label" in self.specs else 1
        for side, specs in self.specs.items():
            for spec, bucket in zip(specs, buckets, strict=True):
                limit = bucket[0] if side == "source" else bucket[1] + shift
                if spec.shape[0] > 0 and spec.shape[1] > limit:
                    raise ValueError(
                        f"{name} has a {side} of width {spec.shape[1]} in the bucket {bucket}. "
                        f"{remedy}"
                    )


def write(path: PathLike, sides: Sides, num_copies: list[int]) -> None:
    folder = files.local(path)
    if not files.is_vacant(folder) and not _is_shard(folder):
        raise FileExistsError(
            f"{path} exists and is no bucket shard of this release. Remove it, or save elsewhere."
        )
    row = {
        _VERSION_COLUMN: records.FORMAT_VERSION,
        "num_copies": np.array(num_copies, np.int64),
        "digest": Header.of(sides, num_copies).digest,
        **{name: tuple(arrays) for name, arrays in sides.items()},
    }
    with files.replacing(folder) as new:
        materialize(tf.data.Dataset.from_tensors(row), new.parent, key=new.name, progress=False)


def read(path: PathLike) -> tuple[Sides, Header]:
    snapshot = _open(path)
    row = snapshot[0]
    sides = {name: [array.numpy() for array in row[name]] for name in _SIDES if name in row}
    return sides, _header(snapshot)


def read_header(path: PathLike) -> Header:
    return _header(_open(path))


def _open(path: PathLike) -> Snapshot:
    snapshot = Snapshot.open(path)
    spec = snapshot.element_spec
    if not isinstance(spec, dict) or _VERSION_COLUMN not in spec or len(snapshot) == 0:
        raise ValueError(f"{path} is a snapshot, but not one that ParallelDataSet.save wrote.")
    format_version(path, _first_value(snapshot, _VERSION_COLUMN), records.FORMAT_VERSION)
    return snapshot


def _is_shard(path: PathLike) -> bool:
    try:
        _open(path)
    except (ValueError, OSError, tf.errors.OpError):
        return False
    return True


def _header(snapshot: Snapshot) -> Header:
    spec = snapshot.element_spec
    return Header(
        specs={name: list(spec[name]) for name in _SIDES if name in spec},
        num_copies=_first_value(snapshot, "num_copies"),
        digest=_first_value(snapshot, "digest").decode(),
    )


def _first_value(snapshot: Snapshot, column: str) -> Any:
    return snapshot.gather([0], columns=[column])[column].numpy().tolist()[0]
