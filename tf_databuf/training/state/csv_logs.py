"""The file of a CSVLogger, on a disk or behind a URL."""

import contextlib
import os
import zlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from tf_databuf import paths


def extent(logger: keras.callbacks.CSVLogger) -> dict[str, int] | None:
    """What has been written so far."""
    content = _read(os.fspath(logger.filename))
    return None if content is None else {"bytes": len(content), "crc32": zlib.crc32(content)}


@contextlib.contextmanager
def continuing(logger: keras.callbacks.CSVLogger, saved: dict[str, int]) -> Iterator[None]:
    """Inside, the logger opens its file as it was at `saved`, and appends."""
    path, append = os.fspath(logger.filename), logger.append
    if (content := _read(path)) is not None:
        kept = content[: saved["bytes"]]
        # The script may name another file by now, whose rows are not ours to cut.
        if kept != content and saved.get("crc32") in (None, zlib.crc32(kept)):
            _cut(path, kept)
        logger.append = True
    try:
        yield
    finally:
        logger.append = append


def _read(path: str) -> bytes | None:
    if not paths.exists(path) or not (paths.is_url(path) or os.path.isfile(path)):
        return None
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def _cut(path: str, kept: bytes) -> None:
    if not paths.is_url(path):
        os.truncate(path, len(kept))
        return
    with tf.io.gfile.GFile(f"{path}.draft", "wb") as file:
        file.write(kept)
    tf.io.gfile.rename(f"{path}.draft", path, overwrite=True)
