"""An error that a stage has read ahead to is not saved, and so does not outlive its fault."""

import threading
import time

import keras
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.pipelines.trials import Digester
from tests.processes import wait_until
from tf_databuf.pipelines.position import holds_error, state_of
from tf_databuf.snapshots.writing import materializing

Dataset, experimental = tf.data.Dataset, tf.data.experimental
ROWS = list(range(12))
BAD_ROW = 6

STAGES = {
    "prefetch": lambda f: Dataset.range(12).map(f).prefetch(4),
    "map": lambda f: Dataset.range(12).map(f, 4),
    "map and batch": lambda f: Dataset.range(12).apply(experimental.map_and_batch(f, 1, 4)),
    "batch": lambda f: Dataset.range(12).map(f).batch(1, num_parallel_calls=4),
    "interleave": lambda f: Dataset.range(1).interleave(
        lambda _: Dataset.range(12).map(f), 2, 2, 2
    ),
    "old interleave": lambda f: Dataset.range(1).apply(
        experimental.parallel_interleave(lambda _: Dataset.range(12).map(f), 1, 1, False, 4)
    ),
}


class Flaky:
    def __init__(self):
        self.fails, self.failed = True, threading.Event()

    def __call__(self, row):
        return tf.ensure_shape(tf.numpy_function(self._make, [row], tf.int64, stateful=False), [])

    def _make(self, row):
        if self.fails and row == BAD_ROW:
            self.failed.set()
            raise OSError("the mount is gone")
        return row


def before_the_error(rows):
    iterator = iter(rows)
    for _ in range(BAD_ROW - 1):
        next(iterator)
    return iterator


@pytest.mark.parametrize("stage", STAGES)
def test_it_is_seen_in_each_stage_that_reads_ahead(stage):
    flaky = Flaky()
    iterator = before_the_error(STAGES[stage](flaky))
    wait_until(lambda: holds_error(state_of(iterator)), "the error is in a buffer")
    flaky.fails = False
    assert not holds_error(state_of(before_the_error(STAGES[stage](flaky))))


def test_one_that_is_going_to_be_ignored_does_not_count():
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    iterator = before_the_error(STAGES["prefetch"](Flaky()).ignore_errors().with_options(options))
    wait_until(lambda: b"error_message" in b"".join(state_of(iterator)), "it is in a buffer")
    assert not holds_error(state_of(iterator))


def test_materialize_goes_on_once_the_fault_has_passed(tmp_path, monkeypatch):
    def slowly(row):
        time.sleep(0.02 * flaky.fails)
        return row

    monkeypatch.setattr(materializing, "SAVE_EVERY_SECONDS", 0)
    flaky, options = Flaky(), tf.data.Options()
    options.experimental_optimization.map_parallelization = False
    rows = STAGES["prefetch"](flaky).with_options(options)
    rows = rows.map(lambda row: tf.numpy_function(slowly, [row], tf.int64, stateful=False))
    with pytest.raises(tf.errors.OpError, match="mount is gone"):
        tdb.materialize(rows, tmp_path, key="k")
    flaky.fails = False
    assert [int(row) for row in tdb.materialize(rows, tmp_path, key="k")] == ROWS


def test_a_writing_pass_does(tmp_path):
    flaky = Flaky()
    rows = STAGES["prefetch"](flaky).apply(tdb.snapshot(tmp_path / "s", key="k"))
    iterator = before_the_error(rows)
    wait_until(flaky.failed.is_set, "it has read ahead")
    paths = [tf.train.Checkpoint(it=iterator).write(str(tmp_path / f"{i}")) for i in range(20)]
    flaky.fails, iterator = False, iter(rows)
    tf.train.Checkpoint(it=iterator).read(paths[-1])
    assert [int(row) for row in iterator] == ROWS[BAD_ROW - 1 :]
    assert [int(row) for row in tdb.Snapshot.open(tmp_path / "s/k")] == ROWS


@pytest.mark.filterwarnings("ignore:tdb.fit. LambdaCallback")
def test_fit_does(tmp_path):
    def fit(folder):
        def wait(batch, logs):
            if flaky.fails and batch == BAD_ROW - 2:
                wait_until(flaky.failed.is_set, "it has read ahead")

        model, callback = Digester(), keras.callbacks.LambdaCallback(on_train_batch_end=wait)
        tdb.fit(model, rows, tmp_path / folder, save_every=1, callbacks=[callback], verbose=0)
        return model.digests.numpy().tolist()

    flaky = Flaky()
    rows = STAGES["prefetch"](flaky).batch(1)
    with pytest.raises(tf.errors.OpError, match="mount is gone"):
        fit("broken")
    flaky.fails = False
    assert fit("broken") == fit("unbroken")
