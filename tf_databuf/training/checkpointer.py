"""Numbered checkpoints of objects and arrays, safe against crashes and damage."""

import functools
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, checks, paths
from tf_databuf.buffers import restoring
from tf_databuf.training import manifest
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.nests import stateful, stored
from tf_databuf.training.saving import background, reading, storage, trackables
from tf_databuf.training.saving.capture import Capture
from tf_databuf.training.saving.chunks import Chunks
from tf_databuf.training.saving.saves import Saves
from tf_databuf.training.saving.staging import Staging

_STATE = "state"  # Beside the places of objects, which begin with a quotation mark.
_NO_STATE: Any = object()
_OR_AS_STATE = " Or pass them to save(step, state=...), and get them from restore(state)."


def checked_directory(name: str, directory: paths.PathLike) -> str:
    """The resolved path of a folder for checkpoints. `name` starts a message."""
    path = paths.resolve(directory)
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

    Arrays that each step replaces, as JAX's are, go to `save` and come back from `restore`:

    >>> _ = tdb.Checkpointer("arrays").save(10, state={"w": np.ones(2)})
    >>> tdb.Checkpointer("arrays").restore({"w": np.zeros(2)})
    (10, {'w': array([1., 1.])})

    A process may die at any moment of a save. The checkpoints are ordinary ones, so
    `tf.train.latest_checkpoint` and `tf.train.Checkpoint` read them too. One thread at a time may
    save into a folder, and any number of processes may load from it meanwhile.

    Args:
        directory: the folder for the checkpoints. The first save creates it.
        max_to_keep: how many of the latest saves stay; None keeps all.
        **objects: what is restored in place: anything that `tf.train.Checkpoint` takes, or that
            has `state_dict` and `load_state_dict`, or `get_state` and `set_state`; a random
            generator; a built layer or optimizer of Keras, on any backend. Every leaf of a dict,
            list or tuple must be such an object too.
    """

    def __init__(
        self, directory: paths.PathLike, *, max_to_keep: int | None = 3, **objects: Any
    ) -> None:
        if max_to_keep is not None:
            max_to_keep = checks.integer("Checkpointer: max_to_keep", max_to_keep, 1)
        self.directory = checked_directory("Checkpointer: directory", directory)
        trackables.check("Checkpointer", objects, _OR_AS_STATE)
        tracked = {name: value for name, value in objects.items() if trackables.is_trackable(value)}
        self._untracked = {name: value for name, value in objects.items() if name not in tracked}
        self._max_to_keep = max_to_keep
        self._checkpoint = tf.train.Checkpoint(**tracked)
        _ = self._checkpoint.save_counter  # Created on first use, and every save holds it.
        self._staging, self._staging_of_nests = Staging(), Staging()
        self._has_state = False
        self._saves: Saves | None = None
        self._renames: bool | None = None

    def save(
        self,
        step: int | tf.Tensor | tf.Variable,
        metadata: Any = None,
        blocking: bool = True,
        *,
        state: Any = None,
    ) -> str:
        """Saves the objects as they are now, and returns the checkpoint's path.

        It begins with `wait`, so it may raise the failure of the save before, and save nothing.

        Args:
            step: the number that `load` will return.
            metadata: anything JSON can hold, to be read through `checkpoints` without restoring.
            blocking: whether to return only once the checkpoint is on the disk. Otherwise it
                returns once the state is copied, and a thread writes it. Exit and SIGTERM wait
                for that thread.
            state: a nest of NumPy, JAX and PyTorch arrays and plain values, for `restore`.
        """
        if not tf.executing_eagerly():
            raise RuntimeError("Checkpointer.save runs eagerly. Call it outside tf.function.")
        step = checks.integer("Checkpointer.save: step", np.asarray(step).tolist(), 0)
        blocking = checks.boolean("Checkpointer.save: blocking", blocking)
        try:
            metadata = json.loads(json.dumps(metadata))  # The caller may change the original.
        except TypeError as error:
            raise TypeError(
                f"Checkpointer.save: metadata must fit JSON. {error}. Pass arrays as state=."
            ) from None
        if state is None and self._has_state:
            raise ValueError(
                "Checkpointer.save: state= is missing, though this Checkpointer has saved or "
                "restored one. Such checkpoints would replace those that have it."
            )
        objects = self._stateful("Checkpointer.save")

        self.wait()
        nests = {place: each.get() for place, each in objects.items()}
        nests |= {} if state is None else {_STATE: state}
        root = self._checkpoint
        if nests:
            copied = stored.Copied(nests, Staging() if blocking else self._staging_of_nests)
            root = tf.train.Checkpoint(root, **{stored.NAME: copied})
        self._has_state = state is not None
        with storage.never_out_of_range():
            saves = self._prepare_folder()
            checkpoint = SavedCheckpoint(saves.path(saves.new_name(step)), step, metadata)
            with tf.device("CPU:0"):
                self._checkpoint.save_counter.assign_add(1)
            capture = Capture(root)
        store = functools.partial(self._store, capture, checkpoint, saves)
        if blocking or not capture.is_whole:
            store()
        else:
            capture.detach(self._staging)
            background.start(self.directory, store)
        return checkpoint.path

    def wait(self) -> None:
        """Returns once this process has no save in flight into the folder.

        If that save has failed, this raises its error, once. The earlier checkpoints are whole.
        """
        background.wait(self.directory)

    def load(self, checkpoint: SavedCheckpoint | None = None) -> int:
        """Restores the objects and returns the step, or -1 where nothing was saved.

        Damaged checkpoints are passed over with a warning. If the objects don't fit the
        checkpoint, the error leaves them as they were.

        Args:
            checkpoint: one of `checkpoints()`; by default the newest.

        Raises:
            tf.errors.DataLossError: the given checkpoint is damaged, or all of them are.
            ValueError: the checkpoint is of other objects.
        """
        if checkpoint is None:
            restore = functools.partial(self._restore, state=_NO_STATE)
            return next(reading.newest_first(self.directory, restore), (-1, None))[0]
        return self._restore_given("load", checkpoint, _NO_STATE)[0]

    def restore(self, state: Any, checkpoint: SavedCheckpoint | None = None) -> tuple[int, Any]:
        """As `load`, but returns `(step, state)`, with the state that was given to `save`.

        Args:
            state: the initial one, which is returned where nothing was saved, and never changed.
                The saved one must have its keys, shapes and dtypes, and gets its classes, devices
                and shardings. None, or an empty list or dict, takes whatever was at its place.
            checkpoint: as for `load`.
        """
        if isinstance(state, SavedCheckpoint):
            raise TypeError("Checkpointer.restore takes the initial state, and then a checkpoint.")
        if checkpoint is None:
            restore = functools.partial(self._restore, state=state)
            step, state = next(reading.newest_first(self.directory, restore), (-1, state))
        else:
            step, state = self._restore_given("restore", checkpoint, state)
        self._has_state |= state is not None
        return step, state

    def checkpoints(self) -> Iterator[SavedCheckpoint]:
        """The whole checkpoints, newest first. Each is verified when its turn comes."""
        return reading.newest_first(self.directory, manifest.verify)

    def _stateful(self, caller: str) -> dict[str, stateful.Stateful]:
        """Containers may have changed since the last call."""
        tracked = tf.train.TrackableView.children(self._checkpoint)
        return trackables.stateful_in(caller, {**tracked, **self._untracked}, _OR_AS_STATE)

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

    def _store(self, capture: Capture, checkpoint: SavedCheckpoint, saves: Saves) -> None:
        """All of a save that may run behind the training."""
        with storage.never_out_of_range():
            if self._renames is None:
                self._renames = storage.can_rename(f"{checkpoint.path}.trial")
            saves.remove_unused_chunks()
            chunks = Chunks(self.directory)
            capture.write_rows(chunks)
            self._write(capture, checkpoint.path)
            manifest.commit(checkpoint, chunks.measures(), renames=self._renames)
            chunks.note_committed()
            saves.add(os.path.basename(checkpoint.path), self._max_to_keep, renames=self._renames)
        if self._max_to_keep is None:  # Such a folder grows, and listing it would cost ever more.
            self._saves = saves

    def _write(self, capture: Capture, path: str) -> None:
        if self._renames:
            capture.write(path)
            return
        # TensorFlow renames the files that it has written.
        with tempfile.TemporaryDirectory(prefix="tf_databuf-") as folder:
            capture.write(os.path.join(folder, os.path.basename(path)))
            for name in storage.names_in(folder):
                tf.io.gfile.copy(os.path.join(folder, name), os.path.join(self.directory, name))

    def _restore_given(self, method: str, checkpoint: Any, state: Any) -> tuple[int, Any]:
        if not isinstance(checkpoint, SavedCheckpoint):
            raise TypeError(
                f"Checkpointer.{method} takes one of checkpoints(), not {type(checkpoint).__name__}"
                ". Without one it loads the newest. For a state, there is restore(state)."
            )
        background.settle(self.directory)
        try:
            with storage.never_out_of_range():
                return self._restore(checkpoint.path, state)
        except manifest.DamageError as damage:
            message = f"Checkpoint {checkpoint.path} is damaged or has been removed: {damage}."
            raise tf.errors.DataLossError(None, None, message) from damage

    def _restore(self, path: str, state: Any) -> tuple[int, Any]:
        """Gives the step and state saved at `path`, or else leaves the objects as they were."""
        checkpoint = manifest.look_at(path)
        # Objects restore one after another, and the last may be the one that refuses.
        before = Capture(self._checkpoint)
        objects = stateful.Restoration(self._stateful("Checkpointer.load"))
        with reading.opened(checkpoint) as prefix:
            try:
                nests = stored.Saved(prefix.name)
                if state is not _NO_STATE:
                    state = nests.get(_STATE, state, is_strict=True)
                objects.load(nests)
                with restoring.chunks_in(manifest.chunk_folder(os.path.dirname(path))):
                    status = self._checkpoint.read(prefix.name).expect_partial()
                # A variable that is made later reads its value then.
                _tf_private.checkpoints.keep_while_restoring(status, prefix)
                status.assert_existing_objects_matched()
            except BaseException as error:
                before.put_back()
                objects.put_back()
                if isinstance(error, AssertionError | ValueError) or (
                    isinstance(error, tf.errors.InvalidArgumentError)
                    and _dtypes_differ(prefix.name, before)
                ):
                    raise ValueError(
                        f"Checkpoint {path} is of other objects. Build them as they were when it "
                        f"was saved, or use another folder. {error}"
                    ) from error
                raise
        return checkpoint.step, state


def _dtypes_differ(prefix: str, capture: Capture) -> bool:
    """Whether the checkpoint has a value under the name of a captured one, of another dtype."""
    saved = tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()
    return any(saved.get(key, dtype) != dtype for key, dtype in capture.dtypes().items())
