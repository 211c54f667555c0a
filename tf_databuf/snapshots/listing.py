"""Lists snapshots at a glance, and for a local path or obstore's without TensorFlow.

It checks no checksum and decides nothing: whatever reads or removes a snapshot asks the kernels.
"""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
from typing import Any

from tf_databuf import paths
from tf_databuf.cloud import client, places

# The kernels define these, but loading them would import TensorFlow. Tests keep the two alike.
METADATA = "snapshot.metadata"
_FORMAT = "tf_databuf.snapshot"
_FORMAT_VERSION = 2
_FEATURES = {"page_checksums", "dictionary"}
_MAX_METADATA_BYTES = 1 << 30
_NAMED_RUN = "custom"
_RUN_PREFIXES = ("run-", f"{_NAMED_RUN}-tmp-")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One snapshot's folder."""

    key: str
    path: str
    state: str  # finished, writing, unfinished, damaged or newer.
    rows: int | None
    bytes: int  # Of everything in the folder.
    time: float  # When it was written, or last written to; in seconds since 1970.
    name: str | None = None


def list_snapshots(path: paths.PathLike) -> list[Entry]:
    """The snapshots under `path`, oldest first, or the one whose folder it is.

    Raises:
        OSError: `path` is not a folder that can be read.
    """
    root = paths.resolve(path)
    files: _Files = _LocalFiles()
    if paths.is_url(root):
        files = _CloudFiles() if places.serves(root) else _TensorFlowFiles()
    if (itself := _look_at(files, root)) is not None:
        return [itself]
    entries = []
    for name in files.names(root):
        # What is no folder, is gone by now or is someone else's is not listed.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            entries.append(_look_at(files, f"{root}/{name}"))
    return sorted(filter(None, entries), key=lambda entry: (entry.time, entry.key))


def _look_at(files: "_Files", folder: str) -> Entry | None:
    names = files.names(folder)
    runs = [name for name in names if name.startswith(_RUN_PREFIXES) and _ends_in_hex(name)]
    text = files.read(f"{folder}/{METADATA}", _MAX_METADATA_BYTES) if METADATA in names else None
    if not runs and _FORMAT.encode() not in (text or b""):
        return None

    found = files.walk(folder)
    state, rows, time = "unfinished", None, max((t for _, t in found.values()), default=0.0)
    label = None
    try:
        metadata: Any = {"version": 0, "finished": False} if text is None else json.loads(text)
        if metadata["version"] > _FORMAT_VERSION or set(metadata.get("features", ())) - _FEATURES:
            state = "newer"
        elif metadata["finished"]:
            rows, time = int(metadata["rows"]), int(metadata["created_micros"]) / 1e6
            label = dict(metadata.get("labels") or {}).get("name")
            state = "finished" if _is_complete(metadata, found) else "damaged"
        elif any(files.is_locked(f"{folder}/{run}") for run in (*runs, _NAMED_RUN)):
            state = "writing"
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        state = "damaged"
    size = sum(size for size, _ in found.values())
    return Entry(folder.rpartition("/")[2], folder, state, rows, size, time, label and str(label))


def _ends_in_hex(name: str) -> bool:
    return len(name) > 16 and not name[-16:].strip("0123456789abcdef")


def _is_complete(metadata: Any, found: dict[str, tuple[int, float]]) -> bool:
    return all(
        any(
            found.get(f"{run}/{file['name']}", (None,))[0] == file["size"]
            for run in (segment["run"], metadata.get("staged_run"))
        )
        for segment in metadata["segments"]
        for file in segment["files"]
    )


class _LocalFiles:
    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def read(self, path: str, limit: int) -> bytes:
        if not os.path.isfile(path) or os.path.getsize(path) > limit:
            return b""
        with open(path, "rb") as file:
            return file.read()

    def walk(self, folder: str) -> dict[str, tuple[int, float]]:
        """Sizes and times by relative name. A folder has no size."""
        found = {}
        for parent, folders, files in os.walk(folder):
            for names, weight in ((folders, 0), (files, 1)):
                for path in (os.path.join(parent, name) for name in names):
                    with contextlib.suppress(OSError):
                        stat = os.stat(path)
                        found[path[len(folder) + 1 :]] = stat.st_size * weight, stat.st_mtime
        return found

    def is_locked(self, folder: str) -> bool:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


class _CloudFiles:
    walk = staticmethod(client.walk)

    def names(self, folder: str) -> list[str]:
        if not (names := client.names(folder)) and not (client.stat(folder) or {}).get("is_folder"):
            raise NotADirectoryError(f"{folder} is not a folder.")
        return names

    def read(self, path: str, limit: int) -> bytes:
        try:
            return client.read(path, limit)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            return b""

    def is_locked(self, folder: str) -> bool:
        return False


class _TensorFlowFiles:
    def __init__(self) -> None:
        import tensorflow as tf

        self._files = tf.io.gfile

    def names(self, folder: str) -> list[str]:
        if not self._files.isdir(folder):
            raise NotADirectoryError(f"{folder} is not a folder.")
        return paths.names_in(folder)

    def read(self, path: str, limit: int) -> bytes:
        with self._files.GFile(path, "rb") as file:
            return file.read() if file.size() <= limit else b""

    def walk(self, folder: str) -> dict[str, tuple[int, float]]:
        found = {}
        for parent, _, files in self._files.walk(folder):
            for path in (f"{parent.rstrip('/')}/{name}" for name in files):
                stat = self._files.stat(path)
                found[path[len(folder) + 1 :]] = stat.length, stat.mtime_nsec / 1e9
        return found

    def is_locked(self, folder: str) -> bool:
        return False


_Files = _LocalFiles | _CloudFiles | _TensorFlowFiles
