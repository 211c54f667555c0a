"""A full shuffle of data that is not in memory, beside Lance and beside the disk alone.

The disk's own rate needs fio. Each timing is a new process.
"""

import ctypes
import json
import mmap
import shutil
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import lance
import numpy as np
import psutil
import pyarrow as pa

import tf_databuf as tdb
from benchmarks.measure import in_new_process, print_table, seconds
from benchmarks.snapshot_cold import evict, files_in
from benchmarks.workloads import drain, untuned

ROUNDS = 3
BATCH = 256
VECTOR_BYTES = 8 << 10
VECTORS = 1 << 18
VECTORS_READ = VECTORS // 8
LANCE_SETTINGS = ((BATCH, 1), (BATCH, 8), (16 * BATCH, 2))  # Rows in a take, and threads.
EVICTED_BYTES = 1 << 30
KEPT_SHARE = 1 / 8
EVICTED = {"tokens": (64, 60_000), "images": (32, 7_000)}  # Rows in a batch, and in a timing.


def noise(rows: int, size: int) -> pa.Array:
    values = np.random.default_rng(0).integers(1 << 63, size=rows * size // 8).view(np.uint8)
    return pa.FixedSizeListArray.from_arrays(values, size)


def write(name: str, folder: Path) -> None:
    if name == "tokens":
        random = np.random.default_rng(1)
        lengths = random.lognormal(np.log(100), 0.6, EVICTED_BYTES // 240).clip(4, 512)
        offsets = np.concatenate([[0], lengths.astype(np.int64).cumsum()])
        ids = random.integers(32_000, size=offsets[-1], dtype=np.int16)
        column = pa.LargeListArray.from_arrays(offsets, ids)
    elif name == "images":
        column = noise(EVICTED_BYTES // (224 * 224 * 3), 224 * 224 * 3)
    else:
        column = noise(VECTORS, VECTOR_BYTES)
    table = pa.table({"x": column, "label": np.arange(len(column)) % 10})
    tdb.materialize(table, folder / "ours", key="rows", progress=False)
    if name == "vectors":
        lance.write_dataset(table, folder / "lance")


def bytes_from_disk() -> int:
    return psutil.Process().io_counters().read_bytes


def measured(folder: Path, rows: int, work: Callable[[], object]) -> tuple[float, float]:
    """Rows a second, and bytes from the disk for each."""
    evict(folder)
    before = bytes_from_disk()
    elapsed = seconds(work)
    if bytes_from_disk() == before:
        raise RuntimeError(f"{folder} keeps its files in memory. Set TMPDIR to a folder on a disk.")
    return rows / elapsed, (bytes_from_disk() - before) / rows


def unmap_pages(folder: Path) -> None:
    """Pages that are mapped cannot be evicted. The mappings themselves stay."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(folder) in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )


@contextmanager
def evicting(folder: Path) -> Iterator[None]:
    """Drops all of the files' pages whenever a share of their size has been read."""
    done = threading.Event()

    def watch() -> None:
        last = bytes_from_disk()
        while not done.wait(0.02):
            if bytes_from_disk() - last > KEPT_SHARE * EVICTED_BYTES:
                last = bytes_from_disk()
                unmap_pages(folder)
                evict(folder)

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield
        finally:
            done.set()
        watching.result()


def read_ours(folder: Path, batch: int, rows: int, evicts: bool) -> tuple[float, float]:
    steps = rows // batch
    batches = tdb.Snapshot.open(folder / "rows").dataset(batch, shuffle=True, num_epochs=None)
    batches = untuned(batches)
    drain(batches.take(0))  # TensorFlow starts up.
    with evicting(folder) if evicts else nullcontext():
        return measured(folder, steps * batch, lambda: drain(batches.take(steps)))


def read_lance(folder: Path, batch: int, threads: int) -> tuple[float, float]:
    dataset = lance.dataset(folder)
    dataset.take([0])
    takes = np.random.default_rng(0).permutation(VECTORS)[:VECTORS_READ].reshape(-1, batch)
    with ThreadPoolExecutor(threads) as pool:
        return measured(
            folder,
            VECTORS_READ,
            lambda: list(pool.map(lambda rows: len(dataset.take(rows)), takes)),
        )


def disk_reads_a_second(folder: Path, size: int) -> float:
    """Of `size` bytes at random places in the largest file, 32 at a time, past the page cache."""
    file = max(files_in(folder), key=lambda path: path.stat().st_size)
    options = f"--rw=randread --bs={size} --iodepth=32 --ioengine=libaio --direct=1 --runtime=1"
    command = ["fio", "--name=disk", f"--filename={file}", "--readonly", "--time_based"]
    report = subprocess.check_output([*command, *options.split(), "--output-format=json"])
    return json.loads(report)["jobs"][0]["read"]["iops"]


def medians(laps: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(values) for values in zip(*laps, strict=True)]


def beside_lance(folder: Path) -> None:
    in_new_process(write, "vectors", folder)
    readers = {"tf_databuf": (read_ours, folder / "ours", BATCH, VECTORS_READ, False)}
    for batch, threads in LANCE_SETTINGS:
        readers[f"Lance, {threads} threads take {batch}"] = (
            read_lance,
            folder / "lance",
            batch,
            threads,
        )
    laps = [{name: in_new_process(*call) for name, call in readers.items()} for _ in range(ROUNDS)]
    results = {name: medians([lap[name] for lap in laps]) for name in readers}
    best = max(rate for name, (rate, _) in results.items() if name != "tf_databuf")
    print_table(
        "Snapshots: a cold full shuffle of 2 GiB in rows of 8 KiB",
        ["Reader", "Rows a second", "To the fastest Lance", "Bytes read over the rows' bytes"],
        [
            [name, f"{rate:,.0f}", f"{rate / best:.2f}", f"{size / VECTOR_BYTES:.2f}"]
            for name, (rate, size) in results.items()
        ],
    )


def beside_the_disk(name: str, folder: Path) -> list[str]:
    in_new_process(write, name, folder)
    stored = folder / "ours"
    row_bytes = sum(file.stat().st_size for file in files_in(stored)) / len(
        tdb.Snapshot.open(stored / "rows")
    )
    read_size = -int(-row_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    rate, size, disk = medians(
        [
            (
                *in_new_process(read_ours, stored, *EVICTED[name], True),
                disk_reads_a_second(stored, read_size),
            )
            for _ in range(ROUNDS)
        ]
    )
    figures = (f"{value:,.0f}" for value in (row_bytes, size, rate, disk))
    return [name, *figures, f"{rate / disk:.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        beside_lance(Path(folder))
    if shutil.which("fio") is None:
        print("\nInstall fio to compare with the disk alone.")
        return
    lines = []
    for name in EVICTED:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(beside_the_disk(name, Path(folder)))
    header = ["Workload", "Bytes a row", "Read for it", "Rows a second", "Disk's reads", "Ratio"]
    print_table("Snapshots: a full shuffle while the page cache is evicted", header, lines)


if __name__ == "__main__":
    main()
