"""The `sources` argument: files that a pipeline reads where nothing can see it."""

import os
from collections.abc import Iterable

from tf_databuf import paths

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
