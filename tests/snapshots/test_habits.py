"""What users of tf.data's own snapshot are used to, under a global seed as in tf.test.TestCase."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import rows_of, runs, stored_rows, visible

Dataset = tf.data.Dataset
v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def global_seed():
    tf.random.set_seed(87654321)
    yield
    tf.random.set_seed(None)


def drain(iterator, initializer=()):
    rows, row = [], iterator.get_next()
    with v1.Session() as session, pytest.raises(tf.errors.OutOfRangeError):
        session.run(initializer)
        while True:
            rows.append(session.run(row))
    return rows


def test_v1_datasets_take_both_functions_through_both_kinds_of_iterator(tmp_path):
    def build():
        snapshot = tdb.snapshot(
            tmp_path,
            shard_func=lambda index, _: index % 3,
            reader_func=lambda shards: shards.interleave(lambda shard: shard, cycle_length=3),
        )
        numbers = v1.data.Dataset.range(10)
        return v1.data.Dataset.zip((numbers, numbers.shuffle(5, seed=1))).apply(snapshot)

    with tf.Graph().as_default():
        written = drain(build().make_one_shot_iterator())
    with tf.Graph().as_default():
        iterator = build().make_initializable_iterator()
        assert drain(iterator, iterator.initializer) == written
    assert sorted(value for _, value in written) == [*range(10)]
    (run,) = runs(tmp_path)
    assert len(visible(run)) == 3


def test_zip_finishes_a_snapshot_whose_end_it_never_asks_for(tmp_path):
    left = Dataset.range(5).apply(tdb.snapshot(tmp_path / "left"))
    right = Dataset.range(5, 10).apply(tdb.snapshot(tmp_path / "right"))
    assert sorted(rows_of(Dataset.zip(left, right).shuffle(3))) == [(i, i + 5) for i in range(5)]
    assert stored_rows(tmp_path / "right") == [*range(5, 10)]


def test_slices_of_ragged_tensors_come_back_and_batch_as_stocks(tmp_path):
    ids, words = [[1], [], [2, 3]], [[["a"]], [[], ["b"]], []]
    rows = Dataset.from_tensor_slices((tf.ragged.constant(ids), tf.ragged.constant(words)))
    stored = rows.apply(tdb.snapshot(tmp_path))
    assert rows_of(stored) == stored_rows(tmp_path) == rows_of(rows)
    assert rows_of(stored.batch(2)) == rows_of(rows.batch(2))


def test_keras_stores_every_row_though_it_drops_the_last_batch(tmp_path):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rows = Dataset.from_tensor_slices((np.ones([10, 2], "float32"), np.arange(10, dtype="float32")))
    batches = rows.apply(tdb.snapshot(tmp_path)).batch(4, drop_remainder=True)
    model.fit(batches, epochs=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 4
    assert stored_rows(tmp_path) == rows_of(rows)
    assert len(runs(tmp_path)) == 1


def test_autograph_converts_the_users_functions_and_not_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")  # A warning becomes an error.

    def parity(row):
        return int(row) % 2

    def evens_first(shards):
        return shards.flat_map(lambda shard: shard.filter(lambda row: row >= 0 and row < 4))

    def twice(_):
        snapshot = tdb.snapshot(tmp_path, shard_func=parity, reader_func=evens_first)
        return Dataset.range(4).apply(snapshot).repeat(2)

    assert rows_of(Dataset.range(1).flat_map(twice)) == [0, 1, 2, 3, 0, 2, 1, 3]
