"""Files and folders that appear whole or not at all, and JSON that carries its version."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a free name in a scratch folder. What the block leaves there then moves to `path`."""
    if "://" in os.fspath(path):
        raise ValueError(f"Cannot write {path}: give a local path, and upload the result.")
    final = Path(path).resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{final.name}-tmp-", dir=final.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        if new.is_dir() and final.is_dir():
            final.rename(old)  # A rename cannot replace a folder that holds files.
        try:
            new.replace(final)
        except BaseException:
            if old.exists():
                old.rename(final)
            raise


def is_vacant(path: PathLike) -> bool:
    return not os.path.exists(path) or (os.path.isdir(path) and not os.listdir(path))


def to_json(kind: str, fields: Mapping[str, Any]) -> str:
    return json.dumps(
        {"kind": kind, "format_version": FORMAT_VERSION, **fields}, ensure_ascii=False, indent=1
    )


def from_json(
    kind: str, text: str | bytes, origin: object, types: Mapping[str, type]
) -> dict[str, Any]:
    """The fields that `types` names, from the result of `to_json`."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("kind") != kind:
        raise ValueError(f"{origin} holds no {kind}, or is damaged.")
    check_version(fields.get("format_version"), origin)
    for name, expected in types.items():
        if not isinstance(fields.get(name), expected):
            raise ValueError(f"{origin} is damaged: {name!r} is missing or of the wrong type.")
    return {name: fields[name] for name in types}


def check_version(version: object, origin: object) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{origin} has format version {version}, but this release reads version "
            f"{FORMAT_VERSION}. Upgrade tf_databuf."
        )


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as new, open(new, "w", encoding="utf-8") as file:
        file.write(text + "\n")
        file.flush()
        os.fsync(file.fileno())
