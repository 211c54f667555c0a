"""Which Parquet files a path, a folder or a pattern stands for."""

import fnmatch
import glob
import itertools
import os
from collections.abc import Iterable, Iterator

from tf_databuf import paths
from tf_databuf.cloud import client, places

Files = paths.PathLike | Iterable[paths.PathLike]

KEY_PREFIX = "parquet-"


def find(files: Files, snapshots: str) -> tuple[list[str], str]:
    """The files in their order, and the folder below which names such as year=2024 are columns.

    No folder or pattern leads to what lies in `snapshots`.
    """
    found, bases = [], []
    for entry in [files] if isinstance(files, str | bytes | os.PathLike) else files:
        path = paths.resolve(entry)
        names, base = (_in_a_store if paths.is_url(path) else _on_a_disk)(path, snapshots)
        if not names:
            raise FileNotFoundError(f"There are no Parquet files at {path}.")
        found += sorted(names)
        bases.append(base)
    if not found:
        raise ValueError("from_parquet was given no files.")
    if len(set(map(paths.is_url, bases))) > 1:
        raise ValueError("from_parquet takes local files or URLs, but not both in one call.")
    return found, os.path.commonpath(bases)


def _on_a_disk(path: str, snapshots: str) -> tuple[set[str], str]:
    base = os.path.dirname(path) if os.path.isfile(path) else path
    while not os.path.isdir(base):
        base = os.path.dirname(base)
    matches = [path] if os.path.exists(path) else _matches(base, path, snapshots)
    return {name for each in matches for name in _below(each, snapshots)}, base


def _in_a_store(url: str, snapshots: str) -> tuple[set[str], str]:
    if not places.serves(url):
        raise ValueError(
            f"from_parquet reads local files, and object stores through the `cloud` extra, but not "
            f"{url}. Copy the files, or pass materialize a stream: "
            "pyarrow.dataset.dataset(url).scanner().to_reader()."
        )
    found, parts = client.stat(url), url.split("/")
    if found and not found.get("is_folder"):
        return {url}, os.path.dirname(url)
    literal = list(itertools.takewhile(lambda part: found or not glob.has_magic(part), parts))
    base, pattern = "/".join(literal), parts[len(literal) :]
    # With the snapshots beside the files, their folders are known by their key.
    ours = f"{base}/{KEY_PREFIX}" if base == snapshots else f"{snapshots}/"

    def is_wanted(name: str) -> bool:
        steps = name.split("/")
        is_ours = len(steps) > 1 and ours.startswith(base) and f"{base}/{name}".startswith(ours)
        return not is_ours and not any(map(_is_hidden, steps)) and _leads_to(pattern, steps)

    # An empty object stands for a folder.
    names = (name for name, (size, _) in client.walk(base).items() if size and is_wanted(name))
    return {f"{base}/{name}" for name in names}, base


def _leads_to(pattern: list[str], steps: list[str]) -> bool:
    """Whether the pattern matches this path, or a folder above it."""
    if not pattern or not steps:
        return not pattern
    if pattern[0] == "**":
        return _leads_to(pattern[1:], steps) or _leads_to(pattern, steps[1:])
    return fnmatch.fnmatchcase(steps[0], pattern[0]) and _leads_to(pattern[1:], steps[1:])


def _matches(base: str, pattern: str, snapshots: str) -> list[str]:
    names = glob.glob(os.path.relpath(pattern, base), root_dir=base, recursive=True)
    visible = (name for name in names if not any(map(_is_hidden, name.split("/"))))
    matches = (os.path.normpath(os.path.join(base, name)) for name in visible)
    return [match for match in matches if base == snapshots or not _lies_in(match, snapshots)]


def _below(path: str, snapshots: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        inner = os.path.join(path, name)
        # With the snapshots beside the files, their folders are known by their key.
        is_ours = inner == snapshots or (path == snapshots and name.startswith(KEY_PREFIX))
        if not _is_hidden(name) and not (is_ours and os.path.isdir(inner)):
            yield from _below(inner, snapshots)


def _lies_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _is_hidden(name: str) -> bool:
    """Spark leaves _SUCCESS, _temporary and .crc files beside its data."""
    return name.startswith((".", "_"))
