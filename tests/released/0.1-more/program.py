"""A Keras file, a run on two workers, pickles, and keys that hold the package's own names.

Run in an empty folder under release 0.1, it wrote files/. It had Keras 3.8, the oldest that is
tested, since no Keras opens the files of a later one.
"""

import contextlib
import dataclasses
import inspect
import json
import pickle
import platform
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb

Dataset = tf.data.Dataset
# The working directory, for what stores an absolute path.
HERE = "/proc/self/cwd"
STOP = 4
BUCKETS = [(3, 3)]


def versions():
    """What the key of a generator depends on."""
    python, tensorflow = platform.python_version(), tf.__version__
    return {"python": python.rpartition(".")[0], "tensorflow": tensorflow.rpartition(".")[0]}


def doubler():
    """Each step adds the row's input to twice its state."""
    constant = keras.initializers.Constant
    cell = {"kernel_initializer": constant(1), "recurrent_initializer": constant(2)}
    layer = tdb.CarryState(keras.layers.SimpleRNN(1, None, **cell), max_batch_size=2)
    x, start = keras.Input([None, 1]), keras.Input([], dtype="bool")
    return keras.Model([x, start], layer(x, start))


def step(model, training):
    inputs = [tf.constant([[[1.0]], [[3.0]]]), tf.constant([False, False])]
    return model(inputs, training=training)[:, 0].numpy().tolist()


def stepped():
    model = doubler()
    for training in (True, True, False):
        step(model, training)
    return model


class Interruption(Exception):
    pass


def line():
    x = np.arange(12, dtype=np.float32)[:, None]
    return tdb.materialize(Dataset.from_tensor_slices((x, x / 2)), "snapshots", key="line")


def fit(strategy, index, folder, stop=None):
    """Fits w * n to n / 2, for n below 12, four a step. Gives w and this call's number of steps."""
    count, steps = strategy.num_replicas_in_sync, []
    with strategy.scope():
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, None, False, "zeros")])
        model.compile(keras.optimizers.SGD(1e-3, momentum=0.5), "mse")

    def note(batch, logs):
        if len(steps) == stop:
            raise Interruption
        steps.append(batch)

    shard = {"shard_index": index, "num_shards": count}
    data = line().dataset(4 // count, shuffle=True, seed=1, epoch=0, num_epochs=None, **shard)
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=note)]
    with contextlib.suppress(Interruption):
        tdb.fit(model, data, folder, 3, 1, steps_per_epoch=3, callbacks=callbacks, verbose=0)
    return model.get_weights()[0].item(), len(steps)


def pairs():
    source = np.repeat(np.arange(10, 16, dtype=np.int32)[:, None], 3, axis=1)
    return tdb.buckets.ParallelDataSet([source], [source + 100])


def batch_sizes():
    return tdb.buckets.define_bucket_batch_sizes(BUCKETS, 2, False, 1, [None])


def pair_iterator():
    batches = tdb.buckets.ParallelSampleIter(pairs(), BUCKETS, 2, batch_sizes(), seed=1)
    next(batches)
    return batches


def checkpoint():
    newest = next(tdb.Checkpointer("run/worker-0-of-2").checkpoints())
    return dataclasses.replace(newest, path=Path(newest.path).name)


OBJECTS = {
    "snapshot": lambda: tdb.Snapshot.open(f"{HERE}/snapshots/line"),
    "vocabulary": lambda: tdb.buckets.Vocabulary(["the", "cat"]),
    "pairs": pairs,
    "batch_sizes": batch_sizes,
    "pair_iterator": pair_iterator,
    "batch": lambda: next(pair_iterator()),
    "prepared": lambda: tdb.buckets.PreparedData.open(f"{HERE}/prepared"),
    "checkpoint": checkpoint,
    "model": stepped,
}


def public(label="tdb", value=tdb):
    """By name, the package's functions and classes, and the methods that it gives those."""
    if inspect.ismodule(value):
        for name in value.__all__:
            yield from public(f"{label}.{name}", getattr(value, name))
    elif callable(value) and value.__module__.startswith("tf_databuf"):
        yield label, value
        for name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            if is_method and not name.startswith("_"):
                yield from public(f"{label}.{name}", member)


def named(label):
    value = tdb
    for name in label.split(".")[1:]:
        value = getattr(value, name)
    return value


def referring_to(value, path):
    """Stores the length of the name of `value`'s type, by a generator that holds `value`."""

    def generate():
        yield len(type(value).__name__)

    data = Dataset.from_generator(generate, output_signature=tf.TensorSpec([], tf.int32))
    return tdb.materialize(data, path)


REFERRED_TO = [
    *("snapshot", "materialize", "legacy_snapshot", "import_snapshot", "Snapshot", "DataLoader"),
    *("fit", "batch_sequences_with_states", "bucketed", "segment", "buckets", "Snapshot.open"),
]

if __name__ == "__main__":
    from tf_databuf.snapshots.code_digest.ownership import library_name
    from tf_databuf.snapshots.code_digest.values import digest_function

    from tests.training.cluster import results_of_job

    stepped().save("doubler.keras")
    line()
    results_of_job(2, lambda strategy, index: fit(strategy, index, "run", STOP))
    Path("text.txt").write_text("a b\nb\nc a\n")
    tdb.buckets.prepare("text.txt", "text.txt", "prepared", max_seq_len_source=3)
    Path("pickles").mkdir()
    for name, make in OBJECTS.items():
        Path("pickles", name).write_bytes(pickle.dumps(make(), protocol=4))
    for name in REFERRED_TO:
        referring_to(named(f"tdb.{name}"), f"keys/{name}")
    record = {
        "versions": versions(),
        "names": {label: library_name(value) for label, value in public()},
        "digests": {label: digest_function(value)[0] for label, value in public()},
    }
    Path("record.json").write_text(json.dumps(record, indent=0) + "\n")
