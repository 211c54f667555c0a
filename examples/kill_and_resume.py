"""Snapshots images, trains on them, kills the training, and shows that it resumes bit for bit.

python -m examples.kill_and_resume [--images FOLDER] [--plot FILE.png]
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from tqdm import tqdm

import tf_databuf as tdb
from examples import classifier, images

MIN_IMAGES = 8


@dataclass
class Run:
    """What one training process did. A killed one has no weights."""

    losses: dict[int, float] = field(default_factory=dict)
    weights: list[np.ndarray] = field(default_factory=list)


def preprocess(folder: Path | None, path: Path) -> tdb.Snapshot:
    if folder is None:
        return tdb.materialize(images.digits(), path)
    try:
        source = images.ImageFolder(folder)
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    snapshot = tdb.materialize(source.dataset(), path)
    for name, reason in sorted(source.skipped.items())[:10]:
        print(f"   skipped {name!r}: {reason}")
    if len(source.skipped) > 10:
        print(f"   and {len(source.skipped) - 10:,} more files")
    return snapshot


def rows_per_second(batches: tf.data.Dataset, rows: int) -> float:
    """Times ever more passes, until starting one no longer counts."""
    passes = 1
    while True:
        start = time.perf_counter()
        batches.repeat(passes).reduce(0, lambda count, _: count + 1)
        seconds = time.perf_counter() - start
        if seconds > 0.5 and passes > 1:  # The first pass warms up, and writes stock's snapshot.
            return passes * rows / seconds
        passes *= 3


def compare_read_speed(snapshot: tdb.Snapshot, stock_path: Path, batch_size: int) -> None:
    readers = {
        "stock Dataset.snapshot": snapshot.dataset().snapshot(str(stock_path)).batch(batch_size),
        "tf_databuf": snapshot.dataset(batch_size),
        "tf_databuf, all shuffled": snapshot.dataset(batch_size, shuffle=True),
    }
    stock = None
    for name, batches in readers.items():
        speed = rows_per_second(batches, len(snapshot))
        stock = stock or speed
        print(f"   {name:<25}{speed:>12,.0f} rows/s {speed / stock:>7.1f}x")


def _training_process(parent: Connection, job: dict[str, Any]) -> None:
    class Report(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
            parent.send((int(self.model.optimizer.iterations), float(logs["batch_loss"])))
            parent.recv()  # Keeps in step with the parent, so that the kill hits where it is meant.

    model = classifier.train(**job, callbacks=[Report()])
    parent.send(model.get_weights())


def run_training(name: str, job: dict[str, Any], steps: int, kill_at: int | None = None) -> Run:
    """Runs the job in a new process, to its end or until SIGKILL after step `kill_at`."""
    context = multiprocessing.get_context("spawn")
    child, parent = context.Pipe()
    process = context.Process(target=_training_process, args=(parent, job), daemon=True)
    process.start()
    parent.close()
    run = Run()
    with child, tqdm(desc=f"   {name}", total=steps, unit="step", leave=False, disable=None) as bar:
        while isinstance(message := child.recv(), tuple):
            step, run.losses[step] = message
            bar.update(step - bar.n)
            if step == kill_at:
                process.kill()
                break
            child.send("go on")
        else:
            run.weights = message
        process.join()
    first, last = min(run.losses), max(run.losses)
    ending = "killed with SIGKILL" if process.exitcode == -9 else f"loss {run.losses[last]:.6f}"
    print(f"   {name:<9} steps {first} to {last}, {ending}")
    return run


def plot(unbroken: Run, killed: Run, resumed: Run, path: Path) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    for run, label, color, width in (
        (unbroken, "unbroken run", "0.8", 4),
        (killed, "first process", "tab:blue", 1),
        (resumed, "second process, resumed from the checkpoint", "tab:orange", 1),
    ):
        axes.plot(list(run.losses), list(run.losses.values()), color=color, lw=width, label=label)
    kill = max(killed.losses)
    axes.axvline(kill, color="tab:red", linestyle="--", label=f"SIGKILL after step {kill}")
    axes.set(xlabel="step", ylabel="loss of the batch", title="Training, killed and resumed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def demonstrate(folder: Path | None, plot_path: Path, work: Path) -> None:
    print(f"1. Preprocessing {folder or 'MNIST digits'} into a snapshot")
    snapshot = preprocess(folder, work / "snapshot")
    rows = len(snapshot)
    labels = {int(n) for batch in snapshot.dataset(4096, columns=["label"]) for n in batch["label"]}
    print(f"   {rows:,} images of {len(labels)} classes")
    if rows < MIN_IMAGES or len(labels) < 2:
        sys.exit(f"Training needs {MIN_IMAGES} or more images, of two or more classes.")

    batch_size = min(64, rows // MIN_IMAGES)
    print(f"2. Reading it in batches of {batch_size}")
    compare_read_speed(snapshot, work / "stock", batch_size)

    epoch_steps = math.ceil(rows / batch_size)
    epochs = 5 if epoch_steps < 200 else 2
    kill_at = epochs // 2 * epoch_steps + epoch_steps * 2 // 3
    print(f"3. Training for {epochs} epochs of {epoch_steps} steps, with dropout and augmentation")
    job = {
        "snapshot_path": snapshot.path,
        "classes": max(labels) + 1,
        "batch_size": batch_size,
        "epochs": epochs,
        "save_every": epoch_steps // 2,
    }
    steps = epochs * epoch_steps
    unbroken = run_training("unbroken", {**job, "checkpoint_dir": work / "unbroken"}, steps)
    job["checkpoint_dir"] = work / "interrupted"
    killed = run_training("killed", job, steps, kill_at)
    resumed = run_training("resumed", job, steps)
    plot(unbroken, killed, resumed, plot_path)

    print(f"4. Comparing; the loss curves are in {plot_path}")
    if min(resumed.losses) == 1:
        sys.exit("   The second process started over instead of resuming.")
    if [w.tobytes() for w in resumed.weights] != [w.tobytes() for w in unbroken.weights]:
        sys.exit("   The resumed run's weights DIFFER from the unbroken run's.")
    count = sum(weights.size for weights in resumed.weights)
    print(f"   All {count:,} weights equal the unbroken run's, bit for bit.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=Path, help="a folder with a subfolder for each class")
    parser.add_argument("--plot", type=Path, default=Path("build/demo.png"), help="the PNG to draw")
    options = parser.parse_args(arguments)
    folder = options.images and options.images.expanduser()
    with tempfile.TemporaryDirectory(prefix="tf_databuf-demo-") as work:
        demonstrate(folder, options.plot, Path(work))


if __name__ == "__main__":
    main()
