"""Checks of the arguments that several functions share."""

from typing import Any

import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots.reading.reader_ops import order_of
from tf_databuf.views.rows import Rows

_REMOTE_SHUFFLE_WINDOW = 256 << 20
_COMPRESSIONS = ("AUTO", "SNAPPY", "GZIP", None)
_MAX_KEY_BYTES = 200


def dataset(value: Any) -> tf.data.Dataset:
    if not isinstance(value, tf.data.Dataset):
        raise TypeError(
            f"A snapshot is applied to a tf.data.Dataset, not to a {type(value).__name__}. "
            "tdb.materialize(data, path) takes arrays and tables too."
        )
    return value


def refuse_dataset(function: str, path: Any) -> None:
    if isinstance(path, tf.data.Dataset):
        raise TypeError(
            f"tdb.{function} takes a path, not a dataset: dataset.apply(tdb.{function}(path))."
        )


def compression(value: Any) -> str:
    """The kernels' name for it."""
    if not isinstance(value, str | None) or value not in _COMPRESSIONS:
        raise ValueError(f'compression must be "AUTO", "SNAPPY", "GZIP" or None, not {value!r}.')
    return value or "NONE"


def hides_bar(progress: Any) -> bool | None:
    """tqdm's `disable`, for which None means "unless on a terminal"."""
    return None if progress is None else not boolean("progress", progress)


def folder_name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}.")
    if (
        not 0 < len(value.encode()) <= _MAX_KEY_BYTES
        or value.startswith(".")
        or any(forbidden in value for forbidden in ("/", "\0", "-tmp-"))
    ):
        raise ValueError(
            f"{name} names a folder, so it needs 1 to {_MAX_KEY_BYTES} bytes, no leading dot, and "
            f'no "/" or "-tmp-". Got {value!r}.'
        )
    return value


def seed(value: Any) -> int:
    """As the int64 with the same bits."""
    number = integer("seed", value, -(2**63), 2**64 - 1)
    return number - 2**64 if number >= 2**63 else number


def order(rows: Rows, shuffle: bool, given_seed: Any, shuffle_window: Any) -> dict[str, Any]:
    """The `order` of a reader of these rows."""
    if shuffle_window is None:
        shuffle_window = _REMOTE_SHUFFLE_WINDOW if shuffle and rows.is_remote else 0
    window = integer("shuffle_window", shuffle_window, 0)
    if window and not shuffle:
        raise ValueError("shuffle_window has no effect without shuffle=True.")
    return order_of(rows, shuffle=shuffle, seed=seed(given_seed), shuffle_window=window)


def epochs_and_shards(
    shuffle: bool, epoch: Any, num_epochs: Any, shard_index: Any, num_shards: Any
) -> dict[str, Any]:
    """The settings of that name of a reader."""
    num_shards = integer("num_shards", num_shards, 1, 2**20)
    if shuffle and num_shards > 1 and epoch is None:
        raise ValueError(
            "Shuffling over several shards requires `epoch`, because the workers' own epoch "
            "counters can drift apart. Pass epoch=0 with num_epochs, or the epoch's number."
        )
    return {
        "epoch": -1 if epoch is None else integer("epoch", epoch, 0, 2**48),
        "num_epochs": -1 if num_epochs is None else integer("num_epochs", num_epochs, 0, 2**48),
        "shard_index": integer(
            f"With num_shards={num_shards}, shard_index", shard_index, 0, num_shards - 1
        ),
        "num_shards": num_shards,
    }


def steps(
    rows: int | None,
    shuffle: bool,
    batch_size: Any,
    drop_remainder: Any,
    epoch: Any,
    num_epochs: Any,
    shard_index: Any,
    num_shards: Any,
    start: Any,
) -> dict[str, Any]:
    """The settings that cut epochs of `rows` rows, if that is known, into steps."""
    start, drop_remainder = integer("start", start, 0), boolean("drop_remainder", drop_remainder)
    epoch = 0 if start and epoch is None else epoch
    settings = epochs_and_shards(shuffle, epoch, num_epochs, shard_index, num_shards)
    if batch_size is not None:
        settings["batch_size"] = integer("batch_size", batch_size, 1, 2**40)
    elif not drop_remainder and any(n % num_shards for n in (1 if rows is None else rows, start)):
        raise ValueError(
            f"{num_shards} shards cannot take the same number of steps over {rows or 'these'} "
            "single rows. Pass a batch_size, or drop_remainder=True."
        )
    return settings | {"drop_remainder": drop_remainder, "start": start}
