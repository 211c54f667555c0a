"""A buffer's way back from a checkpoint, which has its rows or else names their chunks."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments, chunk_files
from tf_databuf.buffers.chunk_files import Chunk
from tf_databuf.cloud.overlap import overlapped

if TYPE_CHECKING:
    from tf_databuf.buffers.storage import Storage

# A buffer's keys in a checkpoint, in the order in which the ops take them. "marks" has the
# priorities. Where the rows are in chunks, "records" is an empty vector, and "strings" a vector of
# the chunks' folder and then their names.
ROW_KEYS = {"records": tf.uint8, "strings": tf.string}
STATE_KEYS = {"spec": tf.string, "header": tf.int64, "marks": tf.float64}
KEYS = ROW_KEYS | STATE_KEYS

# Some rows: their runs, their records and their strings.
Piece = tuple[np.ndarray, np.ndarray, np.ndarray]

_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("folder", default=None)


class Stored(NamedTuple):
    """The chunks of a buffer's last save into a folder, or of its restore from there."""

    imports: int  # After another import, the rows' numbers may name other rows.
    chunks: list[Chunk]


@contextlib.contextmanager
def chunks_in(folder: str) -> Iterator[None]:
    """Tells the buffers that are restored in this block where their chunks are."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def stand_ins() -> dict[str, tf.Tensor] | None:
    """For a restore, which asks for the tensors that it replaces only to learn their dtypes."""
    if not tf.executing_eagerly() or _tf_private.checkpoints.path_being_restored() is None:
        return None
    with tf.device("CPU"):
        return {key: tf.zeros([0], dtype) for key, dtype in KEYS.items()}


def restore(storage: "Storage", tensors: Mapping[str, tf.Tensor]) -> Any:
    """An error changes nothing."""
    folder, path = _folder.get(), _tf_private.checkpoints.path_being_restored()

    def from_chunks(reference: tf.Tensor, *state: tf.Tensor) -> None:
        written_to, *names = map(os.fsdecode, reference.numpy())
        _read_chunks(storage, state, folder or _find(names[-1], written_to, path), names)

    inputs = [tensors[key] for key in ("strings", *STATE_KEYS)]
    if tf.executing_eagerly():
        return from_chunks(*inputs) if tensors["strings"].ndim == 1 else storage.accept(tensors)
    if path is None or not tf.compat.v1.executing_eagerly_outside_functions():
        return storage.accept(tensors)  # Such a graph may be stored, so it cannot call Python.
    # TensorFlow itself restores in a function where the objects are on several tasks.
    return tf.cond(
        tf.rank(tensors["strings"]) == 1,
        lambda: tf.group(tf.py_function(from_chunks, inputs, [])),
        lambda: tf.group(storage.accept(tensors)),
    )


def import_pieces(storage: "Storage", state: Iterable[tf.Tensor], pieces: Iterable[Piece]) -> int:
    """Gives the buffer's number of imports. `state` has the tensors of `STATE_KEYS`."""
    with tf.device("CPU"):
        unfinished = storage.run("begin_import", *state)
        for runs, records, strings in pieces:
            inputs = runs, arguments.lent(records), tf.constant(strings, tf.string)
            load_ops().databuf_buffer_import_rows(unfinished, *inputs)
        return int(load_ops().databuf_buffer_finish_import(unfinished))


def _find(name: str, written_to: str, path: str | None) -> str:
    """The folder beside the checkpoint at `path`, unless that was copied without its chunks."""
    if path is None:
        return written_to
    beside = os.path.join(os.path.dirname(paths.resolve(path)), os.path.basename(written_to))
    holding = (each for each in (beside, written_to) if paths.exists(os.path.join(each, name)))
    return next(holding, beside)


def _read_chunks(
    storage: "Storage", state: Iterable[tf.Tensor], folder: str, names: list[str]
) -> None:
    chunks = []

    def pieces() -> Iterator[Piece]:
        read = functools.partial(chunk_files.read, folder)
        for chunk, records, strings in overlapped(read, names, folder):
            chunks.append(chunk)
            yield chunk.runs, records, strings

    storage.stored[folder] = Stored(import_pieces(storage, state, pieces()), chunks)
