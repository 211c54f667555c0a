"""The buffers against cpprb, a ring of tf.Variables and NumPy.

It ends by saving and restoring a buffer of 5 GB, which needs 11 GB of memory.
"""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cpprb
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import median_seconds, print_table, seconds

CAPACITY = 1_000_000
BATCH = 256
SHAPES = {"obs": (64,), "act": (8,), "rew": (), "next_obs": (64,), "done": ()}
SPEC = {name: tf.TensorSpec(shape) for name, shape in SHAPES.items()}
CPPRB_SPEC = {name: {"shape": shape or 1} for name, shape in SHAPES.items()}

Work = Callable[[], object]


class VariableRing:
    """A ring of stock ops. It is timed both eagerly and traced by `tf.function`."""

    def __init__(self) -> None:
        self.columns = {
            name: tf.Variable(tf.fill((CAPACITY, *shape), 1.0)) for name, shape in SHAPES.items()
        }
        self.head = tf.Variable(0)

    def add(self, batch: dict[str, Any]) -> None:
        rows = len(batch["rew"])
        slots = (self.head + tf.range(rows)) % CAPACITY
        for name, column in self.columns.items():
            column.scatter_update(tf.IndexedSlices(batch[name], slots))
        self.head.assign((self.head + rows) % CAPACITY)

    def sample(self) -> dict[str, tf.Tensor]:
        slots = tf.random.uniform([BATCH], 0, CAPACITY, tf.int32)
        return {name: tf.gather(column, slots) for name, column in self.columns.items()}


def random_rows(count: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.random((count, *shape), np.float32) for name, shape in SHAPES.items()}


def to_numpy(batch: dict[str, tf.Tensor]) -> dict[str, np.ndarray]:
    return {name: column.numpy() for name, column in batch.items()}


