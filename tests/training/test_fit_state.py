"""What a model uses, and what a user changes between two runs, is never dropped in silence."""

import contextlib
import dataclasses
import resource

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.training.runs import (
    Crash,
    CrashAfter,
    Listener,
    Range,
    X,
    Y,
    rows,
    saved_steps,
    train,
    values_of,
)
from tf_databuf.training import manifest

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")
layers, Callback, SGD = keras.layers, keras.callbacks.Callback, keras.optimizers.SGD


def small(*more, optimizer=None, loss="mse", kind=keras.Sequential, **options):
    """As a new process would build it."""
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    model = kind([keras.Input([3]), layers.Dense(3), *(make() for make in more), layers.Dense(1)])
    model.compile(optimizer or SGD(0.1), loss, **options)
    return model


def assert_resumes(make, folder, steps=4, batch_size=4, epochs=3, callbacks=list, **arguments):
    """Breaks a run after `steps`, and goes on with a new model. Gives the unbroken outcome."""

    def run(name, *more):
        data = rows().batch(batch_size)
        return train(make(), data, folder / name, [*callbacks(), *more], epochs=epochs, **arguments)

    unbroken, all_steps = run("unbroken")
    with pytest.raises(Crash):
        run("broken", CrashAfter(steps))
    assert run("broken") == (unbroken, all_steps - steps)
    return unbroken


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_all_that_either_step_uses_is_saved(tmp_path, run_eagerly):
    def make():
        outside, only_in_tests = tf.random.Generator.from_seed(1), tf.Variable(0.0, trainable=False)
        noise = tf.function(lambda: outside.normal([3]))

        class Noise(layers.Layer):
            def call(self, x):
                return x + keras.random.normal([3]) + noise()

            def compute_output_shape(self, shape):
                return shape

        class Model(keras.Sequential):
            def test_step(self, data):
                return {**super().test_step(data), "tests": only_in_tests.assign_add(1.0) + 0}

        return small(Noise, kind=Model, run_eagerly=run_eagerly)

    outcome = assert_resumes(make, tmp_path, validation_data=rows().batch(5))
    assert outcome["history"]["val_tests"] == [2, 4, 6]


def test_an_eager_model_keeps_an_rnns_state_and_its_own_counts(tmp_path):
    class Annealed(layers.Layer):
        def __init__(self):
            super().__init__()
            self.calls, self.late = 0, {"shift": tf.Variable(0.0, trainable=False)}

        def call(self, x):
            self.calls += 1
            return x / self.calls + (self.late["shift"].assign_add(0.1) if self.calls > 1 else 0)

        def compute_output_shape(self, shape):
            return shape

    def make():
        keras.utils.set_random_seed(0)
        inputs = keras.Input(batch_shape=[5, 3])
        rnn = layers.SimpleRNN(1, stateful=True)
        model = keras.Sequential([inputs, Annealed(), layers.Reshape([3, 1]), rnn])
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    assert_resumes(make, tmp_path, steps=3, batch_size=5)


def test_random_ops_in_a_function_of_an_eager_model_are_reported(tmp_path):
    draw = tf.function(lambda: tf.random.uniform([]))

    class InTraining(Listener):
        def train_step(self, data):
            return {"loss": draw()}

    class InTests(Listener):
        test_step = InTraining.train_step

    data = Range(4).batch(2)
    with pytest.raises(ValueError, match=r"(?s)the model exactly.*RandomUniform"):
        tdb.fit(InTraining(run_eagerly=True), data, tmp_path, verbose=0)
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match=r"(?s)test_step.*RandomUniform"):
        tdb.fit(InTests(run_eagerly=True), data, tmp_path, validation_data=data, verbose=0)
    tdb.fit(InTests(run_eagerly=True), data, tmp_path / "no validation", verbose=0)


