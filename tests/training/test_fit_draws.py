"""Stateful random ops in a model draw anew in each step, and resume exactly."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.processes import in_new_process
from tests.training.cluster import results_of_job
from tests.training.runs import Listener, Range, assert_resumes_from_every_save, train

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")


def draw(seed=None):
    return tf.random.uniform([1], 0, 2**40, tf.int64, seed)


class Drawing(Listener):
    def train_step(self, data):
        later = tf.cond(data[0] >= 0, draw, draw)
        return super().train_step(tf.concat([draw(), draw(seed=9), later], 0))

    test_step = train_step


@pytest.mark.parametrize(
    ("options", "global_seed"),
    [({}, 1), ({"steps_per_execution": 2, "jit_compile": True}, None), ({"run_eagerly": True}, 1)],
)
def test_no_draw_of_training_or_validation_comes_twice(tmp_path, options, global_seed):
    tf.random.set_seed(global_seed)
    model, validation = Drawing(**options), Range(4).batch(2)
    assert_resumes_from_every_save(
        model, lambda: Range(5).batch(2), tmp_path, epochs=2, validation_data=validation
    )
    assert len(set(model.numbers())) == len(model.numbers()) == 3 * 2 * (3 + 2)


def test_a_cached_shuffle_outlives_the_kernels_that_a_new_seed_drops(tmp_path):
    def run():
        reseed = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: tf.random.set_seed(1))
        data = Range(4).shuffle(4, seed=1).map(lambda x: x + 1).cache().batch(2)
        steps = train(Listener(), data, tmp_path, [reseed])[1]
        gc.collect()
        return steps

    assert in_new_process(run) == 6


def test_gradients_see_the_draws_of_their_forward_pass(tmp_path):
    @tf.function
    def scaled(weight):
        return tf.map_fn(lambda _: weight * tf.random.normal([]), tf.zeros(3))

    class Checking(keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                tape.watch(weight := tf.constant(1.0))
                total = tf.reduce_sum(scaled(weight))
            return {"total": total, "slope": tape.gradient(total, weight)}

    model = Checking()
    model.compile("sgd")
    steps = [logs for _, logs in train(model, Range(3).batch(1), tmp_path, epochs=1)[0]["steps"]]
    assert len({logs["total"] for logs in steps}) == 3
    assert all(logs["slope"] == pytest.approx(logs["total"], abs=1e-5) for logs in steps)


class Noisy(keras.Model):
    """Each replica's last draw stays in a variable of its own."""

    def __init__(self):
        super().__init__()
        self.last = tf.Variable([0.0], False, synchronization=tf.VariableSynchronization.ON_READ)
        self.compile("sgd")
        self.built = True

    def train_step(self, data):
        return {"noise": self.last.assign(tf.random.normal([1]))[0]}

    def test_step(self, data):
        return {"noise": tf.random.normal([])}

    def draws(self):
        return [float(v[0]) for v in self.distribute_strategy.experimental_local_results(self.last)]


def test_replicas_draw_apart_and_resume(tmp_path):
    def check():
        (cpu,) = tf.config.list_physical_devices("CPU")
        devices = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, devices)
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = Noisy()
        rows = np.ones(4)
        assert_resumes_from_every_save(
            model, rows.copy, tmp_path, epochs=2, batch_size=2, validation_data=(rows,)
        )
        return model.draws()

    assert len(set(in_new_process(check))) == 2


def test_workers_share_out_arrays_and_draw_apart(tmp_path):
    def work(strategy, index):
        with strategy.scope():
            listener, noisy = Listener(), Noisy()
        with pytest.warns(UserWarning, match="each reads every row"):
            train(listener, np.arange(8), tmp_path / "rows", epochs=1, batch_size=4)
            train(noisy, np.arange(8), tmp_path / "noise", epochs=1, batch_size=4)
        return listener.numbers(), noisy.draws()

    (rows, draws), (other_rows, other_draws) = results_of_job(2, work)
    assert sorted(rows + other_rows) == list(range(8))
    assert draws != other_draws
