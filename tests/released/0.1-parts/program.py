"""Checkpoints over a snapshot in parts, and writes that were left unfinished.

Run in an empty folder under release 0.1, it wrote files/.
"""

import contextlib
import itertools
import json
import os
import time
from pathlib import Path

import keras
import tensorflow as tf

import tf_databuf as tdb

Dataset = tf.data.Dataset
STEPS = 2


def rows(start, stop):
    return Dataset.range(start, stop).map(
        lambda i: {"ids": tf.range(i % 4 + 1) + i, "word": tf.strings.as_string(i % 2, width=20)}
    )


def part(number, path="snapshots"):
    data = rows(10 * number, 10 * number + 10)
    return tdb.materialize(data, path, key="parts", part=number, num_parts=3)


def in_parts():
    return [part(number) for number in range(3)][-1]


READERS = {
    "shuffled": lambda snap: snap.dataset(4, shuffle=True, seed=1),
    "bucketed": lambda snap: tdb.bucketed(snap, "ids", batch_tokens=12),
    "pass": lambda _: rows(0, 30).apply(tdb.snapshot("snapshots", key="parts")).padded_batch(4),
}


def ids_in(batches):
    return [batch["ids"].numpy().tolist() for batch in batches]


class Interruption(Exception):
    pass


class Summer(keras.Model):
    def train_step(self, batch):
        return {"sum": tf.cast(tf.reduce_sum(batch["ids"]), tf.float32)}


def fit(snap, folder, stop=None):
    """The sum of each batch of this call."""
    model, sums = Summer(), []
    model.compile("sgd")
    model.built = True

    def note(batch, logs):
        if len(sums) == stop:
            raise Interruption
        sums.append(int(logs["sum"]))

    with contextlib.suppress(Interruption):
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=note)]
        data = READERS["shuffled"](snap)
        tdb.fit(model, data, folder, epochs=2, save_every=1, callbacks=callbacks, verbose=0)
    return sums


def slowly(made, stop=None):
    """Writes 20 rows, and notes in `made` those that it computes."""

    def make(row):
        if row == stop:
            os._exit(0)
        time.sleep(0.6 * (stop is not None))
        made.append(int(row))
        return row

    numbers = Dataset.range(20).map(
        lambda i: tf.numpy_function(make, [i], tf.int64, stateful=False)
    )
    return tdb.materialize(numbers, "stopped", key="numbers")


def large():
    """24 MB of rows, in an order whose spans have their full size."""
    data = Dataset.range(6000).batch(1).map(lambda i: tf.repeat(i, 500))
    snap = tdb.materialize(data, "large", key="large")
    batches = snap.dataset(100, shuffle=True, shuffle_window=16 << 20)
    return snap.identity, [int(batch[0, 0]) for batch in batches]


if __name__ == "__main__":
    import shutil
    import tempfile

    snap = in_parts()
    unbroken = {name: ids_in(read(snap)) for name, read in READERS.items()}
    unbroken |= {"fit": fit(snap, tempfile.mkdtemp()), "large": large()}
    unbroken["whole"] = tdb.materialize(rows(0, 30), tempfile.mkdtemp()).identity
    shutil.rmtree("large")
    Path("unbroken.json").write_text(json.dumps(unbroken))
    for name, read in READERS.items():
        iterator = iter(read(snap))
        ids_in(itertools.islice(iterator, STEPS))
        tf.train.Checkpoint(iterator=iterator).write(f"checkpoints/{name}")
    fit(snap, "fit", STEPS)
    part(0, "begun")
    slowly([], stop=15)
