"""`tdb.fit` on snapshots, also when the number of workers changes."""

import contextlib
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.cluster import results_of_job
from tests.training.runs import (
    Crash,
    CrashAfter,
    Listener,
    Range,
    assert_resumes_from_every_save,
    train,
)


def kind_of_checkpoint(folder):
    return next(tdb.Checkpointer(folder).checkpoints()).metadata["data"]["checkpoint_kind"]


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    return tdb.materialize(Range(5), tmp_path_factory.mktemp("five"))


@pytest.fixture(scope="module")
def twelve(tmp_path_factory):
    return tdb.materialize(Range(12), tmp_path_factory.mktemp("twelve"))


@pytest.mark.parametrize(
    ("kind", "stages", "steps_per_epoch"),
    [
        ("symbolic", lambda data: data, None),
        ("symbolic", lambda data: data.map(abs, num_parallel_calls=2).prefetch(9), None),
        ("symbolic", lambda data: data.map(abs).prefetch(9).repeat().prefetch(9), 3),
        ("ordinary", lambda data: data.unbatch().batch(2).prefetch(9), None),
        ("ordinary", lambda data: data.unbatch().batch(2).repeat().prefetch(2), 3),
    ],
)
def test_a_reader_goes_through_its_epochs_in_order(tmp_path, five, kind, stages, steps_per_epoch):
    model = Listener()
    assert_resumes_from_every_save(
        model,
        lambda: stages(five.dataset(2, shuffle=True)),
        tmp_path,
        steps_per_epoch=steps_per_epoch,
    )
    epochs = five.dataset(shuffle=True, epoch=0, num_epochs=3)
    assert model.numbers() == list(epochs.as_numpy_iterator())
    assert kind_of_checkpoint(tmp_path / "run") == kind


def test_an_ordinary_checkpoint_of_a_reader_replays_nothing(tmp_path, twelve):
    read = []

    def note(x):
        read.append(x)
        return x

    rows = twelve.dataset().map(lambda x: tf.numpy_function(note, [x], tf.int64, stateful=False))
    data = rows.map(lambda x: tf.ensure_shape(x, [])).batch(1).take(12)
    with pytest.raises(Crash):
        train(Listener(), data, tmp_path, [CrashAfter(2)], epochs=1)
    read.clear()
    assert train(Listener(), data, tmp_path, epochs=1)[1] == 10
    assert not {0, 1}.intersection(map(int, read))


def test_a_snapshot_may_move_but_not_change(tmp_path, five, twelve):
    train(Listener(), five.dataset(2), tmp_path / "run", epochs=1)
    with pytest.raises(ValueError, match=r"other data: .* DatabufReader have changed"):
        train(Listener(), twelve.dataset(2), tmp_path / "run")
    with pytest.raises(ValueError, match=r"other data: .* DatabufReader have changed"):
        train(Listener(), five.dataset(2, shuffle=True), tmp_path / "run")
    moved = tdb.Snapshot.open(shutil.copytree(five.path, tmp_path / "moved"))
    assert train(Listener(), moved.dataset(2), tmp_path / "run")[1] == 6


def test_a_run_that_writes_its_snapshot(tmp_path):
    def make(folder, batch_size=2):
        return Range(7).shuffle(7, seed=1).apply(tdb.snapshot(tmp_path / folder)).batch(batch_size)

    unbroken, _ = train(Listener(), make("first"), tmp_path / "unbroken", epochs=2)
    model = Listener()
    for _ in range(7):
        with pytest.raises(Crash):
            train(model, make("second"), tmp_path / "broken", [CrashAfter(1)], epochs=2)
    assert train(model, make("second"), tmp_path / "broken", epochs=2) == (unbroken, 1)
    assert model.numbers() == [int(row) for row in make("second").unbatch()] * 2
    with pytest.raises(ValueError, match="DatabufSnapshot have changed"):
        train(model, make("second", batch_size=3), tmp_path / "broken")


@pytest.mark.parametrize("change", [{"size": 3}, {"drop_remainder": True}, {"key": "corrected"}])
def test_another_batching_or_key_of_a_snapshot_is_refused(tmp_path, change):
    def make(size=2, drop_remainder=False, key="first"):
        unknown_length = Range(7).filter(lambda x: x < 5)
        rows = unknown_length.apply(tdb.snapshot(tmp_path / "data", key=key))
        return rows.batch(size, drop_remainder)

    train(Listener(), make(), tmp_path / "run", epochs=1)
    with pytest.raises(ValueError, match="DatabufSnapshot have changed"):
        train(Listener(), make(**change), tmp_path / "run")
    assert train(Listener(), make(), tmp_path / "run", epochs=2)[1] == 3


