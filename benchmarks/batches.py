"""Shuffled NumPy batches in a Python loop, beside NumPy's `take` and other loaders.

`python -m benchmarks.batches [WORKLOAD...]`
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import tf_databuf as tdb
from benchmarks.measure import in_new_process, print_table
from benchmarks.workloads import WORKLOADS, click_columns, wide_columns

ROUNDS = 5
SECONDS = 0.4  # For each contender in each round.

Columns = dict[str, np.ndarray]
Endless = Iterator[Any]


def image_columns() -> Columns:
    images = WORKLOADS["images"]
    return next(images.dataset().batch(images.rows).as_numpy_iterator())


TABLES = {
    "tabular": (lambda: click_columns(1_000_000), 256),
    "wide": (lambda: wide_columns(100_000), 256),
    "images": (image_columns, 32),
}


class Rows:
    """The source that Grain and PyTorch take."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {name: column[row] for name, column in self.columns.items()}


def numpy_take(columns: Columns, size: int) -> Endless:
    """The limit: no files, no checksums and no position."""
    random = np.random.default_rng(0)
    while True:
        order = random.permutation(len(Rows(columns)))
        for start in range(0, len(order) - size + 1, size):
            rows = order[start : start + size]
            yield {name: column.take(rows, axis=0) for name, column in columns.items()}


def with_grain(columns: Columns, size: int) -> Endless:
    """Without threads, as its guide advises for rows in memory."""
    import grain

    batches = grain.MapDataset.source(Rows(columns)).shuffle(seed=0).repeat().batch(size)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))


def with_datasets(columns: Columns, size: int) -> Endless:
    """In memory. Images are flat lists, which it reads faster than nested ones or files."""
    import datasets
    import pyarrow as pa

    def to_arrow(column: np.ndarray) -> pa.Array:
        flat = pa.array(column.ravel())
        return flat if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, column[0].size)

    table = pa.table({name: to_arrow(column) for name, column in columns.items()})
    rows = datasets.Dataset(table, fingerprint="rows").with_format("numpy", dtype=None)
    for epoch in itertools.count():
        yield from rows.shuffle(epoch, keep_in_memory=True).iter(size, drop_last_batch=True)


def with_torch(columns: Columns, size: int, workers: int) -> Endless:
    from torch.utils.data import DataLoader

    options = {"num_workers": workers, "persistent_workers": workers > 0, "drop_last": True}
    loader = DataLoader(Rows(columns), size, shuffle=True, **options)
    while True:
        yield from loader


def batches_a_second(batches: Endless) -> float:
    """What was read ahead during the others' turns is taken before the clock starts."""
    for seconds in (SECONDS / 2, SECONDS):
        start = time.perf_counter()
        for count, _ in enumerate(batches, 1):  # noqa: B007
            if (elapsed := time.perf_counter() - start) > seconds:
                break
    return count / elapsed


def compare(name: str) -> list[list[str]]:
    make, size = TABLES[name]
    columns = make()
    with tempfile.TemporaryDirectory() as folder:
        snap = tdb.materialize(columns, folder, progress=False)
        endless = {"shuffle": True, "num_epochs": None, "drop_remainder": True}
        contenders = {
            "ours": iter(snap.batches(size, **endless)),
            "NumPy take": numpy_take(columns, size),
            "Grain": with_grain(columns, size),
            "Hugging Face Datasets": with_datasets(columns, size),
            "PyTorch's `DataLoader`": with_torch(columns, size, workers=0),
            "The same with 2 workers": with_torch(columns, size, workers=2),
            "`dataset().as_numpy_iterator()`": snap.dataset(size, **endless).as_numpy_iterator(),
        }
        laps = [
            {peer: size * batches_a_second(batches) for peer, batches in contenders.items()}
            for _ in range(1 + ROUNDS)
        ]
    rates = {peer: statistics.median(lap[peer] for lap in laps[1:]) for peer in contenders}
    ours = rates.pop("ours")
    return [
        [name, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{ours / theirs:.2f}"]
        for peer, theirs in rates.items()
    ]


def main() -> None:
    lines = [line for name in sys.argv[1:] or TABLES for line in in_new_process(compare, name)]
    header = ["Workload", "Ours, rows/s", "Peer", "Its", "Ratio"]
    print_table("Shuffled NumPy batches", header, lines)


if __name__ == "__main__":
    main()
