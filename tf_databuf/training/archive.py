"""A run's checkpoints, which all its workers save and restore in step."""

import contextlib
import functools
import os
from collections.abc import Callable, Container, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf.training import folders, manifest
from tf_databuf.training.checkpointer import Checkpointer
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saving import background, trackables
from tf_databuf.training.saving.capture import Capture
from tf_databuf.training.saving.saves import Saves
from tf_databuf.training.workers import Workers


class Archive:
    """All workers must make the same calls, except for `close`.

    Attributes:
        folder: this worker's.
    """

    def __init__(self, directory: str, workers: Workers) -> None:
        self.folder = folders.folder_of(directory, workers.index, workers.count)
        self._directory, self._workers = directory, workers
        self._damaged: dict[str, str] = {}
        self._again: Callable[[], object] | None = None
        self._shared: SavedCheckpoint | None = None
        self._has_saved = False

    @property
    def is_empty(self) -> bool:
        """Whether the next save is the first that all these workers will have."""
        return self._shared is None and not self._has_saved

    def hold(self, objects: Mapping[str, Any]) -> None:
        """Says what is saved and restored."""
        self._checkpointer = Checkpointer(self.folder, max_to_keep=folders.KEPT, **objects)
        self._objects = dict(objects)

    def choose(self) -> SavedCheckpoint | None:
        """The one to resume from, as far as is known without reading its tensors."""
        self._shared = folders.newest_in_common(self.folder, self._workers, self._damaged)
        return folders.choose(self._directory, self._shared, self._workers, self._damaged)

    def restore(self, checkpoint: SavedCheckpoint, without: Container[str] = ()) -> bool:
        """False if a worker has found its checkpoint damaged. Then `choose` gives an older one.

        The objects that `without` names stay as they are.
        """
        objects = {name: each for name, each in self._objects.items() if name not in without}
        load = functools.partial(Checkpointer(self.folder, **objects).load, checkpoint)
        try:
            load()
        except tf.errors.DataLossError as error:
            if not isinstance(error.__cause__, manifest.DamageError):
                raise
            self._damaged[checkpoint.path] = str(error.__cause__)
        if self._workers.exchange([checkpoint.path in self._damaged]).any():
            return False
        self._again = _way_back(objects, load)
        return True

    def restore_again(self) -> None:
        """Undoes what has happened to the objects since `restore`. It works once."""
        assert self._again is not None
        again, self._again = self._again, None
        again()

    def save(self, step: int, metadata: Any) -> None:
        """Captures the objects, and writes them behind the training."""
        if self._workers.count > 1 and not self._has_saved:
            # Those that only some have would push out the one that all have, or be taken for the
            # twins of the others' next saves.
            shared = os.path.basename(self._shared.path) if self._shared else None
            Saves.list_in(self.folder).withdraw_after(shared)
        self._has_saved = True
        self.wait()  # So no worker is ever more than one checkpoint ahead of another.
        self._checkpointer.save(step, metadata, blocking=False)

    def wait(self) -> None:
        """Returns once every worker's save is on the disk. One's failure is raised in all."""
        try:
            background.wait(self.folder)
        except Exception:
            self._workers.exchange([True])
            raise
        if (failed := self._workers.exchange([False])).any():
            message = f"tdb.fit: worker {failed.argmax()} could not save. Its own error says why."
            raise tf.errors.AbortedError(None, None, message)

    def close(self) -> None:
        """For a run that ends by an error. That one is raised, and a save's failure is logged."""
        self._again = None
        with contextlib.suppress(Exception):
            background.wait(self.folder)


def _way_back(objects: Mapping[str, Any], load: Callable[[], object]) -> Callable[[], object]:
    """To the state that `load` has just restored."""
    if trackables.stateful_in("tdb.fit", objects):  # A capture holds only what TensorFlow tracks.
        return load
    root = tf.train.Checkpoint(**objects)
    view = tf.train.TrackableView(root)
    capture, count = Capture(root).detach(), len(view.descendants())

    def go_back() -> None:
        if capture.is_whole and count == len(view.descendants()):
            capture.put_back()
        else:  # Only the files have the values of an object that was made since.
            load()

    return go_back
