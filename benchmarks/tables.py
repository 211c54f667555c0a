"""Tables into snapshots and out of them, beside Parquet, Lance, Arrow and NumPy.

`python -m benchmarks.tables [TABLE...]`
"""

import functools
import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import tf_databuf as tdb
from benchmarks import snapshot_peers
from benchmarks.measure import median_seconds, print_table, seconds
from benchmarks.snapshots import size_of, write_plainly
from benchmarks.workloads import WORKLOADS, click_columns, wide_columns

BATCH_SIZE = 256
EPOCHS = 3
ROUNDS = 5


def tabular() -> pa.Table:
    columns = click_columns(1_000_000)
    dense = pa.FixedSizeListArray.from_arrays(columns["dense"].ravel(), 13)
    return pa.table(columns | {"dense": dense})


def wide() -> pa.Table:
    return pa.table(wide_columns(100_000))


def strings() -> pa.Table:
    """8 columns, each of 1,000 different strings of 14 bytes."""
    random = np.random.default_rng(4)
    words = pa.array([f"category_{number:05}" for number in range(1000)])
    return pa.table({f"s{i}": words.take(random.integers(1000, size=1_000_000)) for i in range(8)})


TABLES = {"tabular": tabular, "wide": wide, "strings": strings}
GOALS = {
    ("write", "Lance"): "1",
    ("write", "Parquet"): "2",
    ("shuffle", "Arrow take"): "1.5",
    ("shuffle", "NumPy take"): "0.8",
}
STRING_GOALS = GOALS | {("shuffle", "Arrow take"): "1", ("size", "Parquet"): "1.25 at most"}


def time_writing(table: pa.Table, folder: Path) -> tuple[dict[str, float], dict[str, int]]:
    """Seconds and bytes. Each round has new folders, and removes them off the clock."""
    writers: dict[str, Callable[[Path], object]] = {
        "ours": lambda path: tdb.materialize(table, path, progress=False),
        "Lance": lambda path: lance.write_dataset(table, path),
        "Parquet": lambda path: pq.write_table(table, path / "table.parquet"),
        "disk alone": lambda path: write_plainly(path / "plain", sizes["ours"]),
    }
    times: dict[str, list[float]] = {name: [] for name in writers}
    sizes: dict[str, int] = {}
    for _, (name, write) in itertools.product(range(1 + ROUNDS), writers.items()):
        with tempfile.TemporaryDirectory(dir=folder) as path:
            times[name].append(seconds(functools.partial(write, Path(path))))
            sizes[name] = size_of(Path(path))
    return {name: statistics.median(laps[1:]) for name, laps in times.items()}, sizes


def arrow_take(table: pa.Table) -> snapshot_peers.Epoch:
    """On one record batch, which is quicker than a table, and without bounds checks."""
    (batch,) = table.combine_chunks().to_batches()
    random = np.random.default_rng(0)

    def epoch() -> None:
        order = pa.array(random.permutation(len(batch)))
        for start in range(0, len(order), BATCH_SIZE):
            pa.compute.take(batch, order.slice(start, BATCH_SIZE), boundscheck=False)

    return epoch


def time_shuffling(table: pa.Table, snap: tdb.Snapshot, folder: Path) -> dict[str, float]:
    ours = snap.dataset(BATCH_SIZE, shuffle=True, num_epochs=EPOCHS)
    count = tf.function(lambda: ours.reduce(0, lambda batches, _: batches + 1))
    last = ours.take(len(ours)).skip(len(ours) - 1)  # A reader by itself would skip unread.
    contenders = {"ours": count, "reader": last.get_single_element, "Arrow take": arrow_take(table)}
    if tf.string not in {spec.dtype for spec in snap.element_spec.values()}:
        arrays = {name: column.numpy() for name, column in snap[:].items()}
        contenders["NumPy take"] = snapshot_peers.numpy_take(WORKLOADS["tabular"], arrays, folder)
    times = median_seconds(contenders, ROUNDS)
    return times | {name: times[name] / EPOCHS for name in ("ours", "reader")}


def compare(name: str, folder: Path) -> list[list[str]]:
    table = TABLES[name]()
    goals = STRING_GOALS if name == "strings" else GOALS
    writing, sizes = time_writing(table, folder)
    snap = tdb.materialize(table, folder / "ours", progress=False)
    lines = []
    shuffling = time_shuffling(table, snap, folder)
    for task, ours, times in (
        ("write", writing.pop("ours"), writing),
        ("shuffle", shuffling.pop("ours"), shuffling),
        ("shuffle, no consumer", shuffling.pop("reader"), shuffling),
    ):
        for peer, theirs in times.items():
            rates = [f"{len(table) / time:,.0f} rows/s" for time in (ours, theirs)]
            lines.append([task, rates[0], peer, rates[1], f"{theirs / ours:.2f}"])
    for peer in ("Lance", "Parquet"):
        ours, theirs = sizes["ours"] / 1e6, sizes[peer] / 1e6
        lines.append(["size", f"{ours:.1f} MB", peer, f"{theirs:.1f} MB", f"{ours / theirs:.2f}"])
    lines = [[*line, goals.get((line[0], line[2]), "")] for line in lines]
    return [*lines, single_rows(snap)] if name == "tabular" else lines


def single_rows(snap: tdb.Snapshot) -> list[str]:
    rows = np.random.default_rng(0).integers(len(snap), size=10_000).tolist()
    scalar = tf.constant(0)
    times = median_seconds(
        {
            "ours": lambda: all(snap[row] for row in rows),
            "op": lambda: all(tf.raw_ops.Identity(input=scalar) is not None for _ in rows),
        }
    )
    ours, op = (len(rows) / times[name] for name in ("ours", "op"))
    rates = [f"{ours:,.0f} /s", "an eager op", f"{op:,.0f} /s"]
    return ["`snap[i]`", *rates, f"{ours / op:.2f}", "20,000 /s, or 0.5"]


def main() -> None:
    for name in sys.argv[1:] or TABLES:
        with tempfile.TemporaryDirectory() as folder:
            lines = compare(name, Path(folder))
        print_table(f"Tables: {name}", ["Task", "Ours", "Peer", "Its", "Ratio", "Goal"], lines)


if __name__ == "__main__":
    main()
