"""The names of the saves in a Checkpointer's folder, and TensorFlow's own list of them."""

import dataclasses
import os
import re
import time

import tensorflow as tf

from tf_databuf.cloud.overlap import overlapped
from tf_databuf.training import manifest
from tf_databuf.training.saving import storage

# "step-500-7" is the seventh save in its folder. The serial number orders the saves, and keeps a
# second save of one step from writing over the first.
_NAME = re.compile(r"step-\d+-(?P<serial>\d+)(?=$|\.|_temp)")

# The file that `tf.train.latest_checkpoint` reads. The manifests say all that it does.
_STATE_FILE = "checkpoint"


@dataclasses.dataclass
class Saves:
    """What a folder held when it was listed, and what has been saved through this object since.

    Attributes:
        committed: the names of the saves that have a manifest, oldest first.
    """

    directory: str
    committed: list[str]
    _files: dict[str, list[str]]  # By save, also of those that were cut off.
    _last_serial: int
    _has_chunks: bool
    _state: str | None = None

    @classmethod
    def list_in(cls, directory: str) -> "Saves":
        entries = storage.names_in(directory)
        matches = sorted(filter(None, map(_NAME.match, entries)), key=_serial)
        files: dict[str, list[str]] = {}
        for match in matches:
            files.setdefault(match[0], []).append(match.string)
        committed = [name for name in files if name + manifest.SUFFIX in files[name]]
        if _STATE_FILE in entries and not committed:
            # `load` would start from nothing beside them.
            raise ValueError(
                f"{directory} holds checkpoints that no Checkpointer has committed. Read them "
                "with tf.train.Checkpoint, and give the Checkpointer a folder of its own."
            )
        last_serial = max(map(_serial, matches), default=0)
        has_chunks = manifest.CHUNKS in (entry.rstrip("/") for entry in entries)
        return cls(directory, committed, files, last_serial, has_chunks)

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def new_name(self, step: int) -> str:
        self._last_serial += 1
        return f"step-{step}-{self._last_serial}"

    def add(self, name: str, max_to_keep: int | None, *, renames: bool) -> None:
        """Notes a save that has been committed, and removes those that it makes too many."""
        self.committed.append(name)
        dropped = self.committed[:-max_to_keep] if max_to_keep else []
        del self.committed[: len(dropped)]
        self._state = _state_text(self.committed)
        draft = self.path(f"{name}.state") if renames else None
        storage.publish(self.path(_STATE_FILE), self._state, draft, durable=False)
        for old in dropped:
            # The manifest goes first, so that no reader takes the rest for a damaged checkpoint.
            storage.remove(self.path(old + manifest.SUFFIX))
            self._remove(old)
        if dropped and self._has_chunks:
            self._remove_unused_chunks()

    def withdraw_after(self, name: str | None) -> None:
        """Makes leftovers of the saves after this one, or of all."""
        kept = self.committed.index(name) + 1 if name else 0
        if self.committed[kept:]:
            storage.remove(self.path(_STATE_FILE))  # Alone, it would stand for a foreign folder.
        while self.committed[kept:]:
            storage.remove(self.path(self.committed.pop() + manifest.SUFFIX))

    def remove_leftovers(self) -> None:
        """Removes the saves that were cut off."""
        for name in self._files.keys() - set(self.committed):
            self._remove(name)

    def remove_unused_chunks(self) -> None:
        """Removes the chunks of saves that were cut off. Only the first call can find any."""
        if self._has_chunks and self._state is None:
            self._remove_unused_chunks()

    def is_current(self) -> bool:
        """Whether the last save into the folder is still the one that was added here."""
        try:
            with tf.io.gfile.GFile(self.path(_STATE_FILE), "rb") as file:
                return self._state is not None and file.read() == self._state.encode()
        except tf.errors.NotFoundError:
            return False

    def _remove_unused_chunks(self) -> None:
        try:
            used = set().union(*(manifest.chunk_names(self.path(name)) for name in self.committed))
        except manifest.DamageError:
            return  # Until that save is dropped, a copy of its manifest could make it whole.
        folder = manifest.chunk_folder(self.directory)
        unused = (os.path.join(folder, name) for name in set(storage.names_in(folder)) - used)
        list(overlapped(storage.remove, unused, folder))

    def _remove(self, name: str) -> None:
        for entry in self._files.pop(name):
            storage.remove(self.path(entry))


def _serial(match: re.Match[str]) -> int:
    return int(match["serial"])


def _state_text(names: list[str]) -> str:
    """A CheckpointState as text. Protobuf's own printer would take most of a small save's time."""
    listed = '"\nall_model_checkpoint_paths: "'.join([names[-1], *names])
    # Without a time, tf.train.CheckpointManager doesn't list a checkpoint.
    times = f"all_model_checkpoint_timestamps: {int(time.time())}\n" * len(names)
    return f'model_checkpoint_path: "{listed}"\n{times}'
