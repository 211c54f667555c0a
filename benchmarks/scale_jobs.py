"""A job for each part, whose size can be multiplied.

A job yields its stages, each as a name, a size and the work. What it does between them, such as
building inputs and starting TensorFlow, is not measured.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks import buckets, buffers, fit, loader, sequences
from benchmarks.workloads import WORKLOADS, drain
from examples.classifier import augment, build_model
from tf_databuf.sequences.segment_batch import SegmentBatch

Stages = Iterator[tuple[str, int, Callable[[], object]]]


def exhaust(batches: Iterable[object]) -> None:
    collections.deque(batches, maxlen=0)


def snapshot_job(name: str, times: int, folder: Path) -> Stages:
    """The input repeats, so that it takes the same memory at each size."""
    workload = WORKLOADS[name]
    rows = workload.dataset().repeat(times)
    drain(tdb.materialize(rows.take(10), folder, progress=False).dataset())
    write = functools.partial(tdb.materialize, rows, folder, key="all", progress=False)
    yield f"Write {name} rows", len(rows), write

    snap = tdb.Snapshot.open(folder / "all")
    shuffled = snap.dataset(workload.batch_size, shuffle=True, num_epochs=5)
    yield "Shuffle them, five epochs", len(rows), lambda: drain(shuffled)
    if workload.padded:
        budget = buckets.BATCH_TOKENS
        yield (
            "Bucket them, five epochs",
            len(rows),
            lambda: drain(tdb.bucketed(snap, "ids", budget, num_epochs=5)),
        )


def buffer_job(times: int, folder: Path) -> Stages:
    capacity, rows = buffers.CAPACITY * times, buffers.random_rows(buffers.BATCH)
    tdb.DataBuffer(buffers.SPEC, 1).add_batch(rows)
    buffer = tdb.PrioritizedBuffer(buffers.SPEC, capacity)
    steps = range(-(-capacity // buffers.BATCH))
    yield (
        "Fill a prioritized buffer",
        capacity,
        lambda: exhaust(buffer.add_batch(rows) for _ in steps),
    )
    sample = functools.partial(buffer.sample, buffers.BATCH, beta=0.4)
    yield "Sample as many rows", capacity, lambda: exhaust(sample() for _ in steps)


def sequence_job(times: int, folder: Path) -> Stages:
    """Ten segments a sequence, in batches of the usual size."""
    shape = [10 * sequences.NUM_UNROLL, sequences.FEATURES]

    @tf.function
    def step(batch: SegmentBatch) -> None:
        batch.save_state("h", batch.state("h") + 1)

    def carry(count: int) -> None:
        rows = tf.data.Dataset.range(count).map(lambda i: {"x": tf.fill(shape, float(i))})
        states = {"h": tf.zeros([sequences.STATE])}
        batches = tdb.batch_sequences_with_states(
            rows, states, sequences.NUM_UNROLL, sequences.ROWS
        )
        exhaust(map(step, batches))

    carry(100)
    yield "Carry state through sequences", 2_000 * times, lambda: carry(2_000 * times)


def text_job(times: int, folder: Path) -> Stages:
    pairs, random = 100_000 * times, np.random.default_rng(0)
    for side in ("source", "target"):
        words = (random.zipf(1.2, length) % 32_000 for length in random.integers(3, 50, 100_000))
        (folder / side).write_text("".join(f"{' '.join(map(str, w))}\n" for w in words) * times)
    drain(tdb.materialize(tf.data.Dataset.range(1), folder / "start", progress=False).dataset())
    paths = folder / "source", folder / "target", folder / "prepared"
    yield "Prepare sentence pairs", pairs, lambda: tdb.buckets.prepare(*paths)
    data = tdb.buckets.PreparedData.open(folder / "prepared")
    yield "Iterate over them", pairs, lambda: exhaust(data.iterator(4096, batch_by_words=True))


def loader_job(times: int, folder: Path) -> Stages:
    rows = loader.Rows(100_000 * times, (784,))
    with tdb.DataLoader(rows, loader.BATCH_SIZE, True, num_workers=loader.NUM_WORKERS) as batches:
        next(iter(batches))  # The workers start.
        yield "Load samples of 784 floats", len(rows), lambda: exhaust(batches)


def training_job(times: int, folder: Path) -> Stages:
    random, count = np.random.default_rng(0), fit.ROWS * times
    digits = {
        "image": random.integers(0, 256, (count, *fit.IMAGE_SHAPE), np.uint8),
        "label": random.integers(0, fit.CLASSES, count),
    }
    snap = tdb.materialize(tf.data.Dataset.from_tensor_slices(digits), folder, progress=False)
    data = snap.dataset(32, shuffle=True, with_seeds=True).map(augment).prefetch(2)
    model = build_model(fit.IMAGE_SHAPE, fit.CLASSES)
    train = functools.partial(tdb.fit, model, data, save_every=100, verbose=0)
    train(folder / "start", steps_per_epoch=2)
    yield "Train on rows, saving every 100 steps", count, lambda: train(folder / "run")


JOBS: dict[str, Callable[[int, Path], Stages]] = {
    **{name: functools.partial(snapshot_job, name) for name in WORKLOADS},
    "buffer": buffer_job,
    "sequences": sequence_job,
    "text": text_job,
    "loader": loader_job,
    "training": training_job,
}
