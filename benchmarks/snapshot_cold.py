"""One epoch from the disk, with none of the snapshot in the page cache.

Each timing is a new process, since pages that a reader has mapped cannot be evicted.
"""

import os
import statistics
import tempfile
from pathlib import Path

import psutil

import tf_databuf as tdb
from benchmarks.measure import in_new_process, print_table, seconds
from benchmarks.workloads import WORKLOADS, drain

ROUNDS = 3
WINDOW_BYTES = 32 << 20
ORDERS = {
    "in order": {},
    "full shuffle": {"shuffle": True},
    "windowed shuffle": {"shuffle": True, "shuffle_window": WINDOW_BYTES},
}


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def evict(folder: Path) -> None:
    for path in files_in(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Only clean pages go.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_files(folder: Path) -> None:
    """What the disk gives to one thread that reads in order, and does nothing with the bytes."""
    buffer = bytearray(1 << 20)
    for path in files_in(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def write(name: str, folder: Path) -> None:
    workload = WORKLOADS[name]
    rows = workload.dataset()
    tdb.materialize(rows, folder / "ours", key="rows", progress=False)
    drain(workload.batched(rows.snapshot(str(folder / "stock"))))


def read(name: str, folder: Path, reader: str) -> tuple[float, float]:
    """The seconds for an epoch, and the share of the stored bytes that came from the disk."""
    workload = WORKLOADS[name]
    stored = folder / ("stock" if reader == "stock" else "ours")
    if reader == "stock":
        batches = workload.batched(workload.dataset().snapshot(str(stored)))
    elif reader in ORDERS:
        snap = tdb.Snapshot.open(stored / "rows")
        batches = snap.dataset(workload.batch_size, **ORDERS[reader])
    if reader != "plain read":
        drain(batches.take(0))  # TensorFlow starts up.
    evict(stored)
    before = psutil.Process().io_counters().read_bytes
    elapsed = seconds(lambda: read_files(stored) if reader == "plain read" else drain(batches))
    from_disk = psutil.Process().io_counters().read_bytes - before
    return elapsed, from_disk / sum(path.stat().st_size for path in files_in(stored))


def compare(name: str, folder: Path) -> list[list[str]]:
    in_new_process(write, name, folder)
    stock, stock_share = in_new_process(read, name, folder, "stock")
    readers = ["plain read", *ORDERS]
    laps = [{r: in_new_process(read, name, folder, r) for r in readers} for _ in range(ROUNDS)]
    times = {reader: statistics.median(lap[reader][0] for lap in laps) for reader in readers}
    if min(stock_share, *(share for lap in laps for _, share in lap.values())) < 0.95:
        raise RuntimeError(f"{folder} keeps its files in memory. Set TMPDIR to a folder on a disk.")
    return [
        [
            name,
            order,
            f"{WORKLOADS[name].rows / times[order]:,.0f}",
            f"{stock / times[order]:.1f}",
            f"{times['plain read'] / times[order]:.2f}",
        ]
        for order in ORDERS
    ]


def main() -> None:
    lines = []
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            lines += compare(name, Path(folder))
    header = ["Workload", "Order", "Rows a second", "Ratio to stock", "To a plain read"]
    print_table("Snapshots: an epoch from a cold page cache", header, lines)


if __name__ == "__main__":
    main()
