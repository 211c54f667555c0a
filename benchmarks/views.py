"""Making and reading views, beside Hugging Face Datasets and Lance.

`python -m benchmarks.views`
"""

import functools
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import datasets
import lance
import numpy as np
import psutil
import pyarrow as pa
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import in_new_process, median_seconds, print_table, seconds
from benchmarks.snapshots import size_of
from benchmarks.tables import tabular
from benchmarks.workloads import WORKLOADS

MEMBERS = 100
DAYS = 3650
PARTS = {"train": 0.9, "test": 0.1}


def draining(dataset: tf.data.Dataset) -> Callable[[], object]:
    return tf.function(lambda: dataset.reduce(0, lambda batches, _: batches + 1))


def in_members(snap: tdb.Snapshot, folder: Path) -> list[tdb.Snapshot]:
    ends = np.linspace(0, len(snap), MEMBERS + 1).astype(int)
    return [
        snap.select(range(*each)).save(folder, progress=False) for each in itertools.pairwise(ends)
    ]


def read(name: str, folder: Path) -> list[list[str]]:
    """Each view's rows a second, as a share of the stored snapshot's."""
    workload = WORKLOADS[name]
    snap = tdb.materialize(workload.dataset(), folder, progress=False)
    shuffled = {
        "the snapshot": snap,
        "a 90% split": snap.split(PARTS)["train"],
        "a filter of half": snap.filter(lambda batch: batch["label"] == 1, "label"),
        f"a concat of {MEMBERS}": tdb.concat(in_members(snap, folder)),
    }
    in_order = {"the snapshot": snap, "a range": snap.select(slice(len(snap) // 10, None))}
    lines = []
    for order, views, goal in (("shuffled", shuffled, "0.8"), ("in order", in_order, "1")):
        batches = {
            label: view.dataset(workload.batch_size, order == "shuffled", num_epochs=2)
            for label, view in views.items()
        }
        times = median_seconds({label: draining(each) for label, each in batches.items()}, 7)
        rates = {label: 2 * len(views[label]) / time for label, time in times.items()}
        whole = rates.pop("the snapshot")
        lines += [
            [
                name,
                f"{label}, {order}",
                f"{rate:,.0f}",
                f"{whole:,.0f}",
                f"{rate / whole:.2f}",
                goal,
            ]
            for label, rate in rates.items()
        ]
    return lines


def make(folder: Path) -> list[list[str]]:
    """Seconds to make each view of the tabular rows, which the peers have on disk too."""
    table, fresh = tabular(), (folder / str(number) for number in itertools.count())
    snap, theirs = (
        tdb.materialize(table, folder, progress=False),
        lance.write_dataset(table, folder / "lance"),
    )
    datasets.Dataset(table).save_to_disk(folder / "hf")
    hf = datasets.load_from_disk(folder / "hf")
    arrow, indices = hf.with_format("arrow"), np.random.default_rng(0).permutation(len(hf))[::2]
    in_memory = {"keep_in_memory": True}
    tasks: dict[str, dict[str, Callable[[], object]]] = {
        "Select half by index": {
            "ours": lambda: snap.select(indices),
            "Datasets": lambda: hf.select(indices, **in_memory),
        },
        "Filter by a column": {
            "ours": lambda: snap.filter(lambda batch: batch["label"] == 1, "label"),
            "Datasets": lambda: arrow.filter(
                lambda label: pa.compute.equal(label, 1),
                input_columns="label",
                batched=True,
                batch_size=65536,
                **in_memory,
            ),
            "Lance": lambda: theirs.to_table([], filter="label = 1", with_row_id=True),
        },
        "Split 90 to 10": {
            "ours": lambda: snap.split(PARTS),
            "Datasets": lambda: hf.train_test_split(0.1, seed=0, **in_memory),
        },
        "Add a stored column": {
            "ours": lambda: snap.with_columns(
                lambda batch: {"new": batch["id1"] * 2}, next(fresh), "id1", progress=False
            ),
            "Datasets, in memory": lambda: hf.add_column(
                "new", pa.compute.multiply(arrow.data["id1"], 2).to_numpy()
            ),
            "Lance": lambda: theirs.add_columns({f"new{next(fresh).name}": "id1 * 2"}),
        },
        f"Concatenate {MEMBERS}": {
            "ours": lambda: tdb.concat([snap] * MEMBERS),
            "Datasets": lambda: datasets.concatenate_datasets([hf] * MEMBERS),
        },
    }
    lines = []
    for task, contenders in tasks.items():
        times = median_seconds(contenders, 3)
        ours = times.pop("ours")
        for peer, time in times.items():
            lines.append(
                [
                    task,
                    f"{1e3 * ours:,.2f} ms",
                    peer,
                    f"{1e3 * time:,.1f} ms",
                    f"{time / ours:,.2f}",
                ]
            )
    return lines


def first_batch(path: str, members: int) -> list[str]:
    """Of a split of a range of a concat."""
    snap, process = tdb.Snapshot.open(path), psutil.Process()

    def work(members: int) -> None:
        part = tdb.concat([snap] * members).select(slice(1, None)).split(PARTS)["train"]
        next(iter(part.dataset(256, shuffle=True)))

    def held() -> int:
        return process.memory_info().rss - process.memory_info().shared

    work(2)
    before, time = held(), seconds(functools.partial(work, members))
    task = f"Concat, range, split and first batch of {members * len(snap):,} rows"
    return [task, f"{1e3 * time:,.0f} ms, {(held() - before) / 2**20:.1f} MiB"]


def large(folder: Path) -> list[list[str]]:
    small, big = (
        tdb.materialize(np.arange(rows), folder, progress=False) for rows in (10**3, 10**6)
    )
    lines = [in_new_process(first_batch, snap.path, 1000) for snap in (small, big)]

    day = tdb.materialize(tabular().slice(0, 1000), folder, progress=False)
    paths = [
        shutil.copytree(day.path, folder / f"day{i}", copy_function=os.link) for i in range(DAYS)
    ]
    times = median_seconds({"open": lambda: tdb.concat(paths)}, 3)
    batches = seconds(lambda: next(iter(tdb.concat(paths).dataset(256, shuffle=True))))
    lines.append(
        [
            f"Open {DAYS:,} folders; and read a shuffled batch",
            f"{times['open']:.2f} s; {batches:.2f} s",
        ]
    )

    images = tdb.materialize(WORKLOADS["images"].dataset(), folder, progress=False)
    loaded, size = tdb.load_ops().databuf_bytes_loaded, size_of(Path(images.path))
    before = int(loaded())
    images.with_columns(lambda batch: {"weight": batch["label"] + 0.5}, folder / "added", "label")
    read, written = int(loaded()) - before, size_of(folder / "added")
    shares = f"reads {read / size:.4%}, writes {written / size:.4%}"
    return [*lines, [f"Add a column to {size / 1e6:.0f} MB of images", shares]]


def main() -> None:
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lines = [line for name in ("tabular", "tokens") for line in read(name, folder / name)]
        header = ["Workload", "View", "Rows/s", "The snapshot's", "Ratio", "Goal"]
        print_table("Reading a view", header, lines)
        print_table(
            "Making a view", ["Task", "Ours", "Peer", "Its", "Ratio"], make(folder / "make")
        )
        print_table("Large views", ["Task", "Takes"], large(folder / "large"))


if __name__ == "__main__":
    main()
