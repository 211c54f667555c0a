"""Numbered checkpoints of any trackable objects, safe against crashes and damage."""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import checks, paths
from tf_databuf.training import manifest
from tf_databuf.training.manifest import SavedCheckpoint

# "step-500-7" is the seventh save in its folder. The serial number orders the saves, and keeps a
# second save of one step from writing over the first.
_NAME = re.compile(r"step-\d+-(?P<serial>\d+)(?=$|\.|_temp)")


def checked_directory(name: str, directory: paths.PathLike) -> str:
    """The resolved path of a folder for checkpoints. `name` starts a message."""
    path = paths.resolve(directory)
    if re.search(r"[*?[\\]", path):
        raise ValueError(
            f"{name} is {path}, which TensorFlow would take for a pattern, and so not find its "
            "checkpoints again. Choose a path without *, ?, [ and \\."
        )
    if os.path.isfile(path):
        raise ValueError(f"{name} must be a folder, but {path} is a file.")
    return path


def check_objects(caller: str, objects: Mapping[str, Any]) -> None:
    for name, value in objects.items():
        try:
            tf.train.Checkpoint(value=value)
        except ValueError:
            raise ValueError(
                f'{caller}: "{name}" is a {type(value).__name__}, which is not trackable. Keep '
                "numbers and arrays in a tf.Variable."
            ) from None
        if isinstance(value, tf.data.Dataset):
            message = f'{caller}: "{name}" is a dataset, which has no position. Pass its iterator.'
            warnings.warn(message, stacklevel=3)


