"""Packing and mixing the tokens workload, beside Grain and `sample_from_datasets`.

`python -m benchmarks.streams [speed] [seeking] [buckets]`
"""

import collections
import itertools
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import grain
import numpy as np
import psutil
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import in_new_process, median_seconds, print_table, seconds
from benchmarks.views import draining
from benchmarks.workloads import WORKLOADS

LENGTH, BATCH_SIZE, EOS = 2048, 8, 1
GRAIN_BATCHES = 40
DOCUMENTS = 10**8


def tokens(folder: Path) -> tdb.Snapshot:
    return tdb.materialize(WORKLOADS["tokens"].dataset(), folder, progress=False)


def grain_packs(documents: list[dict], split: bool) -> grain.IterDataset:
    """From a list in memory, where threads would only slow it down."""
    rows = (
        grain.MapDataset.source(documents)
        .shuffle(0)
        .repeat()
        .to_iter_dataset(grain.ReadOptions(0, 0))
    )
    if split:
        return grain.experimental.ConcatThenSplitIterDataset(rows, length_struct={"ids": LENGTH})
    return grain.experimental.BestFitPackIterDataset(
        rows, length_struct={"ids": LENGTH}, num_packing_bins=128
    )


def taking(rows: grain.IterDataset) -> Callable[[], object]:
    batches = iter(rows.batch(BATCH_SIZE))
    return lambda: collections.deque(itertools.islice(batches, GRAIN_BATCHES), maxlen=0)


def speed(folder: Path) -> None:
    snap = tokens(folder)
    ids = snap.gather(range(len(snap)), "ids", ragged=True)["ids"]
    documents = [{"ids": row} for row in np.split(ids.values.numpy(), ids.row_splits.numpy()[1:-1])]
    total = int(tf.size(ids))
    steps = total // (LENGTH * BATCH_SIZE)

    def parts(count: int) -> dict[str, tdb.Snapshot]:
        ends = np.linspace(0, len(snap), count + 1).astype(int)
        return {
            f"s{i}": snap.select(range(*each)).save(folder, progress=False)
            for i, each in enumerate(itertools.pairwise(ends))
        }

    ours = {
        "cut": tdb.pack(snap, LENGTH, eos=EOS).dataset(BATCH_SIZE, True, num_epochs=None),
        "whole": tdb.pack(snap, LENGTH, split=False).dataset(BATCH_SIZE, True, num_epochs=None),
    }
    for count in (3, 300):
        packs = {name: tdb.pack(part, LENGTH, eos=EOS) for name, part in parts(count).items()}
        weights = {name: 1 + i % 3 for i, name in enumerate(packs)}
        ours[f"mix {count}"] = tdb.mix(packs, weights).dataset(BATCH_SIZE)
        single_rows = [pack.dataset(None, True, num_epochs=None) for pack in packs.values()]
        sampled = tf.data.Dataset.sample_from_datasets(
            single_rows, [*map(float, weights.values())], 0
        )
        ours[f"stock {count}"] = sampled.batch(BATCH_SIZE)
    contenders = {name: draining(batches.take(steps)) for name, batches in ours.items()}
    contenders["plain"] = draining(
        snap.dataset(WORKLOADS["tokens"].batch_size, True, columns="ids")
    )
    rates = {name: total / time for name, time in median_seconds(contenders, 7).items()}

    thirds = [grain_packs(documents[i::3], split=True) for i in range(3)]
    peers = {name: taking(grain_packs(documents, name == "cut")) for name in ("cut", "whole")}
    peers["mix 3"] = taking(grain.IterDataset.mix(thirds, [1, 2, 3]))
    for name, time in median_seconds(peers, 3).items():
        rates[f"Grain {name}"] = GRAIN_BATCHES * BATCH_SIZE * LENGTH / time

    comparisons = [
        ("Packed, `split=True`", "cut", "Grain", "Grain cut", "30"),
        ("", "cut", "a plain shuffled read", "plain", "0.5"),
        ("Packed, `split=False`", "whole", "Grain", "Grain whole", "30"),
        ("", "whole", "a plain shuffled read", "plain", "0.5"),
        ("A mixture of 3", "mix 3", "one packed source", "cut", "0.8"),
        ("", "mix 3", "Grain", "Grain mix 3", ""),
        ("", "mix 3", "`sample_from_datasets` of ours", "stock 3", ""),
        ("A mixture of 300", "mix 300", "one packed source", "cut", "0.5"),
        ("", "mix 300", "`sample_from_datasets` of ours", "stock 300", ""),
    ]
    lines = [
        [
            task,
            f"{rates[a] / 1e6:,.0f}M",
            peer,
            f"{rates[b] / 1e6:,.1f}M",
            f"{rates[a] / rates[b]:.2f}",
            goal,
        ]
        for task, a, peer, b, goal in comparisons
    ]
    print_table("Tokens a second", ["Stream", "Ours", "Peer", "Its", "Ratio", "Goal"], lines)

    rows = len(tdb.pack(snap, LENGTH, split=False).dataset(shuffle=True))
    theirs = np.stack(
        [row["ids_segment_ids"] for row in itertools.islice(grain_packs(documents, False), 1024)]
    )
    lines = [
        ["Padding with `split=False`", f"{1 - total / (rows * LENGTH):.2%}", "0.5%"],
        ["The same in Grain, with 128 bins", f"{(theirs == 0).mean():.2%}", ""],
    ]
    for count in (3, 300):
        next(iterator := iter(ours[f"mix {count}"]))
        tf.train.Checkpoint(iterator=iterator).write(str(folder / f"saved{count}-"))
        size = sum(file.stat().st_size for file in folder.glob(f"saved{count}-*"))
        lines.append(
            [
                f"The files of a checkpoint of {count} sources",
                f"{size:,} bytes",
                f"{1024 + 100 * count:,}",
            ]
        )
    print_table("Padding and checkpoints", ["", "Figure", "Goal"], lines)


