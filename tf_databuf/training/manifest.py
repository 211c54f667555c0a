"""The JSON file that commits a checkpoint, and shows later whether it is still whole."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import checks
from tf_databuf.cloud.overlap import overlapped
from tf_databuf.training.saving import storage

SUFFIX = ".json"

# The folder, beside the checkpoints, of the files that several of them may share.
CHUNKS = "buffer-chunks"

_FORMAT_VERSION = 2  # It adds "chunks". A checkpoint without any is written as version 1.
_READ_BYTES = 8 << 20
_MAX_SHARDS = 99_999
_FILES = {str: {"bytes": int, "crc32": int}}
_FORM = {"step": int, "files": _FILES, "chunks": _FILES}


class DamageError(Exception):
    """A checkpoint's files are not what was written."""


@dataclasses.dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint that has been committed.

    Attributes:
        path: the prefix of its files, as `tf.train.Checkpoint.read` takes it.
        step: the number it was saved under.
        metadata: what was given to `Checkpointer.save`.
    """

    path: str
    step: int
    metadata: Any


def chunk_folder(directory: str) -> str:
    return os.path.join(directory, CHUNKS)


def commit(
    checkpoint: SavedCheckpoint, chunks: dict[str, Any] | None = None, *, renames: bool
) -> None:
    """Makes the files that TensorFlow has written durable, and only then names them.

    Args:
        checkpoint: what is committed.
        chunks: by name, the "bytes" and "crc32" of each chunk that it needs. They are durable.
        renames: whether the folder can rename files.
    """
    files = {}
    for suffix in suffixes(checkpoint.path):
        storage.sync(checkpoint.path + suffix)
        files[suffix] = _measure(checkpoint.path + suffix)
    storage.sync(os.path.dirname(checkpoint.path))

    content = {
        "format_version": _FORMAT_VERSION if chunks else 1,
        "step": checkpoint.step,
        "files": files,
        **({"chunks": chunks} if chunks else {}),
        "metadata": json.loads(json.dumps(checkpoint.metadata)),
    }
    text = json.dumps({**content, "crc32": _checksum(content)})
    draft = f"{checkpoint.path}.draft" if renames else None
    storage.publish(checkpoint.path + SUFFIX, text, draft, durable=True)


def verify(path: str) -> SavedCheckpoint:
    """Reads every byte of the checkpoint at `path`.

    Only wrong or missing bytes are damage. A file system that refuses or is out of reach raises
    its own error, because falling back would then give up good work.
    """
    return _check(path, reads_data=True)


def look_at(path: str) -> SavedCheckpoint:
    """As `verify`, but checks only the size of the data. The index has each tensor's checksum."""
    return _check(path, reads_data=False)


def size_and_time(path: str) -> dict[str, Any]:
    """The bytes of the checkpoint at `path`, and when it was committed, in seconds since 1970."""
    files = _files(path, _read(path + SUFFIX)).values()
    with _missing_as_damage(path + SUFFIX):
        time = tf.io.gfile.stat(path + SUFFIX).mtime_nsec / 1e9
    return {"bytes": sum(file["bytes"] for file in files), "time": time}


def chunk_names(path: str) -> set[str]:
    """Those that the checkpoint at `path` needs."""
    return set(_read(path + SUFFIX).get("chunks", ()))


def refuse_newer(path: str) -> None:
    """Raises if a newer release wrote the checkpoint at `path`. Damage is not its concern."""
    with contextlib.suppress(DamageError):
        _read(path + SUFFIX)


def suffixes(path: str) -> list[str]:
    """Those of the files that TensorFlow has written, found without listing their folder."""
    for shards in range(1, _MAX_SHARDS + 1):
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.stat(f"{path}.data-00000-of-{shards:05}")
            return [".index", *(f".data-{shard:05}-of-{shards:05}" for shard in range(shards))]
    raise tf.errors.NotFoundError(None, None, f"The files of {path} have gone.")


def _files(path: str, content: dict[str, Any]) -> dict[str, Any]:
    """By path, what was written to each file of a checkpoint."""
    folder = chunk_folder(os.path.dirname(path))
    shared = {os.path.join(folder, name): each for name, each in content.get("chunks", {}).items()}
    return {path + suffix: each for suffix, each in content["files"].items()} | shared


def _check(path: str, *, reads_data: bool) -> SavedCheckpoint:
    content = _read(path + SUFFIX)
    files = _files(path, content)

    def check(file: str) -> None:
        written = files[file]
        with _missing_as_damage(file):
            size = tf.io.gfile.stat(file).length
        if size != written["bytes"]:
            raise DamageError(f"{file} has {size} bytes instead of {written['bytes']}")
        if (reads_data or file == f"{path}.index") and _measure(file) != written:
            raise DamageError(f"{file} fails its checksum")

    list(overlapped(check, files, path))
    return SavedCheckpoint(path, content["step"], content["metadata"])


@contextlib.contextmanager
def _missing_as_damage(path: str) -> Iterator[None]:
    """gfile takes some faults for a file's absence, so that is checked."""
    try:
        yield
    except tf.errors.NotFoundError:
        folder, name = os.path.split(path)
        if name in storage.names_in(folder):
            raise
        raise DamageError(f"a file is missing ({path})") from None


def _contents(path: str) -> Iterator[bytes]:
    """A file's contents. gfile takes some faults for its end, so that is checked."""
    with _missing_as_damage(path):
        size, read = tf.io.gfile.stat(path).length, 0
        with tf.io.gfile.GFile(path, "rb") as file:
            while piece := file.read(_READ_BYTES):
                read += len(piece)
                yield piece
    if read != size:
        raise tf.errors.UnavailableError(None, None, f"Read {read} of the {size} bytes of {path}.")


def _read(path: str) -> dict[str, Any]:
    text = b"".join(_contents(path))
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise DamageError(f"{path} is not JSON") from None
    if not isinstance(content, dict) or content.pop("crc32", None) != _checksum(content):
        raise DamageError(f"{path} fails its checksum")
    # Every version keeps this checksum, so that a flipped bit is not taken for a newer format.
    checks.format_version(path, content.get("format_version"), _FORMAT_VERSION)
    if "metadata" not in content or not checks.has_form({"chunks": {}} | content, _FORM):
        raise DamageError(f"{path} does not describe a checkpoint")
    return content


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _measure(path: str) -> dict[str, int]:
    size = crc = 0
    for piece in _contents(path):
        size += len(piece)
        crc = zlib.crc32(piece, crc)
    return {"bytes": size, "crc32": crc}
