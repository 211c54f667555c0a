"""File operations for checkpoints, local or at a URL, whose errors keep their meaning."""

import contextlib
import errno
import os
from collections.abc import Iterator

import tensorflow as tf

from tf_databuf import paths

# What a mounted bucket answers to a call that it doesn't have.
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}


@contextlib.contextmanager
def never_out_of_range() -> Iterator[None]:
    """TensorFlow reports a file that is too large as it does the end of the data."""
    try:
        yield
    except tf.errors.OutOfRangeError as error:
        raise tf.errors.ResourceExhaustedError(None, None, error.message) from None


def names_in(folder: str) -> list[str]:
    """What a folder holds; nothing if it is missing."""
    if not paths.exists(folder):
        return []
    return tf.io.gfile.listdir(folder) if paths.is_url(folder) else os.listdir(folder)


def create_folder(folder: str) -> None:
    """Makes the folder and its parents, durably."""
    missing, parent = [], folder
    while not paths.is_url(parent) and not os.path.exists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    tf.io.gfile.makedirs(folder)
    for made in missing:
        sync(os.path.dirname(made))


def sync(path: str) -> None:
    """Flushes a local file or folder to the disk, which TensorFlow's own `Sync` doesn't do."""
    if paths.is_url(path):  # An object is durable once it is closed.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def can_rename(trial: str) -> bool:
    """Whether files can be renamed beside `trial`, a name that is free."""
    if paths.is_url(trial):
        return True
    _write(trial, "")
    try:
        os.rename(trial, renamed := f"{trial}-renamed")
    except OSError as error:
        if error.errno not in {*_UNSUPPORTED, errno.EPERM, errno.EXDEV}:
            raise
        remove(trial)
        return False
    remove(renamed)
    return True


def publish(path: str, text: str, draft: str | None, *, durable: bool) -> None:
    """Writes a file so that it appears whole, by way of the name `draft`.

    Without a draft it is written in place: a store that cannot rename shows a file when it is
    closed.
    """
    if draft is None:
        remove(path)
    _write(draft or path, text)
    if durable:
        sync(draft or path)
    if draft is not None:
        tf.io.gfile.rename(draft, path, overwrite=True)
    if durable:
        sync(os.path.dirname(path))


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    with contextlib.suppress(tf.errors.NotFoundError):
        (tf.io.gfile.rmtree if tf.io.gfile.isdir(path) else tf.io.gfile.remove)(path)


def _write(path: str, text: str) -> None:
    with tf.io.gfile.GFile(path, "w") as file:
        file.write(text)
