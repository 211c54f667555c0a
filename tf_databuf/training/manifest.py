"""The JSON file that commits a checkpoint, and shows later whether it is still whole."""

import contextlib
import dataclasses
import json
import os
import zlib
from typing import Any

import tensorflow as tf

from tf_databuf import checks, paths

SUFFIX = ".json"

_FORMAT_VERSION = 1
_CHUNK_BYTES = 8 << 20


class DamageError(Exception):
    """A checkpoint's files are not what was written."""


@dataclasses.dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint whose files have passed their checksums.

    Attributes:
        path: the prefix of its files, as `tf.train.Checkpoint.read` takes it.
        step: the number it was saved under.
        metadata: what was given to `Checkpointer.save`.
    """

    path: str
    step: int
    metadata: Any


def commit(checkpoint: SavedCheckpoint) -> None:
    """Makes the files that TensorFlow has written durable, and only then names them."""
    directory, name = os.path.split(checkpoint.path)
    files = {}
    for entry in tf.io.gfile.listdir(directory):
        if entry.startswith((f"{name}.index", f"{name}.data-")):
            sync(os.path.join(directory, entry))
            files[entry.removeprefix(name)] = _measure(os.path.join(directory, entry))
    sync(directory)

    content = {
        "format_version": _FORMAT_VERSION,
        "step": checkpoint.step,
        "files": files,
        "metadata": json.loads(json.dumps(checkpoint.metadata)),
    }
    draft = f"{checkpoint.path}.draft"
    with tf.io.gfile.GFile(draft, "w") as file:
        file.write(json.dumps({**content, "crc32": _checksum(content)}))
    sync(draft)
    tf.io.gfile.rename(draft, checkpoint.path + SUFFIX, overwrite=True)
    sync(directory)


def verify(path: str) -> SavedCheckpoint:
    """Reads every byte of the checkpoint at `path`.

    Only wrong or missing bytes are damage. A file system that refuses or is out of reach raises
    its own error, because falling back would then give up good work.
    """
    try:
        content = _read(path + SUFFIX)
        for suffix, written in content["files"].items():
            found = _measure(path + suffix)
            if found["bytes"] != written["bytes"]:
                raise DamageError(
                    f"{path + suffix} has {found['bytes']} bytes instead of {written['bytes']}"
                )
            if found != written:
                raise DamageError(f"{path + suffix} fails its checksum")
    except tf.errors.NotFoundError as error:
        raise DamageError(f"a file is missing ({error.message})") from None
    return SavedCheckpoint(path, content["step"], content["metadata"])


def refuse_newer(path: str) -> None:
    """Raises if a newer release wrote the checkpoint at `path`. Damage is not its concern."""
    with contextlib.suppress(DamageError):
        _read(path + SUFFIX)


def sync(path: str) -> None:
    """Flushes a local file or folder to the disk, which TensorFlow's own `Sync` doesn't do."""
    if paths.is_url(path):  # An object is durable once it is closed.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _read(path: str) -> dict[str, Any]:
    with tf.io.gfile.GFile(path, "rb") as file:
        text = file.read()
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise DamageError(f"{path} is not JSON") from None
    if not isinstance(content, dict) or content.pop("crc32", None) != _checksum(content):
        raise DamageError(f"{path} fails its checksum")
    # Every version keeps this checksum, so that a flipped bit is not taken for a newer format.
    checks.format_version(path, content.get("format_version"), _FORMAT_VERSION)
    return content


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _measure(path: str) -> dict[str, int]:
    size = crc = 0
    with tf.io.gfile.GFile(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            size += len(chunk)
            crc = zlib.crc32(chunk, crc)
    return {"bytes": size, "crc32": crc}