def first_batch(
    path: str, copies: int, plan: Callable[[tdb.Snapshot], tf.data.Dataset]
) -> list[str]:
    """Seconds, and the most memory outside the page cache for each document."""
    snap, process, done = tdb.Snapshot.open(path), psutil.Process(), threading.Event()
    next(iter(plan(snap.select(range(10_000)))))
    held = []

    def watch() -> None:
        while not held or not done.wait(0.01):
            held.append(process.memory_info().rss - process.memory_info().shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    time = seconds(lambda: next(iter(plan(tdb.concat([snap] * copies)))))
    done.set()
    watcher.join()
    return [
        f"{copies * len(snap):,}",
        f"{time:.1f} s",
        f"{(max(held) - held[0]) / (copies * len(snap)):.2f}",
    ]


def cut(snap: tdb.Snapshot) -> tf.data.Dataset:
    return tdb.pack(snap, LENGTH, eos=EOS).dataset(BATCH_SIZE, True, num_epochs=None, start=10**12)


def whole(snap: tdb.Snapshot) -> tf.data.Dataset:
    return tdb.pack(snap, LENGTH, split=False).dataset(
        BATCH_SIZE, True, num_epochs=None, start=10**12
    )


def bucketed(snap: tdb.Snapshot) -> tf.data.Dataset:
    return tdb.bucketed(snap, "ids", 8192, num_epochs=None, shuffle_window=64 << 20).skip(10**9)


HEADER = ["Plan", "Over", "Documents", "Time", "Bytes a document"]


def seeking(folder: Path) -> None:
    def short_documents(first: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        lengths = tf.random.stateless_uniform([100_000], [first, 0], 1, 8, tf.int64)
        return {
            "ids": tf.RaggedTensor.from_row_lengths(
                tf.ones([tf.reduce_sum(lengths)], tf.uint8), lengths
            )
        }

    batches = tf.data.Dataset.range(DOCUMENTS // 100_000).map(short_documents)
    short, snap = tdb.materialize(batches, folder, batched=True, progress=False), tokens(folder)
    sources = {
        "1 to 7 tokens each, stored": (short.path, 1),
        "copies of the workload": (snap.path, DOCUMENTS // len(snap)),
    }
    lines = [
        [f"`split={plan is cut}`", over, *in_new_process(first_batch, *source, plan)]
        for plan in (cut, whole)
        for over, source in sources.items()
    ]
    print_table("From opening to the batch at row 10^12", HEADER, lines)


def buckets(folder: Path) -> None:
    snap = tokens(folder)
    figures = in_new_process(first_batch, snap.path, 2**31 // len(snap) + 1, bucketed)
    print_table(
        "Buckets in windows, past 2^31 rows",
        HEADER,
        [["`bucketed`", "copies of the workload", *figures]],
    )


def main() -> None:
    parts = {"speed": speed, "seeking": seeking, "buckets": buckets}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
