"""`tdb.legacy_snapshot`: the arguments of tf.data's older transformation, on the same kernels."""

from typing import Any

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots import arguments, columns
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.snapshots.reading.reader_ops import IN_ORDER
from tf_databuf.snapshots.writing.transformation import (
    ReadFunction,
    SnapshotDataset,
    Storage,
    Transformation,
)

COMPRESSION_NONE = None
COMPRESSION_GZIP = "GZIP"
COMPRESSION_SNAPPY = "SNAPPY"

_MODES = ("auto", "read", "write", "passthrough")
_SHUFFLE_WINDOW = 64 << 20


def legacy_snapshot(
    path: paths.PathLike,
    compression: str | None = None,
    reader_path_prefix: paths.PathLike | None = None,
    writer_path_prefix: paths.PathLike | None = None,
    shard_size_bytes: int | None = None,
    pending_snapshot_expiry_seconds: int | None = None,
    num_reader_threads: int | None = None,
    reader_buffer_size: int | None = None,
    num_writer_threads: int | None = None,
    writer_buffer_size: int | None = None,
    shuffle_on_read: bool | None = None,
    shuffle_seed: int | None = None,
    mode: str | None = None,
    snapshot_name: str | None = None,
) -> Transformation:
    """`snapshot` for code that was written for tf.data's older transformation.

    None, and -1 for a number, mean the default.

    >>> rows = tf.data.Dataset.range(3).apply(tdb.legacy_snapshot("old", snapshot_name="x"))
    >>> [int(row) for row in rows]
    [0, 1, 2]

    Args:
        path: the folder in which each pipeline gets a folder named by its key.
        compression: COMPRESSION_NONE, COMPRESSION_GZIP or COMPRESSION_SNAPPY.
        reader_path_prefix: put before `path` when reading.
        writer_path_prefix: put before `path` when writing.
        shard_size_bytes: the stored size at which the next file starts; 10 GiB by default.
        pending_snapshot_expiry_seconds: for how long an unfinished run keeps others from writing;
            a day by default.
        num_reader_threads: the most threads that load and copy; by default one for each CPU.
        reader_buffer_size: how many blocks of 1 MiB are kept decoded; 256 by default.
        num_writer_threads: the most threads that encode and write; by default one for each CPU.
        writer_buffer_size: how many blocks may wait to be written; by default at least 16.
        shuffle_on_read: whether reading passes yield the rows in a random order.
        shuffle_seed: decides that order. By default every pass has another.
        mode: "auto", "read", "write" or "passthrough".
        snapshot_name: a name to use in place of the computed key.
    """
    arguments.refuse_dataset("legacy_snapshot", path)
    mode = "auto" if mode is None else mode
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {_MODES}, not {mode!r}.")
    named = snapshot_name is not None and snapshot_name != ""
    key = f"custom-{arguments.folder_name('snapshot_name', snapshot_name)}" if named else ""
    policy: dict[str, Any] = {
        "kind": "legacy",
        "mode": mode,
        "named": named,
        "file_bytes": _number("shard_size_bytes", shard_size_bytes, 1, 10 << 30),
        "expiry_seconds": _number(
            "pending_snapshot_expiry_seconds", pending_snapshot_expiry_seconds, 0, 24 * 3600
        ),
        "reader_threads": _number("num_reader_threads", num_reader_threads, 1, 0),
        "reader_blocks": _number("reader_buffer_size", reader_buffer_size, 1, 0),
        "writer_threads": _number("num_writer_threads", num_writer_threads, 1, 0),
        "writer_blocks": _number("writer_buffer_size", writer_buffer_size, 1, 0),
    }
    codec = arguments.compression(None if compression == "" else compression)
    seed = _number("shuffle_seed", shuffle_seed, -(2**63), None)
    shuffle = boolean("shuffle_on_read", shuffle_on_read)
    if mode == "passthrough":
        return lambda dataset: dataset
    if mode != "read":
        policy["write_path"] = _prefixed(writer_path_prefix, path)
    storage = Storage(_prefixed(reader_path_prefix, path), codec, policy, key)

    def transform(dataset: tf.data.Dataset) -> tf.data.Dataset:
        read = _shuffled(dataset.element_spec, seed) if shuffle else None
        return SnapshotDataset.of(dataset, storage, read)

    return transform


def _prefixed(prefix: paths.PathLike | None, path: paths.PathLike) -> str:
    return paths.resolve(paths.text_of(prefix or "") + paths.text_of(path))


def _number(name: str, value: Any, minimum: int, default: int | None) -> int | None:
    return default if value is None or value == -1 else integer(name, value, minimum)


def _shuffled(element_spec: Any, seed: int | None) -> ReadFunction:
    leaves = columns.leaves_of(element_spec)

    def read(folder: tf.Tensor, _: tf.Tensor) -> tf.data.Dataset:
        # Without a seed the epoch is what is random, since a checkpoint restores that.
        epoch = tf.random.uniform([], 0, 2**47, tf.int64) if seed is None else 0
        order = IN_ORDER | {"shuffle": True, "seed": seed or 0, "shuffle_window": _SHUFFLE_WINDOW}
        return Reader(folder, leaves, order, epoch=epoch)

    return read
