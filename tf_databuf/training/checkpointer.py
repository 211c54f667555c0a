"""Numbered checkpoints of any trackable objects, safe against crashes and damage."""

import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import checks, paths
from tf_databuf.training import manifest, storage
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saves import Saves
from tf_databuf.training.trackables import check_leaves
from tf_databuf.training.trackables import check_objects as check_objects

# How often a reader starts again because a saver has removed the checkpoint that it was reading.
_MAX_RACES = 100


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
    save into a folder, and any number may load from it meanwhile.

    Args:
        directory: the folder for the checkpoints. The first save creates it.
        max_to_keep: how many of the latest saves stay; None keeps all.
        **objects: anything that `tf.train.Checkpoint` takes. Every leaf of a dict, list or tuple
            must be trackable too.
    """

    def __init__(
        self, directory: paths.PathLike, *, max_to_keep: int | None = 3, **objects: Any
    ) -> None:
        if max_to_keep is not None:
            max_to_keep = checks.integer("Checkpointer: max_to_keep", max_to_keep, 1)
        self.directory = checked_directory("Checkpointer: directory", directory)
        check_objects("Checkpointer", objects)
        self._max_to_keep = max_to_keep
        self._checkpoint = tf.train.Checkpoint(**objects)
        _ = self._checkpoint.save_counter  # Created on first use, and every save holds it.
        self._saves: Saves | None = None
        self._renames: bool | None = None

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
        check_leaves("Checkpointer.save", tf.train.TrackableView.children(self._checkpoint))

        with storage.never_out_of_range():
            saves = self._prepare_folder()
            name = saves.new_name(step)
            path = saves.path(name)
            if self._renames is None:
                self._renames = storage.can_rename(f"{path}.trial")
            self._write(path)
            manifest.commit(SavedCheckpoint(path, step, metadata), renames=self._renames)
            saves.add(name, self._max_to_keep, renames=self._renames)
        if self._max_to_keep is None:  # Such a folder grows, and listing it would cost ever more.
            self._saves = saves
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
        if checkpoint is None and not Saves.list_in(self.directory).committed:
            return -1
        # Objects restore one after another, and the last may be the one that refuses.
        with (
            storage.never_out_of_range(),
            tempfile.TemporaryDirectory(prefix="tf_databuf-") as folder,
        ):
            before = self._checkpoint.write(os.path.join(folder, "before"))
            if checkpoint is None:
                return self._restore_newest(before)
            self._restore(checkpoint.path, before)
        return checkpoint.step

    def checkpoints(self) -> Iterator[SavedCheckpoint]:
        """The whole checkpoints, newest first. Each is verified when its turn comes."""
        for _ in range(_MAX_RACES):
            saves, found, outrun = Saves.list_in(self.directory), False, False
            for path in map(saves.path, reversed(saves.committed)):
                try:
                    with storage.never_out_of_range():
                        checkpoint = manifest.verify(path)
                except manifest.DamageError as damage:
                    if self._is_committed(path):
                        message = f"Passing over the damaged checkpoint {path}: {damage}."
                        warnings.warn(message, RuntimeWarning, stacklevel=3)
                    elif outrun := not found:
                        break
                else:
                    found = True
                    yield checkpoint
            if found or not saves.committed:
                return
            if not outrun:
                raise tf.errors.DataLossError(
                    None,
                    None,
                    f"Every checkpoint in {self.directory} is damaged. Put back a copy, or delete "
                    "the folder to start again.",
                )
        raise self._outrun()

    def _prepare_folder(self) -> Saves:
        known, self._saves = self._saves, None
        if known is not None and known.is_current():
            return known
        saves = Saves.list_in(self.directory)
        for newest in saves.committed[-1:]:
            manifest.refuse_newer(saves.path(newest))
        storage.create_folder(self.directory)
        saves.remove_leftovers()
        return saves

    def _write(self, path: str) -> None:
        self._checkpoint.save_counter.assign_add(1)
        if paths.is_url(path):
            self._checkpoint.write(path)
            return
        # TensorFlow lists the whole folder that it has written to, and renames files in it.
        folder = f"{path}_temp" if self._renames else tempfile.mkdtemp(prefix="tf_databuf-")
        move = tf.io.gfile.rename if self._renames else tf.io.gfile.copy
        try:
            self._checkpoint.write(os.path.join(folder, os.path.basename(path)))
            for name in storage.names_in(folder):
                move(os.path.join(folder, name), os.path.join(self.directory, name))
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # The next save sees to what stays.

    def _restore_newest(self, before: str) -> int:
        for _ in range(_MAX_RACES):
            checkpoint = next(self.checkpoints(), None)
            if checkpoint is None:
                return -1
            try:
                self._restore(checkpoint.path, before)
                return checkpoint.step
            except (ValueError, tf.errors.OpError):
                if self._is_committed(checkpoint.path):
                    raise
        raise self._outrun()

    def _restore(self, path: str, before: str) -> None:
        """Restores the checkpoint at `path`, or else goes back to the one at `before`."""
        try:
            self._checkpoint.read(path).expect_partial().assert_existing_objects_matched()
        except BaseException as error:
            self._checkpoint.read(before)
            if isinstance(error, IndexError):  # How TensorFlow's reader words an OutOfRange.
                raise tf.errors.UnknownError(None, None, f"Cannot load {path}: {error}") from error
            if isinstance(error, AssertionError | ValueError) or (
                isinstance(error, tf.errors.InvalidArgumentError) and _dtypes_differ(path, before)
            ):
                raise ValueError(
                    f"Checkpoint {path} is of other objects. Build them as they were when it was "
                    f"saved, or use another folder. {error}"
                ) from error
            raise

    def _is_committed(self, path: str) -> bool:
        return os.path.basename(path) in Saves.list_in(self.directory).committed

    def _outrun(self) -> tf.errors.OpError:
        return tf.errors.UnavailableError(
            None,
            None,
            f"{_MAX_RACES} checkpoints in {self.directory} were each removed while they were being "
            "read. Give the Checkpointer that saves there a larger max_to_keep.",
        )


def _dtypes_differ(first: str, second: str) -> bool:
    """Whether the two checkpoints have a value of the same name, and of another dtype."""
    ones, others = (
        tf.train.load_checkpoint(path).get_variable_to_dtype_map() for path in (first, second)
    )
    return any(others.get(name, dtype) != dtype for name, dtype in ones.items())
