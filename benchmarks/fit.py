"""What a step of `tdb.fit` costs between saves, against plain `model.fit`.

The model and the augmentation are the demo's; the pixels are random.
"""

import statistics
import tempfile
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import print_table
from examples.classifier import augment, build_model

ROWS = 5_000
IMAGE_SHAPE = (28, 28, 1)
CLASSES = 10
ROUNDS = 5


class StepTimer(keras.callbacks.Callback):
    """Times each epoch from its second step to its last, without starting and saving."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds_per_step: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch <= 1:
            self._start = time.perf_counter()
        self._steps, self._end = batch - 1, time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds_per_step.append((self._end - self._start) / self._steps)


def compare(data: tf.data.Dataset, folder: str) -> tuple[float, float]:
    """The median seconds a step of ours and of Keras's. They take turns, an epoch each."""
    our_model, our_timer = build_model(IMAGE_SHAPE, CLASSES), StepTimer()
    stock_model, stock_timer = build_model(IMAGE_SHAPE, CLASSES), StepTimer()
    for epoch in range(1 + ROUNDS):
        tdb.fit(our_model, data, folder, epochs=epoch + 1, callbacks=[our_timer], verbose=0)
        stock_model.fit(data, callbacks=[stock_timer], shuffle=False, verbose=0)
    ours, stock = (statistics.median(t.seconds_per_step[1:]) for t in (our_timer, stock_timer))
    return ours, stock


def main() -> None:
    random = np.random.default_rng(0)
    digits = {
        "image": random.integers(0, 256, (ROWS, *IMAGE_SHAPE), np.uint8),
        "label": random.integers(0, CLASSES, ROWS),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        snapshot = tdb.materialize(tf.data.Dataset.from_tensor_slices(digits), f"{folder}/data")
        for batch_size in (32, 64):
            data = snapshot.dataset(batch_size, shuffle=True, with_seeds=True)
            ours, stock = compare(data.map(augment).prefetch(2), f"{folder}/run-{batch_size}")
            times = [f"{ours * 1e3:.2f} ms", f"{stock * 1e3:.2f} ms", f"{ours / stock:.2f}x"]
            rows.append([str(batch_size), *times, "1.05x or less"])
    print_table(
        "A training step between saves",
        ["batch size", "tdb.fit", "model.fit", "ratio", "goal"],
        rows,
    )


if __name__ == "__main__":
    main()