def test_random_ops_that_build_an_eager_model_are_no_part_of_its_step(tmp_path):
    class Lazy(keras.Model):
        def build(self, shape):
            self.kernel = keras.Variable(tf.random.normal([3, 1]))

        def call(self, x):
            return x @ self.kernel

    def make():
        keras.utils.set_random_seed(0)
        model = Lazy()
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    assert_resumes(make, tmp_path, steps=1, epochs=1)


class Freeze(Callback):
    """Acts once, so nothing but the checkpoint can tell a resumed run."""

    def __init__(self, epoch, retraces):
        self.epoch, self.retraces = epoch, retraces

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.epoch:
            self.model.layers[0].trainable = False
            self.model.layers[1].bias.trainable = False
            if self.retraces:
                self.model.make_train_function(force=True)


@pytest.mark.parametrize(
    ("epoch", "retraces", "options"),
    [
        (0, False, {}),
        (1, False, {}),
        (1, True, {}),
        (1, True, {"steps_per_execution": 2}),
        (1, False, {"run_eagerly": True}),
    ],
    ids=str,
)
def test_a_change_of_trainable_resumes_exactly(tmp_path, epoch, retraces, options):
    def make():
        return small(optimizer=SGD(0.1, momentum=0.5), **options)

    is_ignored = (epoch, retraces, options) == (1, False, {})
    steps = 7 if not options else 5
    with pytest.warns(match="force=True") if is_ignored else contextlib.nullcontext():
        outcome = assert_resumes(make, tmp_path, steps, callbacks=lambda: [Freeze(epoch, retraces)])
    if not is_ignored:
        before = make()
        train(before, rows().batch(4), tmp_path / "before", epochs=epoch)
        assert outcome["variables"][0] == [before.get_weights()[0].tobytes()]


def step_taken(model, folder, **arguments):
    """How far the last bias moves in the one step of a further epoch, over the mean error."""
    done = len(saved_steps(folder)) and saved_steps(folder)[0]
    seen = []

    class Before(Callback):
        def on_train_batch_begin(self, batch, logs=None):
            seen.append((self.model.get_weights()[-1], np.mean(self.model(X)[:, 0] - Y)))

        def get_state(self):
            pass

        def set_state(self, state):
            pass

    train(
        model,
        rows().batch(10),
        folder,
        [Before(), *arguments.pop("callbacks", ())],
        epochs=done + 1,
        **arguments,
    )
    ((bias, error),) = seen
    return pytest.approx((bias - model.get_weights()[-1]).item() / error / 2, rel=1e-2)


def test_a_rate_that_the_script_changes_is_used_and_one_that_a_callback_lowered_holds(tmp_path):
    def halving():
        return [
            keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=99, mode="min")
        ]

    rates = [step_taken(small(), tmp_path, callbacks=halving()) for _ in range(3)]
    assert rates == [0.1, 0.1, 0.05]
    rates = [step_taken(small(optimizer=SGD(0.04)), tmp_path, callbacks=halving()) for _ in "ab"]
    assert rates == [0.04, 0.02]


def test_a_new_rate_outlasts_a_crash_before_the_next_save(tmp_path):
    step_taken(small(), tmp_path)
    model = small(optimizer=SGD(0.01))
    with pytest.raises(Crash):
        step_taken(model, tmp_path, callbacks=[CrashAfter(0)])
    assert step_taken(model, tmp_path) == 0.01


def test_a_rate_can_become_a_schedule_and_the_reverse(tmp_path):
    def schedule(rate):
        return keras.optimizers.schedules.ExponentialDecay(rate, 1, 0.5)

    def rates(folder, *given):
        return [step_taken(small(optimizer=SGD(rate)), tmp_path / folder) for rate in given]

    assert rates("one", 0.1, schedule(0.1), schedule(0.08), 0.03) == [0.1, 0.05, 0.02, 0.03]
    assert rates("other", schedule(0.1), 0.02, 0.02) == [0.1, 0.02, 0.02]