def fill(add: Callable[[dict[str, np.ndarray]], object], count: int = CAPACITY) -> None:
    rows = random_rows(min(count, 10_000))
    for _ in range(count // len(rows["rew"])):
        add(rows)


def microseconds(contenders: dict[str, Work], calls: int = 50) -> dict[str, float]:
    def repeated(work: Work) -> Work:
        def run() -> None:
            for _ in range(calls):
                work()

        return run

    times = median_seconds({name: repeated(work) for name, work in contenders.items()}, rounds=21)
    return {name: time / calls * 1e6 for name, time in times.items()}


def row(task: str, times: dict[str, float], peer: str, goal: str) -> list[str]:
    ours, theirs = times["ours"], times[peer]
    return [task, f"{ours:.0f} µs", peer, f"{theirs:.0f} µs", f"{theirs / ours:.2f}x", goal]


def in_graph_loop(sample: Callable[[], dict[str, tf.Tensor]], steps: int) -> Work:
    @tf.function
    def loop() -> dict[str, tf.Tensor]:
        # Using a value of every field keeps any gather from being pruned.
        firsts = {name: tf.zeros(shape) for name, shape in SHAPES.items()}
        for _ in tf.range(steps):
            firsts = {name: firsts[name] + column[0] for name, column in sample().items()}
        return firsts

    return loop


def uniform_rows() -> list[list[str]]:
    ours, ring = tdb.DataBuffer(SPEC, CAPACITY), VariableRing()
    peer = cpprb.ReplayBuffer(CAPACITY, CPPRB_SPEC)
    fill(ours.add_batch)
    fill(lambda rows: peer.add(**rows))
    traced_add, traced_sample = tf.function(ring.add), tf.function(ring.sample)

    times = microseconds(
        {
            "ours": lambda: to_numpy(ours.get_batch(BATCH)),
            "cpprb": lambda: peer.sample(BATCH),
        }
    )
    table = [row("sample 256, as NumPy", times, "cpprb", "1x")]
    times = microseconds(
        {
            "ours": lambda: ours.get_batch(BATCH),
            "variable ring": ring.sample,
            "traced variable ring": traced_sample,
        }
    )
    table += ring_rows("sample 256, as tensors", times, "5x")

    def add_rows(count: int) -> list[list[str]]:
        task, rows = f"add {count}", random_rows(count)
        add = {"ours": lambda: ours.add_batch(rows)}
        rings = {
            "variable ring": lambda: ring.add(rows),
            "traced variable ring": lambda: traced_add(rows),
        }
        return [
            row(task, microseconds({**add, "cpprb": lambda: peer.add(**rows)}), "cpprb", "1x"),
            *ring_rows(task, microseconds({**add, **rings}), "15x"),
        ]

    table += [*add_rows(1), *add_rows(BATCH)]

    steps, arrays, random = 300, to_numpy(ours.get_all()), np.random.default_rng(0)

    def take() -> None:
        for _ in range(steps):
            slots = random.integers(CAPACITY, size=BATCH)
            for array in arrays.values():
                array.take(slots, axis=0)

    loops = {
        "ours": in_graph_loop(lambda: ours.get_batch(BATCH), steps),
        "variable ring": in_graph_loop(ring.sample, steps),
        "NumPy take": take,
    }
    times = {name: time / steps for name, time in microseconds(loops, calls=1).items()}
    task = "sample 256 in a graph loop"
    return [*table, row(task, times, "variable ring", "1x"), row(task, times, "NumPy take", "")]


def ring_rows(task: str, times: dict[str, float], goal: str) -> list[list[str]]:
    return [row(task, times, "variable ring", goal), row(task, times, "traced variable ring", "")]


def prioritized_rows() -> list[list[str]]:
    ours = tdb.PrioritizedBuffer(SPEC, CAPACITY, alpha=0.6)
    peer = cpprb.PrioritizedReplayBuffer(CAPACITY, CPPRB_SPEC, alpha=0.6)
    fill(ours.add_batch)
    fill(lambda rows: peer.add(**rows))
    priorities = random_rows(BATCH)["rew"] + 0.01

    def with_ours() -> dict[str, tf.Tensor]:
        batch, ids, weights = ours.sample(BATCH, beta=0.4)
        ours.update_priorities(ids, priorities)
        return {**batch, "weights": weights}

    def with_cpprb() -> None:
        peer.update_priorities(peer.sample(BATCH, beta=0.4)["indexes"], priorities)

    task = "prioritized sample and update of 256"
    as_tensors = microseconds({"ours": with_ours, "cpprb": with_cpprb})
    as_numpy = microseconds({"ours": lambda: to_numpy(with_ours()), "cpprb": with_cpprb})
    return [row(task, as_tensors, "cpprb", "2x"), row(f"{task}, as NumPy", as_numpy, "cpprb", "")]


def add_cost_row(capacity: int) -> list[str]:
    buffer, rows = tdb.DataBuffer(SPEC, capacity), random_rows(BATCH)
    fill(buffer.add_batch, capacity)

    def first_add_after(work: Work) -> float:
        times = []
        for _ in range(3):
            result = work()  # Alive during the add, which copy-on-write storage would pay for.
            times.append(seconds(lambda: buffer.add_batch(rows)) * 1e6)
            del result
        return statistics.median(times)

    with tempfile.TemporaryDirectory() as folder:
        times = [
            microseconds({"ours": lambda: buffer.add_batch(rows)})["ours"],
            first_add_after(buffer.get_all),
            first_add_after(lambda: tf.train.Checkpoint(buffer).write(Path(folder, "buffer"))),
        ]
    return [f"{capacity:,}", *(f"{time:.0f} µs" for time in times)]


def large_checkpoint() -> None:
    """Saves 5 GB from a ring that has wrapped, and checks every value that comes back."""
    width, capacity, count = 125, 5_000_000, 50_000
    spec = tf.TensorSpec([width], tf.int64)

    def rows_from(first: int) -> np.ndarray:
        return np.arange(first * width, (first + count) * width).reshape(count, width)

    buffer = tdb.DataBuffer(spec, capacity)
    for first in range(-count, capacity, count):
        buffer.add_batch(rows_from(first))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "buffer"))
        saving = seconds(lambda: tf.train.Checkpoint(buffer).write(path))
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        next_sample = buffer.get_batch(BATCH)
        buffer = tdb.DataBuffer(spec, capacity)
        restoring = seconds(lambda: tf.train.Checkpoint(buffer).read(path).assert_consumed())
    same = np.array_equal(buffer.get_batch(BATCH), next_sample) and all(
        np.array_equal(buffer.get_batch_by_indices(first + np.arange(count)), rows_from(first))
        for first in range(0, capacity, count)
    )
    if not same:
        raise SystemExit("The restored buffer differs from the saved one.")
    print_table(
        "A large buffer's checkpoint",
        ["size", "save", "restore"],
        [[f"{size / 1e9:.2f} GB", f"{saving:.1f} s", f"{restoring:.1f} s"]],
    )


def main() -> None:
    print_table(
        "Buffers of one million rows, called from Python",
        ["task", "ours", "peer", "peer's time", "speed-up", "goal"],
        [*uniform_rows(), *prioritized_rows()],
    )
    print_table(
        "Adding 256 rows to a full buffer",
        ["capacity", "in a loop", "first add after get_all", "first add after a save"],
        [add_cost_row(capacity) for capacity in (10_000, CAPACITY)],
    )
    large_checkpoint()


if __name__ == "__main__":
    main()