class Checkpointer:
    """Saves objects under a step number, and loads the newest checkpoint that is whole.

    >>> counter = tf.Variable(7)
    >>> _ = tdb.Checkpointer("run", counter=counter).save(10)
    >>> counter = tf.Variable(0)
    >>> tdb.Checkpointer("run", counter=counter).load()
    10
    >>> int(counter)
    7

    A process may die at any moment of a save. The checkpoints are ordinary ones, so
    `tf.train.latest_checkpoint` and `tf.train.Checkpoint` read them too. One process at a time may
    save into a folder.

    Args:
        directory: the folder for the checkpoints. The first save creates it.
        max_to_keep: how many of the latest saves stay; None keeps all.
        **objects: anything that `tf.train.Checkpoint` takes.
    """

    def __init__(
        self, directory: paths.PathLike, *, max_to_keep: int | None = 3, **objects: Any
    ) -> None:
        if max_to_keep is not None:
            max_to_keep = checks.integer("Checkpointer: max_to_keep", max_to_keep, 1)
        self.directory = checked_directory("Checkpointer: directory", directory)
        check_objects("Checkpointer", objects)
        self._state_file = os.path.join(self.directory, "checkpoint")
        self._max_to_keep = max_to_keep
        self._checkpoint = tf.train.Checkpoint(**objects)
        _ = self._checkpoint.save_counter  # Created on first use, and every save holds it.

    def save(self, step: int | tf.Tensor | tf.Variable, metadata: Any = None) -> str:
        """Saves the objects, and returns the checkpoint's path once it is on the disk.

        Args:
            step: the number that `load` will return.
            metadata: anything JSON can hold, to be read through `checkpoints` without restoring.
        """
        if not tf.executing_eagerly():
            raise RuntimeError("Checkpointer.save runs eagerly. Call it outside tf.function.")
        step = checks.integer("Checkpointer.save: step", np.asarray(step).tolist(), 0)
        try:
            json.dumps(metadata)
        except TypeError as error:
            raise TypeError(f"Checkpointer.save: metadata must fit JSON. {error}.") from None
        self._refuse_foreign_checkpoints()
        for newest in self._committed()[:1]:
            manifest.refuse_newer(newest)
        self._create_directory()

        serial = 1 + max((serial for serial, _ in self._entries()), default=0)
        manager = self._manager(f"step-{step}")
        # Callbacks run before the manager deletes an older checkpoint.
        options = tf.train.CheckpointOptions(
            experimental_write_callbacks=[
                lambda path: manifest.commit(SavedCheckpoint(path, step, metadata))
            ]
        )
        path = manager.save(serial, options=options)
        self._remove_leftovers()
        return path

    def load(self, checkpoint: SavedCheckpoint | None = None) -> int:
        """Restores the objects and returns the step, or -1 where nothing was saved.

        Damaged checkpoints are passed over with a warning. If the objects don't fit the
        checkpoint, the error leaves them as they were.

        Args:
            checkpoint: one of `checkpoints()`; by default the newest.

        Raises:
            tf.errors.DataLossError: there are checkpoints, and all are damaged.
            ValueError: the checkpoint is of other objects.
        """
        if not isinstance(checkpoint, SavedCheckpoint | None):
            raise TypeError(
                f"Checkpointer.load takes one of checkpoints(), not {checkpoint!r}. Without an "
                "argument it loads the newest."
            )
        checkpoint = checkpoint or next(self.checkpoints(), None)
        if checkpoint is None:
            return -1
        # Objects restore one after another, and the last may be the one that refuses.
        with tempfile.TemporaryDirectory(prefix="tf_databuf-") as folder:
            before = self._checkpoint.write(os.path.join(folder, "before"))
            try:
                self._restore(checkpoint.path)
            except BaseException:
                self._checkpoint.read(before)
                raise
        return checkpoint.step

    def checkpoints(self) -> Iterator[SavedCheckpoint]:
        """The whole checkpoints, newest first. Each is verified when its turn comes."""
        self._refuse_foreign_checkpoints()
        committed, damaged = self._committed(), 0
        for path in committed:
            try:
                yield manifest.verify(path)
            except manifest.DamageError as damage:
                damaged += 1
                message = f"Passing over the damaged checkpoint {path}: {damage}."
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        if committed and damaged == len(committed):
            raise tf.errors.DataLossError(
                None,
                None,
                f"Every checkpoint in {self.directory} is damaged. Put back a copy, or delete the "
                "folder to start again.",
            )

    def _manager(self, name: str) -> tf.train.CheckpointManager:
        try:
            tf.train.get_checkpoint_state(self.directory)
        except ValueError:  # A power cut can empty this file. The manifests say all that it did.
            tf.io.gfile.remove(self._state_file)
        return tf.train.CheckpointManager(
            self._checkpoint, self.directory, self._max_to_keep, checkpoint_name=name
        )

    def _restore(self, path: str) -> None:
        try:
            self._checkpoint.read(path).expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            if isinstance(error, tf.errors.OpError) and "original dtype" not in error.message:
                raise  # An object's own refusal.
            raise ValueError(
                f"Checkpoint {path} is of other objects. Build them as they were when it was "
                f"saved, or use another folder. {error}"
            ) from error

    def _entries(self) -> list[tuple[int, str]]:
        """The serial number and path of everything that saves have left, newest first."""
        if not tf.io.gfile.exists(self.directory):
            return []
        entries = [
            (int(match["serial"]), os.path.join(self.directory, name))
            for name in tf.io.gfile.listdir(self.directory)
            if (match := _NAME.match(name))
        ]
        return sorted(entries, reverse=True)

    def _committed(self) -> list[str]:
        manifests = (path for _, path in self._entries() if path.endswith(manifest.SUFFIX))
        return [path.removesuffix(manifest.SUFFIX) for path in manifests]

    def _create_directory(self) -> None:
        missing, folder = [], self.directory
        while not paths.is_url(folder) and not os.path.exists(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        tf.io.gfile.makedirs(self.directory)
        for folder in missing:
            manifest.sync(os.path.dirname(folder))

    def _remove_leftovers(self) -> None:
        """Deletes what the manager doesn't know of: old manifests, and saves that were cut off."""
        kept = tuple(f"{path}." for path in self._committed()[: self._max_to_keep])
        for _, path in self._entries():
            if not path.startswith(kept):
                (tf.io.gfile.rmtree if tf.io.gfile.isdir(path) else tf.io.gfile.remove)(path)

    def _refuse_foreign_checkpoints(self) -> None:
        """A manager would delete them in time, and `load` would start from nothing beside them."""
        if tf.io.gfile.exists(self._state_file) and not self._committed():
            raise ValueError(
                f"{self.directory} holds checkpoints that no Checkpointer has committed. Read them "
                "with tf.train.Checkpoint, and give the Checkpointer a folder of its own."
            )
