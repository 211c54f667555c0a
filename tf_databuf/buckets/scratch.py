"""Scratch folders beside a path. One whose process was killed is removed by the next."""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# In a scratch folder: what is to move to the path, and what was there.
NEW, OLD = "new", "old"
_LOCK = "in-use"


@contextlib.contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A folder that lasts for the block, and is locked against `remove_abandoned`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_prefix(path), dir=path.parent))
        try:
            if lock := _claim(folder):
                with lock:
                    yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(path: Path) -> None:
    """Removes the scratch folders of `path` that no living process has locked."""
    for folder in path.parent.glob(f"{glob.escape(_prefix(path))}*"):
        with contextlib.suppress(OSError):  # It is in use, gone, or another user's.
            with (folder / _LOCK).open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (folder / OLD).exists() and (folder / NEW).exists() and not path.exists():
                    (folder / OLD).rename(path)  # Killed between the renames of a replacement.
                shutil.rmtree(folder, ignore_errors=True)
            folder.rmdir()  # NFS keeps it until the lock is closed.


def _prefix(path: Path) -> str:
    return f"{path.name}-tmp-databuf-"


def _claim(folder: Path) -> BinaryIO | None:
    """The held lock of a new folder; None if another process took the folder for abandoned."""
    try:
        lock = (folder / _LOCK).open("ab")
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):  # Where locks fail, `remove_abandoned` gets none either.
        fcntl.flock(lock, fcntl.LOCK_EX)
    if os.path.exists(lock.name):
        return lock
    lock.close()
    return None
