"""A chunk: a file with some rows of a buffer, which any number of checkpoints may share.

It never changes. Its name is `<32 random hex digits>-<the file's CRC-32 as 8 hex digits>`. It
holds, with all integers as little-endian int64:

    the format version, the number of runs, the bytes of a row's record, the strings of a row;
    each run: lane, first number, end number;
    the length of each string, then the records, then the strings' bytes, all in the runs' order.
"""

import dataclasses
import io
import itertools
import os
import uuid
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import checks, paths

_FORMAT_VERSION = 1
_INTEGER = np.dtype("<i8")


@dataclasses.dataclass(frozen=True, eq=False)
class Chunk:
    """`runs` has a line (lane, first number, end number) for each run of rows."""

    name: str
    size: int
    runs: np.ndarray

    @property
    def crc32(self) -> int:
        return _crc32_in(self.name)


def count_rows(runs: np.ndarray) -> int:
    return int(np.sum(runs[:, 2] - runs[:, 1]))


def write(folder: str, runs: np.ndarray, records: np.ndarray, strings: np.ndarray) -> Chunk:
    """Makes a new file, and does not sync it."""
    texts = strings.ravel().tolist()
    numbers = [_FORMAT_VERSION, len(runs), records.shape[1], strings.shape[1]]
    integers = np.concatenate([numbers, runs.ravel(), np.fromiter(map(len, texts), np.int64)])
    pieces: list[Any] = [integers.astype(_INTEGER).tobytes(), records.ravel(), b"".join(texts)]
    crc32 = 0
    for piece in pieces:
        crc32 = zlib.crc32(piece, crc32)
    chunk = Chunk(f"{uuid.uuid4().hex}-{crc32:08x}", sum(map(len, pieces)), runs)
    path = os.path.join(folder, chunk.name)
    if paths.is_url(path):
        with tf.device("CPU"):  # GFile would keep the GIL while it waits for the store.
            tf.io.write_file(path, b"".join(pieces))
    else:
        with open(path, "wb") as file:
            file.writelines(pieces)
    return chunk


def read(folder: str, name: str) -> tuple[Chunk, np.ndarray, np.ndarray]:
    """The chunk, its records and its strings."""
    path = os.path.join(folder, name)
    try:
        with _open(path, "rb") as file:
            content = bytearray(file.read())  # Only writable memory can be lent to an op.
    except (FileNotFoundError, tf.errors.NotFoundError):
        message = (
            f"Some rows of a buffer are in {path}, which is missing. Copy or move a checkpoint "
            f"together with the folder {os.path.basename(folder)} beside it."
        )
        raise tf.errors.NotFoundError(None, None, message) from None
    if zlib.crc32(content) != _crc32_in(name):
        raise tf.errors.DataLossError(None, None, f"{path} fails its checksum.")
    position = 0

    def take(count: int, dtype: np.dtype = _INTEGER) -> np.ndarray:
        nonlocal position
        if not 0 <= count * dtype.itemsize <= len(content) - position:
            raise tf.errors.DataLossError(None, None, f"{path} does not hold the rows it lists.")
        values = np.frombuffer(content, dtype, count, position)
        position += values.nbytes
        return values

    checks.format_version(path, int(take(1)[0]), _FORMAT_VERSION)
    num_runs, record_bytes, strings_per_row = take(3).tolist()
    runs = take(3 * num_runs).reshape(num_runs, 3).astype(np.int64)
    rows = count_rows(runs)
    lengths = take(rows * strings_per_row).tolist()
    records = take(rows * record_bytes, np.dtype(np.uint8)).reshape(rows, record_bytes)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=position))
    strings = np.array([bytes(content[start:end]) for start, end in bounds], object)
    return Chunk(name, len(content), runs), records, strings.reshape(rows, strings_per_row)


def _crc32_in(name: str) -> int:
    return int(name.rpartition("-")[2], 16)


def _open(path: str, mode: str) -> io.BufferedIOBase:
    """gfile copies what passes through it, and takes some faults for the end of a file."""
    opener: Any = tf.io.gfile.GFile if paths.is_url(path) else open
    return opener(path, mode)
