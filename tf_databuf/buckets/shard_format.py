"""A bucket shard on disk: a snapshot of one row, with a column for each array.

Buckets differ in width and may differ in dtype, which the rows of one column could not.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf.buckets import files
from tf_databuf.snapshots.materializing import materialize
from tf_databuf.snapshots.stored import Snapshot

_HEADER_COLUMNS = ["bucket_shard_version", "num_copies", "digest"]
_SIDES = ("source", "target", "label")


class Header(NamedTuple):
    specs: dict[str, list[tf.TensorSpec]]  # By side, then by bucket.
    num_copies: list[int]
    digest: str

    @property
    def counts(self) -> list[int]:
        """The rows of each bucket, without the copies that fill it up."""
        sources = zip(self.specs["source"], self.num_copies, strict=True)
        return [spec.shape[0] - copies for spec, copies in sources]


def write(path: files.PathLike, sides: dict[str, list[np.ndarray]], header: Header) -> None:
    if not files.is_vacant(path) and not _is_shard(path):
        raise FileExistsError(
            f"{path} exists and is no bucket shard. Remove it, or save elsewhere."
        )
    row = {
        "bucket_shard_version": files.FORMAT_VERSION,
        "num_copies": np.array(header.num_copies, np.int64),
        "digest": header.digest,
        **{name: tuple(arrays) for name, arrays in sides.items()},
    }
    with files.replacing(path) as new:
        materialize(tf.data.Dataset.from_tensors(row), new.parent, key=new.name, progress=False)


def read(path: files.PathLike) -> tuple[dict[str, list[np.ndarray]], Header]:
    snapshot = _open(path)
    row = snapshot[0]
    sides = {name: [array.numpy() for array in row[name]] for name in _SIDES if name in row}
    return sides, _header(path, snapshot, row)


def read_header(path: files.PathLike) -> Header:
    snapshot = _open(path)
    batch = snapshot.gather([0], columns=_HEADER_COLUMNS)
    return _header(path, snapshot, tf.nest.map_structure(lambda column: column[0], batch))


def _open(path: files.PathLike) -> Snapshot:
    snapshot = Snapshot.open(path)
    spec = snapshot.element_spec
    if not isinstance(spec, dict) or "bucket_shard_version" not in spec or len(snapshot) != 1:
        raise ValueError(f"{path} is a snapshot, but not one that ParallelDataSet.save wrote.")
    return snapshot


def _is_shard(path: files.PathLike) -> bool:
    try:
        _open(path)
    except (ValueError, OSError, tf.errors.OpError):
        return False
    return True


def _header(path: files.PathLike, snapshot: Snapshot, row: dict[str, Any]) -> Header:
    files.check_version(int(row["bucket_shard_version"]), path)
    spec = snapshot.element_spec
    return Header(
        specs={name: list(spec[name]) for name in _SIDES if name in spec},
        num_copies=row["num_copies"].numpy().tolist(),
        digest=row["digest"].numpy().decode(),
    )
