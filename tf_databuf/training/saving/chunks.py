"""The rows of large buffers, which a save writes as chunks and shares with the saves before."""

import os
from typing import Any

import tensorflow as tf

from tf_databuf.buffers import frozen
from tf_databuf.buffers.chunk_files import Chunk
from tf_databuf.training import manifest
from tf_databuf.training.saving import storage


class Chunks:
    """Those of one save into `directory`."""

    def __init__(self, directory: str) -> None:
        self._folder = manifest.chunk_folder(directory)
        self._saved: list[tuple[frozen.Frozen, list[Chunk]]] = []

    def add(self, buffer: frozen.Frozen) -> tf.Tensor:
        """Makes the buffer's rows durable, and gives the reference to them."""
        storage.create_folder(self._folder)
        kept, written = buffer.write(self._folder, set(storage.names_in(self._folder)))
        for chunk in written:
            storage.sync(os.path.join(self._folder, chunk.name))
        storage.sync(self._folder)
        self._saved.append((buffer, kept + written))
        with tf.device("CPU:0"):
            return frozen.reference(self._folder, kept + written)

    def measures(self) -> dict[str, Any]:
        """For the manifest."""
        chunks = (chunk for _, chunks in self._saved for chunk in chunks)
        return {chunk.name: {"bytes": chunk.size, "crc32": chunk.crc32} for chunk in chunks}

    def note_committed(self) -> None:
        for buffer, chunks in self._saved:
            buffer.note_committed(self._folder, chunks)
