"""Local files and folders that appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tf_databuf import paths
from tf_databuf.buckets import scratch
from tf_databuf.paths import PathLike


def local(path: PathLike) -> Path:
    """The absolute path, read as the kernels would read it."""
    if paths.is_url(str(path).removeprefix("file://")):
        raise ValueError(f"{path} is a URL. Give a local path, and copy the files to or from it.")
    return Path(paths.resolve(path))


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not os.listdir(path))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a free name in a scratch folder. What the block leaves there then moves to `path`."""
    final = path.resolve()
    with scratch.beside(final) as folder:
        new, old = folder / scratch.NEW, folder / scratch.OLD
        yield new
        if new.is_dir() and final.is_dir():
            final.rename(old)  # A rename cannot replace a folder that holds files.
        try:
            new.replace(final)
        except BaseException:
            if old.exists():
                old.rename(final)
            raise


def write_text(path: PathLike, text: str) -> None:
    final = local(path)
    if final.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    with replacing(final) as new, open(new, "w", encoding="utf-8") as file:
        file.write(text + "\n")
        file.flush()
        os.fsync(file.fileno())