def test_python_before_a_snapshot_matters_only_until_that_is_written(tmp_path):
    rows = Range(5).map(lambda x: tf.ensure_shape(tf.py_function(lambda x: x, [x], tf.int64), []))
    data = rows.apply(tdb.snapshot(tmp_path / "data")).batch(2)
    with pytest.raises(ValueError, match=r"py_function.*write that first"):
        train(Listener(), data, tmp_path / "run")
    tdb.materialize(rows, tmp_path / "data")
    assert_resumes_from_every_save(Listener(), lambda: data, tmp_path, epochs=2)


def test_length_buckets(tmp_path):
    rows = Range(1, 7).map(lambda length: {"ids": tf.fill([length], length)})
    snapshot = tdb.materialize(rows, tmp_path / "data")
    model = Listener()
    assert_resumes_from_every_save(
        model, lambda: tdb.bucketed(snapshot, "ids", 10).prefetch(2), tmp_path, epochs=2
    )
    epochs = tdb.bucketed(snapshot, "ids", 10, epoch=0, num_epochs=2)
    assert model.numbers() == [n for batch in epochs for n in np.ravel(batch["ids"])]
    assert kind_of_checkpoint(tmp_path / "run") == "symbolic"
    with pytest.raises(ValueError, match=r"other data: .* DatabufBucketed have changed"):
        train(model, tdb.bucketed(snapshot, "ids", 12).prefetch(2), tmp_path / "run")


def test_the_batch_size_may_change_after_a_symbolic_checkpoint(tmp_path, twelve):
    def make(batch_size):
        return twelve.dataset(batch_size, shuffle=True).map(abs).prefetch(4)

    model = Listener()
    with pytest.raises(Crash):
        train(model, make(2), tmp_path, [CrashAfter(2)])
    train(model, make(5), tmp_path, epochs=2)
    epochs = twelve.dataset(shuffle=True, epoch=0, num_epochs=2)
    assert model.numbers() == list(epochs.as_numpy_iterator())


def without_symbolic_checkpoints(data):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = False
    return data.prefetch(2).with_options(options)


@pytest.mark.parametrize("stages", [lambda data: data.take(9), without_symbolic_checkpoints])
@pytest.mark.parametrize("change", [{"batch_size": 3}, {"batch_size": 2, "num_shards": 2}])
def test_an_ordinary_checkpoint_is_refused_on_another_layout(tmp_path, twelve, stages, change):
    with pytest.raises(Crash):
        train(Listener(), stages(twelve.dataset(2)), tmp_path, [CrashAfter(1)])
    with pytest.raises(ValueError, match="only after a symbolic checkpoint"):
        train(Listener(), stages(twelve.dataset(**change)), tmp_path)


def test_from_two_workers_to_three_to_one(tmp_path, twelve):
    path = twelve.path

    class Counting(Listener):
        def __init__(self):
            super().__init__()
            self.rows = keras.metrics.Sum(name="rows")

        def train_step(self, data):
            super().train_step(data)
            self.rows.update_state(tf.ones_like(data))
            return self.get_metrics_result()

    def work(count, steps):
        def run(strategy, index):
            data = tdb.Snapshot.open(path).dataset(
                6 // count,
                shuffle=True,
                epoch=0,
                num_epochs=None,
                shard_index=index,
                num_shards=count,
            )
            with strategy.scope():
                model = Counting()
            with contextlib.suppress(Crash):
                callbacks = [CrashAfter(steps)]
                train(model, data.prefetch(2), tmp_path, callbacks, steps_per_epoch=4, epochs=1)
            heard = np.reshape(model.numbers()[-12 // count :], (2, -1))
            return heard[:steps].tolist(), model.history.history

        return run

    batches = []
    for count in (2, 3):
        results = results_of_job(count, work(count, steps=1))
        batches.append(sorted(row for heard, _ in results for row in heard[0]))
    heard, history = work(1, steps=2)(tf.distribute.get_strategy(), 0)
    batches += map(sorted, heard)

    expected = twelve.dataset(6, shuffle=True, epoch=0, num_epochs=2)
    assert batches == [sorted(batch) for batch in expected.as_numpy_iterator()]
    assert history["rows"] == [24]


def test_workers_whose_shards_do_not_add_up_are_refused(tmp_path, twelve):
    path = twelve.path

    def run(strategy, index):
        with strategy.scope():
            model = Listener()
        data = tdb.Snapshot.open(path).dataset(2, shard_index=index, num_shards=3)
        with pytest.raises(ValueError, match="lose or repeat rows"):
            train(model, data, tmp_path)

    results_of_job(2, run)
