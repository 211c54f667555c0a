"""Finds the checkpoints that are whole, and reads each once, while a saver may replace them."""

import contextlib
import os
import re
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.training import manifest
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saving import background, storage
from tf_databuf.training.saving.saves import Saves

T = TypeVar("T")

# How often a reader starts again because a saver has removed the checkpoint that it was reading.
_MAX_RACES = 100


def newest_first(directory: str, read: Callable[[str], T]) -> Iterator[T]:
    """What `read` makes of each checkpoint's path. Where it raises `DamageError`, warns instead."""
    background.settle(directory)
    for _ in range(_MAX_RACES):
        saves, found, outrun = Saves.list_in(directory), False, False
        for name in reversed(saves.committed):
            try:
                with storage.never_out_of_range():
                    result = read(saves.path(name))
            except manifest.DamageError as damage:
                if name in Saves.list_in(directory).committed:
                    message = f"Passing over the damaged checkpoint {saves.path(name)}: {damage}."
                    warnings.warn(message, RuntimeWarning, stacklevel=3)
                elif outrun := not found:
                    break
            else:
                found = True
                yield result
        if found or not saves.committed:
            return
        if not outrun:
            raise tf.errors.DataLossError(
                None,
                None,
                f"Every checkpoint in {directory} is damaged. Put back a copy, or delete the "
                "folder to start again.",
            )
    raise tf.errors.UnavailableError(
        None,
        None,
        f"{_MAX_RACES} checkpoints in {directory} were each removed while they were being read. "
        "Give the Checkpointer that saves there a larger max_to_keep.",
    )


class Prefix:
    """A name under which TensorFlow finds a checkpoint, for as long as this object lives.

    Its readers take a path for a pattern first, and then for a name, so no escaping helps.
    """

    def __init__(self, path: str) -> None:
        self.name = path
        if not re.search(r"[*?[\\]", path):
            return
        folder, name = os.path.split(path)
        if paths.is_url(path):
            self.name = f"ram://tf_databuf-{uuid.uuid4().hex}/{name}"
            for suffix in manifest.suffixes(path):
                weakref.finalize(self, storage.remove, self.name + suffix)
                tf.io.gfile.copy(path + suffix, self.name + suffix)
        else:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, descriptor)
            self.name = f"/proc/self/fd/{descriptor}/{name}"


@contextlib.contextmanager
def opened(checkpoint: SavedCheckpoint) -> Iterator[Prefix]:
    """For reading the tensors of a checkpoint that has passed `manifest.look_at`.

    TensorFlow checks each tensor as it reads it, but its errors don't tell damage from a fault of
    the file system. So after any error the files are verified, which may raise `DamageError`.
    """
    try:
        try:
            yield Prefix(checkpoint.path)
        except IndexError as error:  # How TensorFlow's reader words an OutOfRange.
            message = f"Cannot load {checkpoint.path}: {error}"
            raise tf.errors.UnknownError(None, None, message) from error
    except Exception:
        manifest.verify(checkpoint.path)
        raise


def tensors_of(
    checkpoint: SavedCheckpoint, keys: Sequence[str], dtypes: Sequence[tf.DType]
) -> list[tf.Tensor]:
    """Reads these and no others."""
    with opened(checkpoint) as prefix:
        return tensors_at(prefix.name, keys, dtypes)


def tensors_at(prefix: str, keys: Sequence[str], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    """The same, from a checkpoint that is `opened`."""
    if not keys:
        return []
    with tf.device("CPU:0"):
        return tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=keys, shape_and_slices=[""] * len(keys), dtypes=dtypes
        )
