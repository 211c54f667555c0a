"""A buffer's state at one moment, without a copy of its rows, and its way to chunks."""

import contextlib
import contextvars
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.buffers import chunk_files, chunk_plan
from tf_databuf.buffers.chunk_files import Chunk
from tf_databuf.buffers.restoring import STATE_KEYS, Piece, Stored, import_pieces
from tf_databuf.cloud.overlap import overlapped

if TYPE_CHECKING:
    from tf_databuf.buffers.storage import Storage

# A smaller buffer is copied into the checkpoint, as by `tf.train.Checkpoint`.
MIN_BYTES = 4 << 20

_collected: contextvars.ContextVar[list["Frozen"]] = contextvars.ContextVar("collected")


class Frozen:
    """While it lives, the buffer sets aside each row that it overwrites before that is read.

    So `write` or `put_back`, of which one may be called once, work on any thread at any time.
    """

    def __init__(self, storage: "Storage") -> None:
        self.storage = storage
        with tf.device("CPU"):
            outputs = storage.run("freeze")
        self.state = {key: getattr(outputs, key) for key in STATE_KEYS}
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
            np.array_equal(now.state[key], self.state[key]) for key in STATE_KEYS
        )
        now.release()
        if not is_same:
            import_pieces(self.storage, self.state.values(), self._pieces([]))

    def release(self) -> None:
        self._moment = None

    @functools.cached_property
    def _full(self) -> int:
        return chunk_plan.rows_per_chunk(self._held, self.size)

    def _pieces(self, kept: list[Chunk]) -> Iterator[Piece]:
        for runs in chunk_plan.pieces(self._held, kept, self._full):
            with tf.device("CPU"):
                records, strings = load_ops().databuf_buffer_read_frozen(self._moment, runs)
            yield runs, _tf_private.eager.array_over(records), strings.numpy()


@contextlib.contextmanager
def collecting() -> Iterator[list[Frozen]]:
    """A large buffer that is asked for its tensors in this block joins the list, and gives no rows.

    Whoever stores those tensors puts the `reference` to its chunks in place of `strings`.
    """
    collected: list[Frozen] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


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