def test_the_rate_of_an_optimizer_that_has_trained_gets_a_notice_that_helps(tmp_path):
    step_taken(model := small(), tmp_path)
    model.optimizer.learning_rate = 0.01
    with pytest.warns(match=r"rate 0.01, but the checkpoint's, 0.1, holds.*a new optimizer"):
        assert step_taken(model, tmp_path) == 0.1
    model.compile(SGD(0.01), "mse")
    assert step_taken(model, tmp_path) == 0.01


def test_a_rate_that_a_changed_callback_sets_at_the_beginning_gets_a_notice(tmp_path):
    class Setter(Callback):
        def __init__(self, rate):
            self.rate = rate

        def on_train_begin(self, logs=None):
            self.model.optimizer.learning_rate = self.rate

    step_taken(small(), tmp_path, callbacks=[Setter(0.05)])
    with pytest.warns(match="Setter.rate has changed.*learning rate holds"):
        assert step_taken(small(), tmp_path, callbacks=[Setter(0.01)]) == 0.05


def test_a_setting_in_a_variable_gets_a_notice(tmp_path):
    class Scaled(layers.Layer):
        def __init__(self, scale):
            super().__init__()
            self.scale = keras.Variable(scale, trainable=False, name="scale")

        def call(self, x):
            return x * self.scale

    for _ in range(2):
        step_taken(small(lambda: Scaled(1.0)), tmp_path)
    with pytest.warns(match="scale has changed in the script.*value holds.*callback"):
        step_taken(small(lambda: Scaled(2.0)), tmp_path)


def test_other_settings_are_the_scripts(tmp_path):
    step_taken(small(), tmp_path)
    assert step_taken(small(), tmp_path, class_weight={0: 0.5, 1: 0.5}) == 0.05
    assert step_taken(small(loss_weights=[0.25]), tmp_path) == 0.025
    assert step_taken(small(optimizer=SGD(0.1, clipvalue=1e-20)), tmp_path) == 0


def test_fewer_steps_per_epoch_end_the_interrupted_epoch_and_initial_epoch_holds(tmp_path):
    model, data = Listener(), Range(99).batch(1)
    with pytest.raises(Crash):
        train(model, data, tmp_path, [CrashAfter(4)], steps_per_epoch=6)
    with pytest.warns(match="initial_epoch has changed"):
        train(model, data, tmp_path, steps_per_epoch=2, initial_epoch=2)
    assert model.numbers() == list(range(8))


def exploding(rate):
    return keras.callbacks.LearningRateScheduler(lambda epoch: rate if epoch == 1 else 0.1)


@pytest.mark.parametrize(("rate", "save_every"), [(1e30, None), (1e30, 1), (float("nan"), 1)])
def test_after_a_nan_the_run_goes_on_from_the_last_finite_checkpoint(tmp_path, rate, save_every):
    def run(folder, rate):
        callbacks = [exploding(rate), keras.callbacks.TerminateOnNaN()]
        return train(small(), rows().batch(5), tmp_path / folder, callbacks, save_every=save_every)

    with pytest.warns(match="not finite after step .*last finite checkpoint"):
        run("broken", rate)
    assert saved_steps(tmp_path / "broken")[0] == 2
    assert run("broken", 0.1) == (run("unbroken", 0.1)[0], 4)


