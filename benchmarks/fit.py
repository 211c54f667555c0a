"""What a step of `tdb.fit` costs between saves against `model.fit`, and `random_map` against `map`.

The classifier and the snapshot's augmentation are the demo's; the pixels are random. The steps
on JAX and PyTorch are timed in a process each, where those are installed.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import median_seconds, print_table
from examples.classifier import augment, build_model

ROWS = 5_000
IMAGE_SHAPE = (28, 28, 1)
CLASSES = 10
FEATURES = 32
ROUNDS = 5
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


class StepTimer(keras.callbacks.Callback):
    """Times each epoch from its second execution on, without starting and saving."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self._execution = model.steps_per_execution
        self.seconds_per_step: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._end = time.perf_counter()
        if batch <= self._execution:
            self._start = self._end
        self._steps = batch - self._execution

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if keras.backend.backend() == "jax":  # Its steps are only sure to have run by now.
            self._steps, self._end = self.params["steps"] - self._execution, time.perf_counter()
        self.seconds_per_step.append((self._end - self._start) / self._steps)


def compare(
    build: Callable[[], keras.Model], data: Any, folder: str, **arguments: Any
) -> list[str]:
    """The median time of our step and of Keras's, and the ratio. They take turns, an epoch each."""
    our_model, stock_model = build(), build()
    our_timer, stock_timer = StepTimer(our_model), StepTimer(stock_model)
    arguments |= {"verbose": 0, "shuffle": not isinstance(data, tf.data.Dataset)}
    for epoch in range(1 + ROUNDS):
        tdb.fit(our_model, data, folder, epochs=epoch + 1, callbacks=[our_timer], **arguments)
        stock_model.fit(data, callbacks=[stock_timer], **arguments)
    ours, stock = (statistics.median(t.seconds_per_step[1:]) for t in (our_timer, stock_timer))
    return [f"{ours * 1e3:.3g} ms", f"{stock * 1e3:.3g} ms", f"{ours / stock:.2f}x"]


def classifier() -> keras.Model:
    return build_model(IMAGE_SHAPE, CLASSES)


def regressor(steps_per_execution: int = 1) -> keras.Model:
    """So small that a step is mostly the loop around it."""
    layers = [keras.Input([FEATURES]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("adam", "mse", steps_per_execution=steps_per_execution)
    return model


def steps(images: np.ndarray, labels: np.ndarray) -> None:
    table = np.random.default_rng(0).random((4 * ROWS, FEATURES), np.float32)
    rows, goal = [], "1.0x or less" if ON_TENSORFLOW else "1.05x or less"
    with tempfile.TemporaryDirectory() as folder:
        snapshot = tdb.materialize({"image": images, "label": labels}, f"{folder}/data")
        for size in (32, 64) if ON_TENSORFLOW else (32,):
            data = snapshot.dataset(size, shuffle=True, with_seeds=True).map(augment).prefetch(2)
            times = compare(classifier, data, f"{folder}/run-{size}")
            rows.append(["augmented snapshot", str(size), *times, "1.05x or less"])
        for name, build, x, y in [
            ("arrays of images", classifier, images.astype(np.float32), labels),
            ("arrays of 32 features", regressor, table, table.sum(1)),
            *[("the same, 25 steps an execution", partial(regressor, 25), table, table.sum(1))]
            * (keras.backend.backend() == "jax"),
        ]:
            times = compare(build, x, f"{folder}/{name}", y=y, batch_size=32)
            rows.append([name, "32", *times, goal])
    header = ["data", "batch size", "tdb.fit", "model.fit", "ratio", "goal"]
    print_table(f"A training step between saves, on {keras.backend.backend()}", header, rows)


def with_tf_image(image: tf.Tensor) -> tf.Tensor:
    image = tf.image.random_crop(tf.image.random_flip_left_right(image), [24, 24, 1])
    return tf.image.random_brightness(image, 0.2)


def random_maps(images: np.ndarray) -> None:
    single = tf.data.Dataset.from_tensor_slices(images.astype(np.float32))
    layers = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomRotation(0.1)])
    rows = []
    for name, data, function, threads in [
        ("tf.image, by the image", single, with_tf_image, None),
        ("the same, in parallel", single, with_tf_image, tf.data.AUTOTUNE),
        ("Keras's layers, by the batch of 32", single.batch(32), layers, None),
        ("one random number", single, lambda x: x + tf.random.normal([]), None),
    ]:
        data = data.cache().repeat(4)
        mapped = {
            "ours": data.apply(tdb.random_map(function, num_parallel_calls=threads)),
            "stock": data.map(function, threads),
        }
        # Python sees only the end, so nothing but the pipeline is timed.
        drains = {key: partial(list, each.skip(len(data) - 1)) for key, each in mapped.items()}
        times = median_seconds(drains, rounds=7)
        each = [f"{seconds / len(data) * 1e6:,.1f} µs" for seconds in times.values()]
        rows.append([name, *each, f"{times['ours'] / times['stock']:.2f}x", "1.1x or less"])
    print_table(
        "An element of random_map", ["function", "random_map", "map", "ratio", "goal"], rows
    )


def main() -> None:
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (ROWS, *IMAGE_SHAPE), np.uint8)
    steps(images, random.integers(0, CLASSES, ROWS))
    if ON_TENSORFLOW:
        for backend in filter(importlib.util.find_spec, ("jax", "torch")):
            environment = os.environ | {"KERAS_BACKEND": backend}
            subprocess.run([sys.executable, "-m", "benchmarks.fit"], env=environment, check=True)
        random_maps(images)


if __name__ == "__main__":
    main()
