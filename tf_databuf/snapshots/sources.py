"""Python's part in a snapshot's source files: the `sources` argument, and Ctrl-C."""

import ctypes
import os
import signal
from collections.abc import Iterable

import tensorflow as tf
from absl import logging

from tf_databuf import _native, paths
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
    for other in (entry.rstrip("/") for entry in tf.io.gfile.listdir(root)):
        same_key = other != name and other.rpartition("-")[0] == name.rpartition("-")[0]
        if same_key and not tf.io.gfile.exists(f"{root}/{other}/{METADATA}"):
            message = "%s has parts of the same key as %s. Every part must name the same sources."
            logging.warning(message, other, folder)


def let_ctrl_c_end_hashing() -> None:
    """A program with a handler of its own may mean to go on, so its work is left alone."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        ctypes.PyDLL(str(_native.build()))["tf_databuf_watch_interrupts"]()
