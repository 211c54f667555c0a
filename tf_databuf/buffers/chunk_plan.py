"""Which chunks a save shares with the one before, and which it writes.

A row never changes once it is added, so a chunk is good for as long as the buffer holds any of its
rows. Runs are arrays with a line (lane, first number, end number) for each.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tf_databuf.buffers.chunk_files import Chunk, count_rows

# A full chunk has this share of the buffer's bytes, within these bounds.
CHUNKS_PER_BUFFER = 64
MIN_CHUNK_BYTES, MAX_CHUNK_BYTES = 256 << 10, 16 << 20
# A chunk's rows are written again once less than this share of them is held, which bounds the disk
# that dead rows take, or once they are less than this share of a full one, which bounds the files.
LEAST_HELD, LEAST_FULL = 1 / 4, 1 / 16


def rows_per_chunk(held: np.ndarray, total_bytes: int) -> int:
    full = min(max(total_bytes // CHUNKS_PER_BUFFER, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES)
    return max(1, full * count_rows(held) // max(total_bytes, 1))


def worth_keeping(chunks: Sequence[Chunk], held: np.ndarray, full: int) -> list[Chunk]:
    """`held` has one run for each lane, in order, and a full chunk has `full` rows."""
    return [
        chunk
        for chunk in chunks
        if count_rows(_within(chunk.runs, held))
        >= max(count_rows(chunk.runs) * LEAST_HELD, full * LEAST_FULL)
    ]


def pieces(held: np.ndarray, kept: Sequence[Chunk], full: int) -> Iterator[np.ndarray]:
    """The runs of the chunks that hold the rest. Each lane's rows come oldest first.

    A piece takes the same share of each lane, so that its rows are overwritten at about one time.
    """
    gaps = _gaps(held, kept)
    later_in_lane = np.searchsorted(gaps[:, 0], gaps[:, 0], "right") - 1 - np.arange(len(gaps))
    for rank in np.unique(later_in_lane)[::-1]:
        lanes, firsts, ends = gaps[later_in_lane == rank].T
        lengths = ends - firsts
        count = -(-int(lengths.sum()) // full)
        # Rounding each lane on from the one before spreads those with few rows over all pieces.
        carried = (np.cumsum(lengths) - lengths) % count
        for piece in range(count):
            bounds = [firsts + (lengths * each + carried) // count for each in (piece, piece + 1)]
            yield _filled(np.stack([lanes, *bounds], axis=1))


def _within(runs: np.ndarray, held: np.ndarray) -> np.ndarray:
    bounds = held[runs[:, 0]]
    clipped = np.clip(runs[:, 1:], bounds[:, 1:2], bounds[:, 2:3])
    return _filled(np.concatenate([runs[:, :1], clipped], axis=1))


def _gaps(held: np.ndarray, kept: Sequence[Chunk]) -> np.ndarray:
    """The runs of `held` that no chunk has, by lane and number."""
    edges = [held[:, [0, 1, 1]], held[:, [0, 2, 2]]]
    covered = np.concatenate([*edges, *(_within(chunk.runs, held) for chunk in kept)])
    covered = covered[np.lexsort(covered.T[::-1])]
    before, after = covered[:-1], covered[1:]
    between = np.stack([before[:, 0], before[:, 2], after[:, 1]], axis=1)
    return _filled(between[before[:, 0] == after[:, 0]])


def _filled(runs: np.ndarray) -> np.ndarray:
    return runs[runs[:, 1] < runs[:, 2]]
