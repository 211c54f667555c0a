"""What it costs to find a snapshot again: checking its source files, and hashing its constants."""

import os
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks import measure

FILES = 100_000
CONSTANT_BYTES = 1 << 30


def _unchanged_files(folder: Path) -> list[str]:
    names = [str(folder / f"{number}.txt") for number in range(FILES)]
    for name in names:
        Path(name).touch()  # Their size makes no difference to the check, but does to the clean-up.
    time.sleep(0.1)  # The stamp of a file that has only just changed is not trusted.
    rows = tf.data.Dataset.from_tensor_slices(names).map(tf.io.read_file).take(1)
    tdb.materialize(rows, folder / "snapshots", progress=False)
    times = measure.median_seconds(
        {
            "ours": lambda: tdb.materialize(rows, folder / "snapshots", progress=False),
            "peer": lambda: [os.stat(name) for name in names],
        },
        rounds=3,
    )
    return _row(f"{FILES:,} unchanged files", "os.stat of each", times, "a few seconds")


def _constants(folder: Path) -> list[str]:
    values = np.ones([CONSTANT_BYTES >> 10, 1 << 10], np.uint8)
    rows = tf.data.Dataset.from_tensor_slices(values).take(1)
    times = measure.median_seconds(
        {
            "ours": lambda: tdb.materialize(rows, folder / "snapshots", progress=False),
            "peer": lambda: zlib.crc32(values),
        },
        rounds=3,
    )
    return _row("1 GiB of constants", "zlib.crc32", times, "")


def _row(work: str, peer: str, times: dict[str, float], goal: str) -> list[str]:
    ours, theirs = times["ours"], times["peer"]
    return [work, f"{ours:.2f} s", f"{peer}: {theirs:.2f} s", f"{ours / theirs:.1f}", goal]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [_unchanged_files(Path(folder)), _constants(Path(folder))]
        header = ["Pipeline with", "materialize", "Peer", "Time over peer's", "Goal"]
        measure.print_table("Finding a snapshot again", header, rows)


if __name__ == "__main__":
    main()
