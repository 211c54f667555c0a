"""Runs of `tdb.fit` over stock pipelines, each stopped within a pass and at the end of one.

Run in an empty folder under release 0.1, it wrote files/.
"""

import contextlib
import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb

Dataset = tf.data.Dataset
STOPS = (4, 6)


def numbers():
    return Dataset.from_tensor_slices(np.arange(12))


def reader():
    return tdb.materialize(Dataset.range(12), "snapshots", key="n").dataset(shuffle=True, seed=3)


def mixture():
    inputs = [Dataset.range(3).shuffle(3, 1), Dataset.range(10, 19).shuffle(4, 2)]
    return Dataset.sample_from_datasets(inputs, seed=5)


# Each takes the `num_parallel_calls` of its map.
PIPELINES = {
    "shuffle": lambda calls: numbers().shuffle(5, 1).map(lambda x: x + 1, calls).batch(4),
    "cache": lambda _: numbers().shuffle(12, 1).cache().shuffle(3, 2).batch(4).prefetch(2),
    "snapshot": lambda _: (
        numbers().shuffle(12, 1).apply(tdb.snapshot("snapshots", key="s")).shuffle(3, 2).batch(4)
    ),
    "reader": lambda calls: reader().map(lambda x: x + 1, calls).batch(4),
    "mixture": lambda _: mixture().batch(4),
}


class Digester(keras.Model):
    """Learns a digest of all that it is given, in order."""

    def __init__(self):
        super().__init__()
        self.digest = self.add_weight(shape=[], dtype="int64", initializer="zeros")
        self.compile("sgd")
        self.built = True

    def train_step(self, batch):
        added = tf.reduce_sum(batch * tf.constant([1, 20, 400, 8000], tf.int64))
        self.digest.assign((self.digest * 160_001 + added) % 1_000_003)
        return {"digest": tf.cast(self.digest, tf.float32)}

    test_step = train_step


class Interruption(Exception):
    pass


def fit(name, folder, stop=None, calls=None):
    """The digest after each step of this call."""
    model, digests = Digester(), []

    def note(batch, logs):
        if len(digests) == stop:
            raise Interruption
        digests.append(int(logs["digest"]))

    with contextlib.suppress(Interruption):
        tdb.fit(
            model,
            PIPELINES[name](calls),
            folder,
            epochs=4,
            save_every=1,
            validation_data=numbers().shuffle(12, 7).batch(4),
            callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note)],
            verbose=0,
        )
    return digests


if __name__ == "__main__":
    import tempfile

    unbroken = {name: fit(name, tempfile.mkdtemp()) for name in PIPELINES}
    Path("unbroken.json").write_text(json.dumps(unbroken))
    for name in PIPELINES:
        for stop in STOPS:
            fit(name, f"{name}-{stop}", stop)
            for older in [*tdb.Checkpointer(f"{name}-{stop}").checkpoints()][1:]:
                for file in Path(f"{name}-{stop}").glob(f"{Path(older.path).name}.*"):
                    file.unlink()
