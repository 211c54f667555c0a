"""A buffer's state at one moment, without a copy of its rows, and its way to chunks and back.

In a checkpoint such a state has the five tensors of any buffer. But `records` is an empty vector,
and `strings` a vector of the chunks' folder and then their names.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments, chunk_files, chunk_plan
from tf_databuf.buffers.chunk_files import Chunk
from tf_databuf.cloud.overlap import overlapped

if TYPE_CHECKING:
    from tf_databuf.buffers.storage import Storage

# A smaller buffer is copied into the checkpoint, as by `tf.train.Checkpoint`.
MIN_BYTES = 4 << 20

_STATE = "spec", "header", "marks"

_collected: contextvars.ContextVar[list["Frozen"]] = contextvars.ContextVar("collected")
_folder: contextvars.ContextVar[str] = contextvars.ContextVar("folder")


class Stored(NamedTuple):
    """The chunks of a buffer's last save into a folder, or of its restore from there."""

    imports: int  # After another import, the rows' numbers may name other rows.
    chunks: list[Chunk]


class Frozen:
    """While it lives, the buffer sets aside each row that it overwrites before that is read.

    So `write` or `put_back`, of which one may be called once, work on any thread at any time.
    """

    def __init__(self, storage: "Storage") -> None:
        self.storage = storage
        with tf.device("CPU"):
            outputs = storage.run("freeze")
        self.state = {name: getattr(outputs, name) for name in _STATE}
        self.size = int(outputs.bytes)
        self._moment, self._imports = outputs.moment, int(outputs.imports)
        self._held = outputs.runs.numpy()

    def write(self, folder: str, present: Collection[str]) -> tuple[list[Chunk], list[Chunk]]:
        """Gives the chunks that it shares with the last save, and those that it has written.

        Args:
            folder: of the chunks. It exists.
            present: the names in it.
        """
        last = self.storage.stored.get(folder)
        known = last.chunks if last and last.imports == self._imports else []
        usable = [chunk for chunk in known if chunk.name in present]
        kept = chunk_plan.worth_keeping(usable, self._held, self._full)
        written = overlapped(
            lambda piece: chunk_files.write(folder, *piece), self._pieces(kept), folder
        )
        return kept, list(written)

    def note_committed(self, folder: str, chunks: list[Chunk]) -> None:
        """Lets the next save share them."""
        self.storage.stored[folder] = Stored(self._imports, chunks)

    def put_back(self) -> None:
        """Gives the buffer this state again."""
        now = Frozen(self.storage)
        is_same = now._imports == self._imports and all(
            np.array_equal(now.state[name], self.state[name]) for name in _STATE
        )
        now.release()
        if not is_same:
            _import(self.storage, self.state, self._pieces([]))

    def release(self) -> None:
        self._moment = None

    @functools.cached_property
    def _full(self) -> int:
        return chunk_plan.rows_per_chunk(self._held, self.size)

    def _pieces(self, kept: list[Chunk]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for runs in chunk_plan.pieces(self._held, kept, self._full):
            with tf.device("CPU"):
                records, strings = load_ops().databuf_buffer_read_frozen(self._moment, runs)
            yield runs, _tf_private.array_over(records), strings.numpy()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def collecting() -> contextlib.AbstractContextManager[list[Frozen]]:
    """A large buffer that is asked for its tensors in this block joins the list, and gives no rows.

    Whoever stores those tensors puts the `reference` to its chunks in place of `strings`.
    """
    return _setting(_collected, [])


def chunks_in(folder: str) -> contextlib.AbstractContextManager[str]:
    """A buffer that is restored in this block looks there, wherever its chunks were written."""
    return _setting(_folder, folder)


def reference(folder: str, chunks: Iterable[Chunk]) -> tf.Tensor:
    return tf.constant([folder, *(chunk.name for chunk in chunks)])


def tensors_if_collected(storage: "Storage") -> dict[str, tf.Tensor] | None:
    collected = _collected.get(None)
    if collected is None or not tf.executing_eagerly():
        return None
    frozen = Frozen(storage)
    if frozen.size < MIN_BYTES:
        return None
    collected.append(frozen)
    return {"records": tf.zeros([0], tf.uint8), "strings": reference("", []), **frozen.state}


def restore(storage: "Storage", tensors: Mapping[str, tf.Tensor]) -> Any:
    """From a checkpoint's tensors, with rows or with chunks. An error changes nothing."""
    folder, path = _folder.get(None), _tf_private.path_being_restored()

    def from_rows() -> Any:
        with tf.device("CPU"):
            return storage.run("import", **tensors)

    def from_chunks(*values: tf.Tensor) -> None:
        _restore_chunks(storage, dict(zip(tensors, values, strict=True)), folder, path)

    if tf.executing_eagerly():
        return from_chunks(*tensors.values()) if tensors["strings"].ndim == 1 else from_rows()
    if path is None or not tf.compat.v1.executing_eagerly_outside_functions():
        return from_rows()  # Such a graph may be stored, so it cannot call Python.
    # TensorFlow itself restores in a function where the objects are on several tasks.
    return tf.cond(
        tf.rank(tensors["strings"]) == 1,
        lambda: tf.group(tf.py_function(from_chunks, list(tensors.values()), [])),
        lambda: tf.group(from_rows()),
    )


def _find(names: list[str], written_to: str, path: str | None) -> str:
    """The folder beside the checkpoint at `path`, unless only the first one has the chunks."""
    if path is None:
        return written_to
    beside = os.path.join(os.path.dirname(paths.resolve(path)), os.path.basename(written_to))
    for folder in (beside, written_to):
        if paths.exists(folder) and set(names) <= set(paths.names_in(folder)):
            return folder
    return beside


def _restore_chunks(
    storage: "Storage", tensors: Mapping[str, tf.Tensor], folder: str | None, path: str | None
) -> None:
    written_to, *names = (os.fsdecode(text) for text in tensors["strings"].numpy())
    folder, chunks = folder or _find(names, written_to, path), []

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        read = functools.partial(chunk_files.read, folder)
        for chunk, records, strings in overlapped(read, names, folder):
            chunks.append(chunk)
            yield chunk.runs, records, strings

    storage.stored[folder] = Stored(_import(storage, tensors, pieces()), chunks)


def _import(storage: "Storage", state: Mapping[str, tf.Tensor], pieces: Iterable[Any]) -> int:
    """Gives the buffer's number of imports."""
    with tf.device("CPU"):
        draft = storage.run("begin_import", *(state[name] for name in _STATE))
        for runs, records, strings in pieces:
            inputs = runs, arguments.lent(records), tf.constant(strings, tf.string)
            load_ops().databuf_buffer_import_rows(draft, *inputs)
        return int(load_ops().databuf_buffer_finish_import(draft))
