"""Epochs from an S3 server on 127.0.0.1, behind a proxy that adds 30 ms to each request."""

import concurrent.futures
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import obstore

import tf_databuf as tdb
from benchmarks.measure import median_seconds, print_table
from benchmarks.workloads import drain
from tests.cloud import servers
from tests.cloud.proxy import Proxy
from tf_databuf.cloud import places, stores

DELAY_SECONDS = 0.03
ROW_BYTES = 8 << 10
ROWS = 1 << 17
BATCH = 256
URL = "s3://bench/snapshots"
ORDER: dict[str, Any] = {"shuffle": True, "epoch": 0, "shuffle_window": 256 << 20}


def write(path: str, rows: int) -> str:
    values = np.random.default_rng(0).integers(256, size=(rows, ROW_BYTES), dtype=np.uint8)
    return tdb.materialize(values, path, compression=None, key=f"k{rows}", progress=False).path


def epoch(path: str, **arguments: Any) -> None:
    """By a new reader, which has checked no block and holds none in memory."""
    drain(tdb.Snapshot.open(path).dataset(BATCH, **ORDER, **arguments))


def download(path: str, piece_bytes: int, threads: int) -> None:
    """Every byte once, in order, and kept nowhere."""
    store, key = stores.find(path, places.route(path)["settings"])
    pieces = [
        (each["path"], start, min(start + piece_bytes, each["size"]))
        for each in obstore.list(store, key).collect()
        for start in range(0, each["size"], piece_bytes)
    ]

    def fetch(piece: tuple[str, int, int]) -> None:
        obstore.get_range(store, piece[0], start=piece[1], end=piece[2])

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(fetch, pieces))


def share_fetched(proxy: Proxy, work: Callable[[], object]) -> str:
    proxy.requests = []
    work()
    fetched = sum(request.received for request in proxy.requests if request.reads_rows)
    return f"{fetched / (ROWS * ROW_BYTES):.2f}"


def report_speeds(title: str, contenders: dict[str, Callable[[], object]]) -> None:
    times = median_seconds(contenders, rounds=3)
    best = min(list(times.values())[1:])
    rows = [
        [name, f"{ROWS * ROW_BYTES / each / 1e6:,.0f}", f"{best / each:.2f}"]
        for name, each in times.items()
    ]
    print_table(f"Object stores: {title}", ["Reader", "MB/s", "To the best peer"], rows)


def first_batch(proxy: Proxy, path: str) -> list[str]:
    proxy.requests = []
    start = time.perf_counter()
    snap = tdb.Snapshot.open(path)
    next(iter(snap.dataset(BATCH, **ORDER)))
    took = time.perf_counter() - start
    others = sum(not request.reads_a_block for request in proxy.requests)
    time.sleep(3)  # For what was being read ahead.
    return [f"{len(snap) * ROW_BYTES >> 20:,}", str(others), f"{took:.2f}"]


def measure(proxy: Proxy, folder: str) -> None:
    small, path, local = write(URL, ROWS // 64), write(URL, ROWS), write(folder, ROWS)
    proxy.rule = lambda request: time.sleep(DELAY_SECONDS)
    report_speeds(
        "a shuffled first epoch",
        {
            "tf_databuf": lambda: epoch(path),
            "Plain download, 64 of 1 MiB at once": lambda: download(path, 1 << 20, 64),
            "Plain download, 16 of 8 MiB at once": lambda: download(path, 8 << 20, 16),
        },
    )
    workers = (1, 2, 3, 5, 7, 8)
    print_table(
        "Object stores: share of the bytes that one of n workers fetches",
        [f"n = {n}" for n in workers],
        [[share_fetched(proxy, lambda n=n: epoch(path, num_shards=n)) for n in workers]],
    )
    print_table(
        "Object stores: from opening to the first shuffled batch",
        ["MiB", "Requests other than for blocks", "Seconds"],
        [first_batch(proxy, each) for each in (small, path)],
    )
    tdb.configure_storage(path, cache_dir=f"{folder}/cache")
    report_speeds(
        "the second epoch",
        {"From the cache": lambda: epoch(path), "A local snapshot": lambda: epoch(local)},
    )
    print(f"\nShare fetched in a further epoch: {share_fetched(proxy, lambda: epoch(path))}")


def main() -> None:
    with servers.s3() as port, Proxy(port) as proxy, tempfile.TemporaryDirectory() as folder:
        for name in filter(places.is_read, list(os.environ)):
            del os.environ[name]
        os.environ.update(servers.environment(proxy.endpoint))
        servers.s3_client(port).create_bucket(Bucket="bench")
        measure(proxy, folder)


if __name__ == "__main__":
    main()
