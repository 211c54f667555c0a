"""Python's part in a snapshot's source files: the `sources` argument."""

import os
from collections.abc import Iterable

from absl import logging

from tf_databuf import paths
from tf_databuf.snapshots.listing import METADATA

Sources = paths.PathLike | Iterable[paths.PathLike] | None


def declared(sources: Sources) -> tuple[bytes, ...]:
    """The op's attribute, in which order and repeats make no difference."""
    if sources is None:
        return ()
    if isinstance(sources, str | bytes | os.PathLike):
        sources = [sources]
    try:
        return tuple(sorted({os.fsencode(paths.resolve(source)) for source in sources}))
    except (TypeError, ValueError) as error:
        raise type(error)(f"sources takes a list of files, folders and patterns: {error}") from None


def warn_of_parts_elsewhere(folder: str) -> None:
    """Sources end a folder's name, so parts with different ones would never meet."""
    root, _, name = folder.rpartition("/")
    for other in paths.names_in(root):
        same_key = other != name and other.rpartition("-")[0] == name.rpartition("-")[0]
        if same_key and not paths.exists(f"{root}/{other}/{METADATA}"):
            message = "%s has parts of the same key as %s. Every part must name the same sources."
            logging.warning(message, other, folder)
