"""A program written against release 0.1. Run as a script, it wrote `files/`.

Neither is ever changed: later releases must run the one and open the other. Paths are relative to
the working directory.
"""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb

v1 = tf.compat.v1

COMPRESSIONS = ("AUTO", "SNAPPY", "GZIP", None)
STEPS_BEFORE_SAVING = 3
STEPS_AFTER_SAVING = 9
SPEC = {"n": tf.TensorSpec([], tf.int64), "word": tf.TensorSpec([], tf.string)}
BUCKETS = [(3, 3), (6, 6)]
SOURCE = ["a b", "b", "c a b d", "d d a c b", "a", "b c d", "c c"]
TARGET = [line.upper()[::-1] for line in SOURCE]


def lists(value):
    """A nest of tensors as JSON gives it back."""
    if isinstance(value, dict):
        return {name: lists(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [lists(item) for item in value]
    if isinstance(value, tf.SparseTensor):
        return lists(tf.sparse.to_dense(value))
    if isinstance(value, tf.RaggedTensor):
        return lists(value.to_list())
    if isinstance(value, np.ndarray | np.generic) or tf.is_tensor(value):
        return lists(np.asarray(value).tolist())
    return value.decode() if isinstance(value, bytes) else value


# Snapshots


def row(i):
    """Its columns take every kind of chunk and, between the compressions, every codec."""
    return {
        "n": np.int64(10**12 + i),
        "pair": (np.float32([i / 4, -i]), np.bool_(i % 3)),
        "ids": np.arange(i % 5, dtype=np.int32) * 300,
        "text": f"{i}ß" * 300,
        "ragged": tf.ragged.constant([[i] * (i % 3), [7]], tf.int32),
        "sparse": tf.SparseTensor([[i % 4]], [i], [4]),
    }


def rows():
    spec = tf.nest.map_structure(tf.type_spec_from_value, row(1))
    spec["ids"] = tf.TensorSpec([None], tf.int32)
    return tf.data.Dataset.from_generator(lambda: map(row, range(10)), output_signature=spec)


def write_snapshots():
    for compression in COMPRESSIONS:
        tdb.materialize(rows(), "snapshots", compression, key=str(compression))
    for part in range(2):
        some = rows().skip(5 * part).take(5)
        tdb.materialize(some, "snapshots", key="parts", part=part, num_parts=2)
    list(rows().apply(tdb.snapshot("snapshots", shard_func=lambda r: r["n"] % 3, key="shards")))
    list(rows().apply(tdb.legacy_snapshot("snapshots", "GZIP", snapshot_name="legacy")))
    tdb.materialize(numbers(), "keyed")
    tdb.materialize(sequences(), "snapshots", key="sequences")


def numbers():
    return tf.data.Dataset.range(100, 130)


def sequence(i):
    return list(range(10 * i, 10 * i + 1 + i * 3 % 7))


def sequences():
    values = tf.ragged.constant([sequence(i) for i in range(12)], tf.int32)
    return tf.data.Dataset.from_tensor_slices(values).map(lambda each: each)


# Buckets


def pairs(first):
    """A pair's ids are all its number, and its target's are that plus 100."""
    source = [
        np.repeat(np.arange(first, first + 5, dtype=np.int32)[:, None], 3, axis=1),
        np.repeat(np.arange(first + 5, first + 8, dtype=np.int32)[:, None], 6, axis=1),
    ]
    return tdb.buckets.ParallelDataSet(source, [ids + 100 for ids in source])


def write_buckets():
    pairs(10).save("shard-10")
    pairs(20).save("shard-20")
    for name, lines in (("source.txt", SOURCE), ("target.txt", TARGET)):
        Path(name).write_text("\n".join(lines) + "\n")
    tdb.buckets.prepare(
        "source.txt",
        "target.txt",
        "prepared",
        max_seq_len_source=6,
        max_seq_len_target=6,
        bucket_width=3,
        pairs_per_shard=4,
    )
    for make in (pairs_in_memory, pairs_in_shards):
        batches, outputs = make()
        take(outputs, STEPS_BEFORE_SAVING)
        batches.save_state(f"{make.__name__}.json")


def batching():
    return BUCKETS, 2, tdb.buckets.define_bucket_batch_sizes(BUCKETS, 2, False, 1, [None, None])


# Each of these gives a new trackable object, and an iterator that goes on from its state.


def iterating(dataset):
    iterator = iter(dataset)
    return iterator, iterator


def snapshot_writing():
    return iterating(numbers().apply(tdb.snapshot("snapshot_writing", key="numbers")).batch(4))


def snapshot_reading():
    return iterating(numbers().apply(tdb.snapshot("keyed")).batch(4))


def legacy_writing():
    return iterating(numbers().apply(tdb.legacy_snapshot("legacy_writing", snapshot_name="x")))


def shuffled(**options):
    snap = tdb.materialize(numbers(), "keyed")
    return iterating(snap.dataset(5, shuffle=True, seed=1, num_epochs=2, **options))


def shuffled_in_windows():
    return shuffled(shuffle_window=1 << 20, with_seeds=True)


def bucketed():
    snap = tdb.Snapshot.open("snapshots/sequences")
    return iterating(tdb.bucketed(snap, None, batch_tokens=12, seed=1, num_epochs=2))


def records(*numbers):
    return {"n": list(numbers), "word": [f"w{n}" for n in numbers]}


def uniform_buffer():
    buffer = tdb.DataBuffer(SPEC, capacity=5, seed=1)

    def step():
        newest = int(buffer.get_all()["n"][-1]) if buffer.current_size else -1
        buffer.add_batch(records(newest + 1, newest + 2))
        return {"held": buffer.get_all(), "sample": buffer.get_batch(3)}

    return buffer, repeating(step)


def prioritized_buffer():
    buffer = tdb.PrioritizedBuffer(SPEC, capacity=5, alpha=0.5, seed=1)

    def step():
        newest = int(buffer.get_all()["n"][-1]) if buffer.current_size else -1
        buffer.add_batch(
            records(newest + 1, newest + 2), [(newest + 2.0) ** 2, (newest + 3.0) ** 2]
        )
        sample, ids, weights = buffer.sample(3, beta=1.0)
        return {"held": buffer.get_all(), "sample": sample, "ids": ids, "weights": weights}

    return buffer, repeating(step)


def trajectory_buffer():
    buffer = tdb.TrajectoryBuffer(SPEC, num_envs=2, max_length=4, seed=1)

    def step():
        newest = int(buffer.get_all()["n"][-1]) if buffer.current_size else -1
        buffer.add_step(records(newest + 1, newest + 2), is_last=[(newest + 1) % 6 == 2, False])
        windows = buffer.count_windows(2)
        sample = buffer.get_windows(3, 2 if windows else 1)
        return {"held": buffer.get_all(), "sample": sample, "windows": windows}

    return buffer, repeating(step)


def barrier():
    """It holds a complete tuple and an incomplete one between steps."""
    tuples = tdb.Barrier([tf.int64, tf.string], shapes=[(), ()])

    def step():
        if not tuples.incomplete_size():
            tuples.insert_many(0, ["0", "1"], [0, 1])
            tuples.insert_many(1, ["0"], ["w0"])
        index, key, (n, word) = tuples.take_many(1, timeout=0)
        tuples.insert_many(1, [str(int(n[0]) + 1)], [f"w{int(n[0]) + 1}"])
        tuples.insert_many(0, [str(int(n[0]) + 2)], n + 2)
        return index[0], key[0], n[0], word[0]

    return tuples, repeating(step)


def batches_with_states():
    batches = tdb.batch_sequences_with_states(sequences(), {"sum": 0}, num_unroll=2, batch_size=2)

    def step():
        batch = next(batches)
        total = batch.state("sum") + tf.reduce_sum(batch.sequences[0], axis=1)
        batch.save_state("sum", total)
        return batch.insertion_index, batch.sequence, total

    return batches, repeating(step)


def segments():
    return iterating(sequences().apply(tdb.segment(num_unroll=2, batch_size=2)))


def carry_state():
    """Each step adds the row's input to twice its state."""
    constant = keras.initializers.Constant
    cell = {"kernel_initializer": constant(1), "recurrent_initializer": constant(2)}
    layer = tdb.CarryState(keras.layers.SimpleRNN(1, None, **cell), max_batch_size=2)
    layer.build((2, 1, 1))
    x, start = tf.constant([[[1.0]], [[3.0]]]), tf.constant([False, False])
    return layer, repeating(lambda: [layer(x, start, training=t)[:, 0] for t in (True, False)])


def epochs_of(batches):
    while True:
        yield from ((batch.source[:, 0], batch.target[:, 0], batch.weights) for batch in batches)
        batches.reset()


def pairs_in_memory():
    batches = tdb.buckets.ParallelSampleIter(pairs(10), *batching(), seed=1)
    return batches, epochs_of(batches)


def pairs_in_shards():
    batches = tdb.buckets.ShardedParallelSampleIter(["shard-10", "shard-20"], *batching(), seed=1)
    return batches, epochs_of(batches)


class Noisy:
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return index, np.random.randint(1000)


def loader():
    batches = tdb.DataLoader(Noisy(), batch_size=2, shuffle=True, seed=1)
    return batches, itertools.chain.from_iterable(itertools.repeat(batches))


def generator_loader():
    batches = tdb.DataLoader.from_generator(capacity=2, use_multiprocess=False)
    batches.set_sample_generator(lambda: range(10), batch_size=2)
    return batches, itertools.chain.from_iterable(itertools.repeat(batches))


RESUMABLE = {
    make.__name__: make
    for make in (
        *(snapshot_writing, snapshot_reading, legacy_writing, shuffled, shuffled_in_windows),
        *(bucketed, uniform_buffer, prioritized_buffer, trajectory_buffer),
        *(barrier, batches_with_states, segments, carry_state),
        *(pairs_in_memory, pairs_in_shards, loader, generator_loader),
    )
}


def repeating(step):
    while True:
        yield step()


def take(outputs, count):
    return [lists(output) for output in itertools.islice(outputs, count)]


# These save in ways of their own.


@contextlib.contextmanager
def state_saver():
    """Gives a session, a `Saver`, an op that inserts 1 to 8, and a step that sums two more."""
    with tf.Graph().as_default(), v1.Session() as session:
        steps = {"x": tf.range(1, 9)}
        queue = tdb.SequenceQueueingStateSaver(1, 2, 8, "key", steps, {"label": 5}, {"sum": 0})
        batch = queue.next_batch
        total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
        step = [batch.key, batch.context["label"], total], batch.save_state("sum", total)
        yield session, v1.train.Saver({"barrier": queue.barrier}), queue.prefetch_op, step


class Interruption(Exception):
    pass


def fit(stop_after=None):
    """Fits w * n to n / 2, for n from 100 to 129. Gives w, the history and the steps taken."""
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(1e-5, momentum=0.5), "mse")
    x = np.arange(100, 130, dtype=np.float32)[:, None]
    snap = tdb.materialize(tf.data.Dataset.from_tensor_slices((x, x / 2)), "snapshots", key="fit")
    steps = []

    def count(batch, logs):
        if len(steps) == stop_after:
            raise Interruption
        steps.append(batch)

    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_begin=count),
        keras.callbacks.EarlyStopping("loss", patience=5),
    ]
    data = snap.dataset(10, shuffle=True, seed=1)
    history = tdb.fit(model, data, "fit", epochs=3, save_every=4, callbacks=callbacks, verbose=0)
    return model.get_weights()[0].item(), history.history, steps


