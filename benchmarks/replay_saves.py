"""Saves of a prioritized buffer of 5 GB through a Checkpointer, while a thread adds and draws."""

import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import print_table, seconds

WIDTH, CAPACITY, PIECE = 125, 5_000_000, 1000
SPEC = tf.TensorSpec([WIDTH], tf.int64)
BYTES = CAPACITY * WIDTH * 8


def rows_from(first: int, count: int = PIECE) -> np.ndarray:
    return np.arange(first * WIDTH, (first + count) * WIDTH).reshape(count, WIDTH)


class Run:
    def __init__(self, folder: str) -> None:
        self.folder, self.added = Path(folder), 0
        self.buffer = tdb.PrioritizedBuffer(SPEC, CAPACITY)
        self.checkpointer = tdb.Checkpointer(folder, buffer=self.buffer)

    def add(self, count: int, piece: int = PIECE) -> None:
        for _ in range(count // piece):
            self.buffer.add_batch(rows_from(self.added, piece))
            self.added += piece

    def save(self, name: str) -> list[str]:
        process, done, before = psutil.Process(), threading.Event(), set(self.folder.rglob("*"))
        resident, pauses = [process.memory_info().rss], [0.0]

        def train() -> None:
            self.add(4, piece=4)
            self.buffer.update_priorities(self.buffer.sample(32, 0.4)[1], np.ones(32))

        def go_on() -> None:
            while not done.wait(0.005):
                pauses.append(seconds(train))
                resident.append(process.memory_info().rss)

        start = time.perf_counter()
        self.saved = self.added
        stop = seconds(lambda: self.checkpointer.save(self.added, blocking=False))
        thread = threading.Thread(target=go_on)
        thread.start()
        self.checkpointer.wait()
        whole = time.perf_counter() - start
        done.set()
        thread.join()
        written = sum(map(os.path.getsize, set(self.folder.rglob("*")) - before))
        return [
            name,
            f"{stop * 1e3:.0f} ms",
            f"{max(pauses) * 1e3:.0f} ms",
            f"{whole:.1f} s",
            f"{written / BYTES:.1%}",
            f"{(max(resident) - resident[0]) / BYTES:.1%}",
        ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = Run(folder)
        run.add(CAPACITY + 50 * PIECE)
        table = [run.save("the first")]
        for number in range(3):
            run.add(CAPACITY // 100)
            table.append(run.save(f"after 1% more rows, {number + 1}"))
        run.buffer.clear()
        loading = seconds(run.checkpointer.load)
        for index in range(0, CAPACITY, PIECE):
            found = run.buffer.get_batch_by_indices(index + np.arange(PIECE))
            if not np.array_equal(found, rows_from(run.saved - CAPACITY + index)):
                raise SystemExit("The restored buffer differs from the saved one.")
    print_table(
        f"Saves of a prioritized buffer of 5 GB, which loads in {loading:.1f} s",
        ["save", "stops the caller", "longest add and draw", "takes", "writes", "adds to memory"],
        table,
    )


if __name__ == "__main__":
    main()
