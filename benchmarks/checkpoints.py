"""How long a save of 1 GB of weights and optimizer state stops the training.

The stall is the time between a step's end and the next one's beginning. A save may also slow the
next step, by a copy that it has put off or by its use of the cores, so that is shown beside it.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import in_new_process, median_seconds, print_table

LAYERS, WIDTH = 20, 2048  # With Adam's two moments, 1.007 GB.
SAVES = 5  # After a first one, which allocates memory and traces functions.
STEPS = 2 * (SAVES + 2)


class Timer(keras.callbacks.Callback):
    """For a run that saves after every second step. It has to be the first callback.

    After the step that follows a save, it lets the write end, off the clock.
    """

    def __init__(self, wait: Callable[[], object]) -> None:
        super().__init__()
        self.begins: list[float] = []
        self.ends: list[float] = []
        self._wait = wait

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch % 2:
            self._wait()
        self.begins.append(time.perf_counter())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.ends.append(time.perf_counter())

    def get_state(self) -> None:
        """Nothing."""

    def set_state(self, state: None) -> None:
        pass

    def figures(self) -> tuple[float, float, float]:
        """The median seconds of the stall, of the step after a save, and of an undisturbed one."""
        begins, ends = self.begins, self.ends
        laps = [
            (begins[i] - ends[i - 1], ends[i] - begins[i], ends[i + 1] - begins[i + 1])
            for i in range(4, STEPS, 2)
        ]
        stall, after, undisturbed = map(statistics.median, zip(*laps, strict=True))
        return stall, after, undisturbed


def measure(contender: str) -> tuple[float, float, float, float]:
    """The seconds of one copy in memory, and then the `Timer`'s figures."""
    layers = [keras.layers.Dense(WIDTH, "tanh") for _ in range(LAYERS)]
    model = keras.Sequential([keras.Input([WIDTH]), *layers])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    variables = [each.value for each in (*model.variables, *model.optimizer.variables)]
    rows = np.random.default_rng(0).normal(size=(8, WIDTH)).astype(np.float32)
    data = tf.data.Dataset.from_tensors((rows, rows)).repeat(STEPS)

    state = np.ones(sum(each.shape.num_elements() for each in variables), np.float32)
    copy = median_seconds({"copy": state.copy})["copy"]
    del state

    with tempfile.TemporaryDirectory() as folder:
        if contender == "tdb.fit":
            timer = Timer(tdb.Checkpointer(folder).wait)
            tdb.fit(model, data, folder, save_every=2, callbacks=[timer], verbose=0)
            return copy, *timer.figures()
        if contender == "BackupAndRestore":
            timer, saver = Timer(lambda: None), keras.callbacks.BackupAndRestore(f"{folder}/b", 2)
        else:
            checkpoint = tf.train.Checkpoint(variables=variables)
            options = tf.train.CheckpointOptions(enable_async=True)
            timer = Timer(checkpoint.sync)
            saver = keras.callbacks.LambdaCallback(
                on_train_batch_end=lambda batch, logs: (
                    batch % 2 and checkpoint.write(f"{folder}/c", options)
                )
            )
        model.fit(data, callbacks=[timer, saver], shuffle=False, verbose=0)
        timer.on_train_batch_begin(1)  # The last write has to end before its folder goes.
        return copy, *timer.figures()


def main() -> None:
    rows = []
    for contender in ("tdb.fit", "tf.train.Checkpoint, asynchronous", "BackupAndRestore"):
        copy, stall, after, undisturbed = in_new_process(measure, contender)
        times = [f"{seconds * 1e3:,.0f} ms" for seconds in (stall, copy, after, undisturbed)]
        goal = "1.5x or less" if contender == "tdb.fit" else ""
        rows.append([contender, *times[:2], f"{stall / copy:.2f}x", goal, *times[2:]])
    print_table(
        "A save of 1 GB of weights and optimizer state",
        ["saver", "stall", "one copy", "ratio", "goal", "the next step", "another step"],
        rows,
    )


if __name__ == "__main__":
    main()
