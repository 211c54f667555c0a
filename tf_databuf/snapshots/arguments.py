"""Checks of the arguments that several functions share."""

from typing import Any

import tensorflow as tf

from tf_databuf.checks import boolean, integer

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


def epochs_and_shards(
    shuffle: bool, seed: Any, epoch: Any, num_epochs: Any, shard_index: Any, num_shards: Any
) -> dict[str, int]:
    """The inputs of that name of a source's op."""
    num_shards = integer("num_shards", num_shards, 1, 2**20)
    if shuffle and num_shards > 1 and epoch is None:
        raise ValueError(
            "Shuffling over several shards requires `epoch`, because the workers' own epoch "
            "counters can drift apart. Pass epoch=0 with num_epochs, or the epoch's number."
        )
    seed = integer("seed", seed, -(2**63), 2**64 - 1)
    return {
        "seed": seed - 2**64 if seed >= 2**63 else seed,
        "epoch": -1 if epoch is None else integer("epoch", epoch, 0, 2**48),
        "num_epochs": -1 if num_epochs is None else integer("num_epochs", num_epochs, 0, 2**48),
        "shard_index": integer(
            f"With num_shards={num_shards}, shard_index", shard_index, 0, num_shards - 1
        ),
        "num_shards": num_shards,
    }
