"""Epochs from an S3 server on 127.0.0.1, behind a proxy that adds 30 ms to each request."""

import functools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks import cloud_peers
from benchmarks.cloud_peers import BATCH, Peer
from benchmarks.measure import median_seconds, print_table, seconds
from benchmarks.workloads import drain, untuned
from tests.cloud import servers
from tests.cloud.proxy import Proxy
from tf_databuf.cloud import places

DELAY_SECONDS = 0.03
ROUNDS = 3
ROW_BYTES = 8 << 10
ROWS = 1 << 17
BUCKET = "bench"
ORDER: dict[str, Any] = {"shuffle": True, "epoch": 0, "shuffle_window": 256 << 20}


def noise(rows: int) -> np.ndarray:
    words = np.random.default_rng(0).integers(1 << 64, size=(rows, ROW_BYTES // 8), dtype=np.uint64)
    return words.view(np.uint8)


def write(path: str, rows: int) -> str:
    return tdb.materialize(noise(rows), path, compression=None, key=f"k{rows}", progress=False).path


def write_for(peer: Peer, rows: int, port: int) -> str:
    assert peer.write is not None
    client, name = servers.s3_client(port), peer.write.__name__
    with tempfile.TemporaryDirectory() as folder:
        peer.write(noise(rows), Path(folder))
        for file in filter(Path.is_file, Path(folder).iterdir()):
            client.put_object(Bucket=BUCKET, Key=f"{name}/{file.name}", Body=file.read_bytes())
    return f"s3://{BUCKET}/{name}"


def shuffled(path: str, **arguments: Any) -> tf.data.Dataset:
    return untuned(tdb.Snapshot.open(path).dataset(BATCH, **ORDER, **arguments))


def epoch(path: str, **arguments: Any) -> None:
    """By a new reader, which has checked no block and holds none in memory."""
    drain(shuffled(path, **arguments))


def epoch_of(peer: Peer, process: ProcessPoolExecutor, url: str, setting: dict[str, int]) -> None:
    if process.submit(peer.read, url, **setting).result() < ROWS * ROW_BYTES:
        raise RuntimeError(f"{peer.read.__name__} has left out rows.")


def seconds_to_finish(work: Callable[[], object]) -> float:
    """MosaicML Streaming now and then misses a row of a shard that it has just downloaded."""
    for _ in range(2):
        try:
            return seconds(work)
        except IndexError:
            print("An epoch has failed, and is begun again.", file=sys.stderr)
    return seconds(work)


def megabytes_a_second(elapsed: float) -> str:
    return f"{ROWS * ROW_BYTES / elapsed / 1e6:,.0f}"


def first_epoch(path: str, port: int) -> None:
    """Each peer has a process, apart from the proxy's. Ours takes a turn before each of its own."""
    epoch(path)
    for name, peer in cloud_peers.installed().items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            process.submit(int).result()
            url = process.submit(write_for, peer, ROWS, port).result() if peer.write else path
            laps = [
                (
                    seconds(lambda: epoch(path)),
                    seconds_to_finish(functools.partial(epoch_of, peer, process, url, setting)),
                    ", ".join([name, *(f"{key}={value}" for key, value in setting.items())]),
                )
                for setting in peer.settings
            ]
        ours = statistics.median(lap[0] for lap in laps)
        theirs, label = min(lap[1:] for lap in laps)
        row = [label, *map(megabytes_a_second, (theirs, ours)), f"{theirs / ours:.2f}"]
        header = ["Peer, at its best", "Its MB/s", "Ours, the median", "Ratio"]
        print_table(f"Object stores: a shuffled first epoch, beside {name}", header, [row])


def share_fetched(proxy: Proxy, work: Callable[[], object]) -> str:
    proxy.requests = []
    work()
    fetched = sum(request.received for request in proxy.requests if request.reads_rows)
    return f"{fetched / (ROWS * ROW_BYTES):.2f}"


def first_batch(proxy: Proxy, path: str) -> list[str]:
    """Round trips are counted by making each so long that nothing else matters."""
    delay, usual = 1.0, proxy.rule
    counts = []
    for order in ({}, ORDER):
        times = []
        for added in (0, delay):
            proxy.rule = lambda request, added=added: time.sleep(added)
            start = time.perf_counter()
            snap = tdb.Snapshot.open(path)
            batches = iter(snap.dataset(BATCH, **order))
            next(batches)
            times.append(time.perf_counter() - start)
            proxy.rule = lambda request: None
            size = len(snap) * ROW_BYTES >> 20
            del batches, snap
            time.sleep(2)  # For what was being read ahead.
        counts.append(f"{(times[1] - times[0]) / delay:.0f}")
    proxy.rule = usual
    return [f"{size:,}", *counts]


def second_epoch(proxy: Proxy, path: str, local: str) -> None:
    places_of = {"cached": path, "local": local}
    anew = {name: functools.partial(epoch, each) for name, each in places_of.items()}
    laps = {"A new reader": median_seconds(anew, ROUNDS)}
    fetched = share_fetched(proxy, anew["cached"])
    kept = {name: functools.partial(drain, shuffled(each)) for name, each in places_of.items()}
    laps["The same dataset"] = median_seconds(kept, ROUNDS)
    print_table(
        "Object stores: the second epoch",
        ["Read by", "From the cache, MB/s", "A local snapshot", "Ratio"],
        [
            [name, *map(megabytes_a_second, lap.values()), f"{lap['local'] / lap['cached']:.2f}"]
            for name, lap in laps.items()
        ],
    )
    print(f"\nShare of the bytes that it fetches: {fetched}")


def measure(proxy: Proxy, folder: str) -> None:
    url = f"s3://{BUCKET}/snapshots"
    small, path, local = write(url, ROWS // 64), write(url, ROWS), write(folder, ROWS)
    proxy.rule = lambda request: time.sleep(DELAY_SECONDS)
    first_epoch(path, proxy.upstream)
    workers = (1, 2, 3, 5, 8)
    print_table(
        "Object stores: share of the bytes that one of n workers fetches",
        [f"n = {n}" for n in workers],
        [[share_fetched(proxy, functools.partial(epoch, path, num_shards=n)) for n in workers]],
    )
    print_table(
        "Object stores: round trips from opening to the first batch",
        ["MiB", "In order", "Shuffled"],
        [first_batch(proxy, each) for each in (small, path)],
    )
    tdb.configure_storage(path, cache_dir=f"{folder}/cache")
    second_epoch(proxy, path, local)


def main() -> None:
    multiprocessing.set_forkserver_preload(["tensorflow"])
    with servers.s3() as port, Proxy(port) as proxy, tempfile.TemporaryDirectory() as folder:
        for name in filter(places.is_read, list(os.environ)):
            del os.environ[name]
        os.environ.update(servers.environment(proxy.endpoint))
        os.environ.update(cloud_peers.environment(proxy.endpoint))
        servers.s3_client(port).create_bucket(Bucket=BUCKET)
        measure(proxy, folder)


if __name__ == "__main__":
    main()