def test_a_finite_checkpoint_whose_next_loss_is_not_gives_way(tmp_path):
    class Inflate(Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                self.model.set_weights([w + 1e15 for w in self.model.get_weights()])

    def run(*callbacks):
        callbacks = [*callbacks, keras.callbacks.TerminateOnNaN()]
        return train(small(), rows().batch(2), tmp_path, callbacks, epochs=1)

    for callbacks in ([Inflate()], []):
        with pytest.warns(match="not finite"):
            run(*callbacks)
    outcome, steps = run()
    assert steps == 3
    assert np.isfinite(outcome["history"]["loss"])


def test_a_run_that_format_1_saved_after_a_nan_goes_back(tmp_path):
    def run(*callbacks):
        return train(
            small(), rows().batch(5), tmp_path / "run", callbacks, epochs=2, save_every=None
        )

    run(exploding(float("nan")))
    for checkpoint in tdb.Checkpointer(tmp_path / "run").checkpoints():
        older = dataclasses.replace(checkpoint, metadata=checkpoint.metadata | {"fit_version": 1})
        manifest.commit(older, renames=True)
    assert run(keras.callbacks.TerminateOnNaN())[1] == 2


def test_swapped_averages_let_a_finished_run_go_on_and_end_as_in_model_fit(tmp_path):
    def make():
        return small(optimizer=SGD(0.1, use_ema=True, ema_momentum=0.5))

    def swap():
        return [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)]

    data, stock = rows().batch(5), make()
    stock.fit(data, epochs=3, callbacks=swap(), verbose=0, shuffle=False)
    train(make(), data, tmp_path, swap(), epochs=2)
    for steps in (2, 0):
        assert train(model := make(), data, tmp_path, swap())[1] == steps
        assert values_of(model)[:4] == values_of(stock)[:4]


def out_of_range(*_, **__):
    raise tf.errors.OutOfRangeError(None, None, "not the end")


@pytest.mark.parametrize(
    "hook", ["train_batch_begin", "train_batch_end", "test_batch_begin", "test_batch_end"]
)
def test_a_callbacks_error_is_not_the_end_of_the_data(tmp_path, hook):
    model, data = Listener(run_eagerly=True), Range(4).batch(2)
    model.test_step = lambda data: {}
    for error, fail in [
        (tf.errors.OutOfRangeError, out_of_range),
        (StopIteration, lambda *_, **__: next(iter(()))),
    ]:
        callback = keras.callbacks.LambdaCallback(**{f"on_{hook}": fail})
        with pytest.raises(error):
            train(model, data, tmp_path, [callback], validation_data=data, save_every=None)


@pytest.mark.parametrize("steps_per_execution", [1, 2])
@pytest.mark.parametrize("step", ["train_step", "test_step"])
def test_a_steps_error_is_not_the_end_of_the_data(tmp_path, step, steps_per_execution):
    model, data = Listener(steps_per_execution=steps_per_execution), Range(4).batch(2)
    short = iter(Range(1))
    model.test_step = lambda data: {}
    setattr(model, step, lambda data: {"sum": short.get_next()})
    with pytest.raises(tf.errors.OutOfRangeError):
        train(model, data, tmp_path, validation_data=data, exact=False)


def test_a_file_that_grows_too_large_is_not_the_end_of_the_data(tmp_path):
    def limit(batch, logs):
        if batch == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))

    def run():
        callback = keras.callbacks.LambdaCallback(on_train_batch_end=limit)
        with pytest.raises((tf.errors.OpError, OSError)):
            train(model := Listener(), Range(5).batch(1), tmp_path, [callback])
        return model.numbers()

    assert in_new_process(run) == [0, 1, 2]
    train(model := Listener(), Range(5).batch(1), tmp_path, epochs=1)
    assert model.numbers() == [0, 1, 2, 3, 4]


def test_track_takes_an_object_with_a_state_and_undoes_the_repeated_hooks(tmp_path):
    def run(folder, *callbacks):
        generator = np.random.default_rng(0)

        def draw(_, logs):
            generator.random()

        drawing = keras.callbacks.LambdaCallback(on_epoch_begin=draw, on_train_batch_end=draw)
        arguments = {"epochs": 2, "track": {"generator": generator}}
        train(Listener(), Range(3), folder, [drawing, *callbacks], **arguments)
        return generator.random()

    with pytest.raises(Crash):
        run(tmp_path, CrashAfter(4))
    assert run(tmp_path) == np.random.default_rng(0).random(9)[-1]
