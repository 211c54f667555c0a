"""How snapshots scale: with ten times the rows, and with more workers."""

import multiprocessing
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import tf_databuf as tdb
from benchmarks.measure import print_table, seconds
from benchmarks.workloads import WORKLOADS, drain

WINDOW_BYTES = 32 << 20


def private_megabytes() -> float:
    """Resident memory other than mapped files, which is the page cache."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def time_and_growth(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that `work` takes, and by how many megabytes memory grows at its peak."""
    samples, done = [private_megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(private_megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    elapsed = seconds(work)
    done.set()
    watcher.join()
    return elapsed, max(samples) - samples[0]


def write_and_read(name: str, times: int) -> list[str]:
    """The input repeats, so that it takes the same memory at each size."""
    workload = WORKLOADS[name]
    rows = workload.dataset().repeat(times)
    with tempfile.TemporaryDirectory() as folder:
        drain(tdb.materialize(rows.take(10), folder, progress=False).dataset())
        write = time_and_growth(lambda: tdb.materialize(rows, folder, key="all", progress=False))
        batches = tdb.Snapshot.open(f"{folder}/all").dataset(workload.batch_size, shuffle=True)
        read = time_and_growth(lambda: drain(batches.repeat(20 // times)))
    per_row = (write[0] / len(rows), read[0] / (20 * workload.rows))
    figures = zip(per_row, (write[1], read[1]), strict=True)
    cells = [cell for time, growth in figures for cell in (f"{time * 1e6:.3f}", f"{growth:.0f}")]
    return [name, f"{len(rows):,}", *cells]


def shares_read(name: str) -> list[str]:
    """What the first of n workers loads in an epoch, as a share of what a single one loads."""
    workload, loaded = WORKLOADS[name], []
    with tempfile.TemporaryDirectory() as folder:
        rows = workload.dataset().repeat(1 if name == "images" else 5)
        path = tdb.materialize(rows, folder, progress=False).path
        for workers in (1, 2, 4, 8):
            before = int(tdb.load_ops().databuf_bytes_loaded())
            order = {"shuffle": True, "epoch": 0, "shuffle_window": WINDOW_BYTES}
            drain(tdb.Snapshot.open(path).dataset(workload.batch_size, num_shards=workers, **order))
            loaded.append(int(tdb.load_ops().databuf_bytes_loaded()) - before)
    return [name, *(f"{size / loaded[0]:.2f}" for size in loaded)]


def main() -> None:
    # A process for each line, or one would reuse the memory that another has freed.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = [(name, times) for name in WORKLOADS for times in (1, 10)]
        lines = pool.starmap(write_and_read, sizes, chunksize=1)
    header = ["Workload", "Rows", "Write, µs a row", "MB more", "Shuffle, µs a row", "MB more"]
    print_table("Snapshots: ten times the rows", header, lines)
    print_table(
        "Snapshots: share of the bytes that a worker reads under a windowed shuffle",
        ["Workload", "1 worker", "2", "4", "8"],
        [shares_read(name) for name in WORKLOADS],
    )


if __name__ == "__main__":
    main()
