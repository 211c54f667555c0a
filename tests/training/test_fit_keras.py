"""A resumed run equals an unbroken one, whatever part of Keras it uses."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import (
    Listener,
    Range,
    Recorder,
    X,
    Y,
    assert_resumes_from_every_save,
    make_model,
    rows,
    shuffled,
    train,
    values_of,
)


def test_it_trains_as_model_fit_does(tmp_path):
    data = rows().batch(4)
    arguments = {"epochs": 2, "class_weight": {0: 1, 1: 3}, "validation_data": (X, Y), "verbose": 0}
    stock, ours, stock_steps, our_steps = make_model(), make_model(), Recorder(), Recorder()
    expected = stock.fit(data, callbacks=[stock_steps], shuffle=False, **arguments)
    history = tdb.fit(ours, data, tmp_path, callbacks=[our_steps], **arguments)
    assert history is ours.history
    assert (history.history, history.params) == (expected.history, expected.params)
    assert our_steps.steps == stock_steps.steps
    assert values_of(ours) == values_of(stock)

    for model in (stock, ours):
        model.fit(data, verbose=0, shuffle=False)
    assert values_of(ours) == values_of(stock)


def test_dropout_normalization_a_schedule_class_weights_and_validation(tmp_path):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, decay_steps=2, decay_rate=0.5)
    run = assert_resumes_from_every_save(
        make_model(keras.optimizers.Adam(schedule)),
        shuffled,
        tmp_path,
        more=lambda: {"validation_data": shuffled(), "validation_steps": 1},
        class_weight={0: 1, 1: 3},
    )
    assert run["epochs"] == [0, 1, 2]
    assert len(run["history"]["val_accuracy"]) == 3


@pytest.mark.parametrize(
    "options", [{"jit_compile": True}, {"steps_per_execution": 2}, {"run_eagerly": True}], ids=str
)
def test_ways_to_compile(tmp_path, options):
    assert_resumes_from_every_save(make_model("sgd", **options), shuffled, tmp_path, epochs=2)


def test_the_callbacks_of_keras(tmp_path):
    class Plateau(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["score"] = [5.0, 3.0, 4.0, 4.5, 3.5, 1.0][epoch]

    monitor = {"monitor": "score", "mode": "min"}
    best = tmp_path / "best"

    def more():
        callbacks = [
            Plateau(),
            keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True, **monitor),
            keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2, **monitor),
            keras.callbacks.ModelCheckpoint(
                best / "{epoch}.weights.h5", save_best_only=True, save_weights_only=True, **monitor
            ),
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.5),
            keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        ]
        return {"callbacks": callbacks}

    model = make_model(keras.optimizers.SGD(1.0))
    run = assert_resumes_from_every_save(
        model, lambda: shuffled().take(2), tmp_path, more, epochs=6
    )
    assert run["epochs"] == [0, 1, 2, 3, 4]
    assert float(model.optimizer.learning_rate.numpy()) == 0.5**6
    assert sorted(path.name for path in best.iterdir()) == ["1.weights.h5", "2.weights.h5"]
    log = (tmp_path / "log.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in log] == ["epoch", "0", "1", "2", "3", "4"]

    stopped, steps = train(model, shuffled().take(2), tmp_path / "run", epochs=60, **more())
    assert (stopped, steps) == (run, 0)
    final = model.get_weights()
    model.load_weights(best / "2.weights.h5")
    np.testing.assert_equal(final, model.get_weights())


def test_a_finished_run_goes_on_as_if_it_had_been_longer(tmp_path):
    def make():
        return make_model(keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5))

    unbroken, _ = train(make(), shuffled(), tmp_path / "long")
    model = make()
    finished, _ = train(model, shuffled(), tmp_path / "short", epochs=1)
    assert train(model, shuffled(), tmp_path / "short", epochs=1) == (finished, 0)
    assert train(model, shuffled(), tmp_path / "short") == (unbroken, 6)


def test_a_second_call_traces_nothing_again(tmp_path):
    traces = []

    class Noting(Listener):
        def train_step(self, data):
            traces.append("train")
            return super().train_step(data)

        def test_step(self, data):
            traces.append("test")
            return {"sum": tf.reduce_sum(data)}

    model, data = Noting(), Range(4).batch(2)
    train(model, data, tmp_path, epochs=1, validation_data=data)
    assert set(traces) == {"train", "test"}
    traces.clear()
    train(model, data, tmp_path, epochs=2, validation_data=data)
    assert not traces


def test_it_says_when_it_resumes_or_has_nothing_to_do(tmp_path, capsys):
    def said(**arguments):
        tdb.fit(Listener(), Range(4).batch(2), tmp_path, **arguments)
        return [line for line in capsys.readouterr().out.splitlines() if "tdb.fit" in line]

    assert said(epochs=1) == said(epochs=1, verbose=0) == []
    assert "is finished. Raise epochs" in said(epochs=1)[0]
    assert "after 2 steps" in said(epochs=2)[0]


def test_a_model_that_is_not_built_yet_and_uses_outside_variables(tmp_path):
    def make():
        generator = tf.random.Generator.from_seed(1)

        class Noisy(keras.Model):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(1)

            def call(self, x):
                return self.dense(x + generator.normal([3]))

        keras.utils.set_random_seed(0)
        model = Noisy()
        model.compile("adam", "mse")
        return model

    unbroken, _ = train(make(), rows().batch(5), tmp_path / "long", epochs=2)
    train(make(), rows().batch(5), tmp_path / "short", epochs=1)
    assert train(make(), rows().batch(5), tmp_path / "short", epochs=2) == (unbroken, 2)


def test_tracked_objects_are_saved_and_hooks_count_once(tmp_path):
    counters = []

    def more():
        counts = tf.Variable([0, 0, 0])
        counters.append(counts)
        callback = keras.callbacks.LambdaCallback(
            on_train_begin=lambda logs: counts.assign_add([1, 0, 0]),
            on_epoch_begin=lambda epoch, logs: counts.assign_add([0, 1, 0]),
            on_train_batch_begin=lambda batch, logs: counts.assign_add([0, 0, 1]),
        )
        return {"track": {"counts": counts}, "callbacks": [callback]}

    assert_resumes_from_every_save(make_model("sgd"), shuffled, tmp_path, more, epochs=2)
    assert {tuple(counts.numpy()) for counts in counters} == {(1, 2, 6)}