def write_others():
    with state_saver() as (session, saver, insert, step):
        session.run(insert)
        session.run(step)
        saver.save(session, "checkpoints/state_saver", write_meta_graph=False, write_state=False)

    counter = tf.Variable(0)
    checkpointer = tdb.Checkpointer("checkpointer", counter=counter)
    for step in (10, 20):
        counter.assign(step * 7)
        checkpointer.save(step, metadata={"note": f"after {step}"})

    with contextlib.suppress(Interruption):
        fit(stop_after=4)

    module = tf.Module()
    module.buffer, outputs = uniform_buffer()
    take(outputs, STEPS_BEFORE_SAVING)
    module.held = tf.function(lambda: module.buffer.get_all(), input_signature=[])
    tf.saved_model.save(module, "saved_model")


def write_checkpoints():
    """unbroken.json gets the outputs of runs that were never saved."""
    unbroken = {}
    for name, make in RESUMABLE.items():
        unbroken[name] = take(make()[1], STEPS_BEFORE_SAVING + STEPS_AFTER_SAVING)
        shutil.rmtree(name, ignore_errors=True)  # So that a writing pass has to write again.
        trackable, outputs = make()
        take(outputs, STEPS_BEFORE_SAVING)
        tf.train.Checkpoint(state=trackable).write(f"checkpoints/{name}")
    lines = (f"{json.dumps(name)}: {json.dumps(outputs)}" for name, outputs in unbroken.items())
    Path("unbroken.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name("files")
    folder.mkdir()
    os.chdir(folder)
    write_snapshots()
    write_buckets()
    write_checkpoints()
    write_others()
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file():
            assert bytes(folder.parents[3]) not in path.read_bytes(), f"{path} names this checkout"
        elif not any(path.iterdir()):
            path.rmdir()  # As git would.
