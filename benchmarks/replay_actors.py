"""Two actor processes that add to one buffer, against an empty remote op and cpprb."""

import multiprocessing
import socket
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cpprb
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.buffers import CPPRB_SPEC, SPEC, random_rows
from benchmarks.measure import print_table

ACTORS, ROWS, CAPACITY, ROUNDS, SECONDS = 2, 64, 100_000, 7, 0.4
OURS, EMPTY, SHARED = "ours", "an empty remote op", "cpprb's `MPReplayBuffer`, on one machine only"


def act(address: str, shared: Any, pipe: Connection) -> None:
    """Answers each contender's name with its calls a second."""
    rows = random_rows(ROWS)
    buffer = tdb.DataBuffer(SPEC, CAPACITY, shared_name="replay", server=address)
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(f"grpc://{address}")
        empty = session.make_callable(tf.no_op())
    calls: dict[str, Callable[[], object]] = {
        OURS: lambda: buffer.add_batch(rows),
        EMPTY: empty,
        SHARED: lambda: shared.add(**rows),
    }
    while name := pipe.recv():
        call, count, start = calls[name], 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS:
            call()
            count += 1
        pipe.send(count / elapsed)


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tdb.load_ops()
    _server = tf.distribute.Server({"replay": [address]})
    context = multiprocessing.get_context("spawn")
    shared = cpprb.MPReplayBuffer(CAPACITY, CPPRB_SPEC, ctx=context, backend="SharedMemory")
    pipes = [context.Pipe() for _ in range(ACTORS)]
    actors = [context.Process(target=act, args=(address, shared, end)) for _, end in pipes]

    def rate(name: str) -> float:
        for pipe, _ in pipes:
            pipe.send(name)
        return sum(pipe.recv() for pipe, _ in pipes)

    try:
        for actor, (_, end) in zip(actors, pipes, strict=True):
            actor.start()
            end.close()
        laps = [{name: rate(name) for name in (OURS, EMPTY, SHARED)} for _ in range(1 + ROUNDS)]
    finally:
        for actor, (pipe, _) in zip(actors, pipes, strict=True):
            pipe.send(None)
            actor.join()
    rates = {name: statistics.median(lap[name] for lap in laps[1:]) for name in laps[0]}
    print_table(
        "Two actor processes, adding 64 rows a call",
        ["call", "calls a second", "our share of that"],
        [[name, f"{each:,.0f}", f"{rates[OURS] / each:.2f}"] for name, each in rates.items()],
    )


if __name__ == "__main__":
    main()
