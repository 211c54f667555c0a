"""Snapshots beside stock's, and beside the other ways to shuffle stored rows.

`python -m benchmarks.snapshots [WORKLOAD...]`
"""

import functools
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks import snapshot_peers as peers
from benchmarks.measure import median_seconds, print_table, seconds
from benchmarks.workloads import WORKLOADS, Workload, drain

# A short run of ours would mostly time the 20 ms that it takes to start draining.
EPOCHS = 5

GOALS = {
    "tabular": ("100", "10", "0.5", "1.5 at most", "", "1 at most"),
    "tokens": ("50", "3", "", "1.25 at most", "", "1 at most"),
    "images": ("7", "2", "0.8", "", "2", "1.2 at most"),
}


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def as_numpy(snap: tdb.Snapshot) -> peers.Rows:
    (everything,) = snap.dataset(len(snap), ragged=True)
    return {
        name: np.split(column.values.numpy(), column.row_limits()[:-1].numpy())
        if isinstance(column, tf.RaggedTensor)
        else column.numpy()
        for name, column in everything.items()
    }


def write_plainly(path: Path, size: int) -> None:
    """What the disk alone takes to store and sync that many bytes."""
    piece = os.urandom(1 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(size // len(piece)):
            file.write(piece)
        os.fsync(file.fileno())


def time_writing(workload: Workload, rows: tf.data.Dataset, folder: Path) -> dict[str, float]:
    """Each round writes anew. Datasets are built, and old files removed, off the clock."""
    times: dict[str, list[float]] = {"input": [], "ours": [], "disk": []}
    for _ in range(3):
        shutil.rmtree(folder / "ours", ignore_errors=True)
        for name, dataset in (("input", rows), ("ours", rows.apply(tdb.snapshot(folder / "ours")))):
            times[name].append(seconds(functools.partial(drain, workload.batched(dataset))))
        size = size_of(folder / "ours")
        times["disk"].append(seconds(functools.partial(write_plainly, folder / "plain", size)))
        (folder / "plain").unlink()
    return {name: float(np.median(laps)) for name, laps in times.items()}


def time_shuffling(workload: Workload, rows: tf.data.Dataset, folder: Path) -> dict[str, float]:
    snap = tdb.materialize(rows, folder / "ours", progress=False)
    ours = snap.dataset(workload.batch_size, shuffle=True, num_epochs=EPOCHS)
    arrays = as_numpy(snap)
    examples = peers.to_examples(arrays)
    contenders = {
        "ours": lambda: drain(ours),
        "cache()": peers.in_memory_cache(workload, rows),
        "TFRecord": peers.tfrecord(workload, rows.element_spec, examples, folder),
        "ArrayRecord": peers.array_record(workload, rows.element_spec, examples, folder),
    }
    if not workload.padded:
        contenders["NumPy take"] = peers.numpy_take(workload, arrays, folder)
    times = median_seconds(contenders, rounds=3)
    return {**times, "ours": times["ours"] / EPOCHS}


def compare(name: str, folder: Path) -> list[list[str]]:
    workload = WORKLOADS[name]
    rows = workload.dataset()
    stock = workload.batched(rows.snapshot(str(folder / "stock")))
    stock_write, stock_read = seconds(lambda: drain(stock)), seconds(lambda: drain(stock))
    write = time_writing(workload, rows, folder)
    ours = workload.batched(rows.apply(tdb.snapshot(folder / "ours")))
    first_read = seconds(lambda: drain(ours))
    repeated = ours.repeat(EPOCHS)
    read = median_seconds({"ours": lambda: drain(repeated)})["ours"] / EPOCHS
    shuffle = time_shuffling(workload, rows, folder)
    shuffled, limit = shuffle.pop("ours"), shuffle.pop("NumPy take", None)
    best = min(shuffle, key=shuffle.__getitem__)

    def speed(task: str, mine: float, peer: str, theirs: float | None) -> list[str] | None:
        if theirs is None:
            return None
        rates = [f"{workload.rows / time:,.0f} rows/s" for time in (mine, theirs)]
        return [task, rates[0], peer, rates[1], f"{theirs / mine:.2f}"]

    def cost(task: str, mine: float, peer: str, theirs: float, unit: str) -> list[str]:
        return [task, f"{mine:.2f} {unit}", peer, f"{theirs:.2f} {unit}", f"{mine / theirs:.2f}"]

    sizes = [size_of(folder / kind) / 1e6 for kind in ("ours", "stock")]
    lines = [
        speed("snapshot, then batch", read, "stock", stock_read),
        speed("full shuffle", shuffled, best, shuffle.pop(best)),
        speed("full shuffle", shuffled, "NumPy take", limit),
        cost("writing pass, time", write["ours"], "input alone", write["input"], "s"),
        speed("writing pass", write["ours"], "stock", stock_write),
        cost("size on disk", sizes[0], "stock", sizes[1], "MB"),
        cost("writing pass, time", write["ours"], "disk alone", write["disk"], "s"),
        speed("first reading pass", first_read, "stock", stock_read),
        *(speed("full shuffle", shuffled, peer, time) for peer, time in shuffle.items()),
    ]
    goals = itertools.chain(GOALS[name], itertools.repeat(""))
    return [[*line, goal] for line, goal in zip(lines, goals, strict=False) if line]


def main() -> None:
    for name in sys.argv[1:] or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            lines = compare(name, Path(folder))
        print_table(f"Snapshots: {name}", ["Task", "Ours", "Peer", "Its", "Ratio", "Goal"], lines)


if __name__ == "__main__":
    main()
