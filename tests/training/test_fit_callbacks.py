"""A callback without get_state resumes exactly, keeps the script's settings, or is named."""

import collections
import dataclasses
import enum
import itertools
import logging
import random
import time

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
    assert_resumes_from_every_save,
    make_model,
    shuffled,
    train,
)
from tf_databuf.training.state import attributes

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")
Callback = keras.callbacks.Callback
Pair = collections.namedtuple("Pair", "step loss")


class Phase(enum.Enum):
    WARM, COOL = 1, 2


@dataclasses.dataclass
class Meter:
    weight: float = 1.0
    total: float = 0.0


@pytest.fixture(scope="module")
def listener():
    return Listener()


@pytest.fixture
def fit(listener, tmp_path):
    """Two steps an epoch, on a model that is traced once."""

    def run(*callbacks, epochs, folder="run", **arguments):
        listener.count.assign(0)
        arguments = {"callbacks": list(callbacks), "verbose": 0, **arguments}
        return tdb.fit(listener, Range(2).batch(1), tmp_path / folder, epochs, **arguments)

    return run


class Everything(Callback):
    """Every kind of state has its say in the learning rate."""

    steps = 0

    def __init__(self):
        self.recent, self.seen = collections.deque(maxlen=2), set()
        self.counts = collections.defaultdict(int)
        self.sums, self.meter, self.phase = np.zeros(2), Meter(), Phase.WARM
        self.python, self.numpy = random.Random(1), np.random.default_rng(1)
        self.generator = tf.random.Generator.from_seed(1)
        self.variables = {"tf": tf.Variable(0.0), "keras": keras.Variable(0.0), "log": logging}
        self.warming = True

    def on_train_begin(self, logs=None):
        self.base = float(self.model.optimizer.learning_rate)
        self.losses = []

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        self.losses.append(Pair(self.steps, logs["loss"]))
        self.recent.append(self.steps)
        self.seen.add(f"{self.steps % 4}")
        self.counts[batch] += 1
        self.sums += [1, 2]
        self.meter.total += logs["loss"]
        self.variables["tf"].assign_add(1.0)
        self.variables["keras"].assign_add(2.0)
        if self.steps == 2:
            self.phase, self.best = Phase.COOL, Meter(total=logs["loss"])
            self.late, self.legacy = [tf.Variable(5.0)], np.random.RandomState(2)
            del self.warming
        numbers = [
            *(self.steps, self.losses[0].loss, sum(self.recent), len(self.seen), self.counts[0]),
            *(self.sums.sum(), self.meter.total, self.phase.value, hasattr(self, "warming")),
            *(self.python.random(), self.numpy.random(), self.generator.uniform([])),
            *(self.variables["tf"], self.variables["keras"]),
        ]
        if self.steps >= 2:
            numbers += [self.best.total, self.late[0].assign_add(1.0), self.legacy.rand()]
        self.model.optimizer.learning_rate = self.base * (1 + sum(map(float, numbers)) / 100)


class Impatient(keras.callbacks.ReduceLROnPlateau):
    def on_epoch_end(self, epoch, logs=None):
        super().on_epoch_end(epoch, {"score": 1.0})
        self.factor /= 2


def test_attributes_of_every_kind_resume_exactly(tmp_path):
    def more():
        return {"callbacks": [Everything(), Impatient("score", 0.8, patience=0, mode="min")]}

    assert_resumes_from_every_save(make_model("sgd"), lambda: shuffled().take(2), tmp_path, more)


def test_a_new_process_goes_on_with_attributes_and_the_global_generators(tmp_path):
    class Drawing(Callback):
        def on_train_batch_end(self, batch, logs=None):
            draws = random.random() + np.random.rand() + float(keras.random.uniform([]))
            self.model.optimizer.learning_rate = float(self.model.optimizer.learning_rate) * draws

    def run(folder, epochs):
        keras.backend.clear_session()
        callbacks = [Everything(), Drawing()]
        return train(make_model("sgd"), shuffled(), tmp_path / folder, callbacks, epochs=epochs)[0]

    unbroken, _ = run("unbroken", 2), run("broken", 1)
    assert in_new_process(run, "broken", 2) == unbroken


class Ordinary(Callback):
    def __init__(self, path, patience=3):
        self.path, self.patience, self.meter = path, patience, Meter(weight=patience)
        self.token, self.table = "a secret", np.ones(1 << 20)
        self.logger, self.data, self.made = logging.getLogger("x"), Range(3), time.time()
        self.steps = 0

    def on_train_begin(self, logs=None):
        self.file = self.path.open("a")
        self.start, self.deadline = time.perf_counter(), time.monotonic() + 60
        self.last = time.time()

    def on_epoch_begin(self, epoch, logs=None):
        self.gap = time.time() - self.last

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        self.meter.total += 1
        self.last = time.time()
        self.logger.debug("step")
        print(self.steps, file=self.file)

    def on_train_end(self, logs=None):
        self.file.close()


def test_files_timers_and_constants_are_left_to_the_script_and_so_are_settings(fit, tmp_path):
    fit(Ordinary(tmp_path / "one"), epochs=1)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").iterdir())
    assert len(stored) < 20_000
    assert b"a secret" not in stored

    start, deadline = time.perf_counter(), time.monotonic() + 60
    fit(second := Ordinary(tmp_path / "two", patience=7), epochs=2)
    assert (tmp_path / "two").read_text().split() == ["3", "4"]
    assert (second.patience, second.meter) == (7, Meter(weight=7, total=4))
    assert second.start > start
    assert second.deadline > deadline


class Decay(Callback):
    def __init__(self, value):
        self.value = value

    def on_epoch_end(self, epoch, logs=None):
        self.value /= 2


def test_a_notice_says_when_both_the_run_and_the_script_have_changed_an_attribute(fit):
    fit(Decay(8.0), epochs=1)
    with pytest.warns(UserWarning, match=r"Decay.value has changed.*value holds.*rename"):
        fit(callback := Decay(1.0), epochs=2)
    assert callback.value == 2.0


def test_what_the_beginning_derives_from_a_setting_follows_it(fit):
    class Planner(Callback):
        def on_train_begin(self, logs=None):
            self.total = self.params["epochs"] * self.params["steps"]

    fit(Planner(), epochs=1)
    fit(planner := Planner(), epochs=3)
    assert planner.total == 6


def test_a_list_that_the_script_shares_is_filled_in_place(fit):
    class Collector(Callback):
        def __init__(self, epochs):
            self.epochs = epochs

        def on_epoch_end(self, epoch, logs=None):
            self.epochs.append(epoch)

    fit(Collector([]), epochs=1)
    fit(Collector(epochs := []), epochs=2)
    assert epochs == [0, 1]


@pytest.mark.parametrize("excess", [-1000, 8])
def test_a_retry_with_the_same_callback_undoes_what_followed_the_checkpoint(fit, excess):
    class Late(Callback):
        def __init__(self):
            self.steps, self.array = 0, np.zeros(attributes.MAX_REWIND_BYTES + excess, np.uint8)

        def on_train_batch_begin(self, batch, logs=None):
            self.steps += 1
            if self.steps == 3:
                self.array[0] += 1
                self.marks = getattr(self, "marks", 0) + 1

    callback = Late()
    with pytest.raises(Crash):
        fit(callback, CrashAfter(2), epochs=2)
    if excess > 0:
        with pytest.warns(UserWarning, match="Late.array was changed after the checkpoint"):
            fit(callback, epochs=2)
    else:
        fit(callback, epochs=2)
        assert callback.array[0] == 1
    assert (callback.steps, callback.marks) == (4, 1)


class Cycling(Callback):
    def __init__(self):
        self.rates = itertools.cycle([0.1, 0.2])


class Sampling(Callback):
    def __init__(self):
        self.buffer = tdb.DataBuffer(tf.TensorSpec([]), 4)


class Probing(Callback):
    def __init__(self, data=None):
        self.data = shuffled() if data is None else data


class Drawing(Callback):
    def on_epoch_end(self, epoch, logs=None):
        logs["noise"] = float(tf.random.normal([]))


def counting_in_a_closure():
    count = [0]

    def schedule(epoch, rate):
        count[0] += 1
        return 1 / count[0]

    return keras.callbacks.LearningRateScheduler(schedule)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (Cycling, "Cycling.rates"),
        (Sampling, "Sampling.buffer"),
        (Probing, "Probing.data"),
        (Drawing, "Drawing.on_epoch_end"),
        (counting_in_a_closure, "LearningRateScheduler.schedule"),
    ],
)
def test_state_that_cannot_be_saved_is_named_at_the_first_save(fit, make, name):
    with pytest.warns(UserWarning, match=f"{name} holds or uses state.*get_state") as caught:
        fit(make(), epochs=2)
    assert len(caught) == 1
    fit(make(), epochs=1, folder="accepted", exact=False)


def test_tracked_objects_and_a_lambda_that_only_reports_are_not_named(fit):
    sampling, seen = Sampling(), []
    report = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append(epoch))
    fit(sampling, report, epochs=2, track={"buffer": sampling.buffer})
    assert seen == [0, 1]


@pytest.mark.filterwarnings("error:tdb.fit")
def test_a_dataset_whose_orders_are_saved_or_fixed_is_not_named(tmp_path):
    data = Range(4).shuffle(4, seed=1)
    callbacks = [Probing(data.batch(4)), Probing(shuffled().cache())]
    train(Listener(), data.batch(2), tmp_path, callbacks, epochs=1)


def test_an_attribute_that_is_set_on_the_class_is_named(fit):
    class Shared(Callback):
        steps = 0

        def on_train_batch_end(self, batch, logs=None):
            Shared.steps += 1

    with pytest.warns(UserWarning, match="Shared.steps is set on the class"):
        fit(Shared(), epochs=1)


def test_what_cannot_be_rebuilt_is_named_on_a_resume(fit):
    class Teacher(Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 0:
                self.layer = keras.layers.Dense(1)
                self.layer.build([None, 1])

    fit(Teacher(), epochs=1)
    with pytest.warns(UserWarning, match="Teacher.layer cannot be rebuilt"):
        fit(Teacher(), epochs=2)


def test_a_callback_that_gains_get_state_is_named(fit):
    fit(Decay(8.0), epochs=1)
    callback = Decay(8.0)
    callback.get_state, callback.set_state = dict, print
    with pytest.warns(UserWarning, match="Decay has gained or lost get_state"):
        fit(callback, epochs=2)


def test_objects_that_all_refer_to_each_other_resume(fit):
    class Web(Callback):
        def __init__(self):
            self.meters = [Meter() for _ in range(12)]
            for meter in self.meters:
                meter.others = list(self.meters)

        def on_epoch_end(self, epoch, logs=None):
            self.meters[-1].total += 1

    fit(Web(), epochs=1)
    fit(web := Web(), epochs=2)
    assert [meter.total for meter in web.meters] == [0] * 11 + [2]
    assert web.meters[0].others[-1] is web.meters[-1]


def test_a_best_value_does_not_hold_for_another_monitor(fit):
    def stopper(monitor):
        return keras.callbacks.EarlyStopping(monitor, patience=9, mode="min")

    class Scores(Callback):
        def on_epoch_end(self, epoch, logs):
            logs.update(low=0.0, high=5.0)

    fit(Scores(), stopper("low"), epochs=1)
    fit(Scores(), second := stopper("high"), epochs=2)
    assert (second.best, second.wait) == (5.0, 0)


def test_more_patience_for_a_stopped_run_gets_a_notice(fit):
    def stopper(patience):
        return keras.callbacks.EarlyStopping("sum", patience=patience, mode="min")

    assert fit(stopper(1), epochs=9).epoch == fit(stopper(1), epochs=9).epoch == [0, 1]
    with pytest.warns(UserWarning, match="EarlyStopping.patience has changed.*stays stopped"):
        fit(stopper(5), epochs=9)


def test_the_callbacks_of_keras_cause_no_notice(tmp_path):
    def more():
        return {
            "validation_data": shuffled(),
            "verbose": 1,
            "callbacks": [
                keras.callbacks.ModelCheckpoint(tmp_path / "m.weights.h5", save_weights_only=True),
                keras.callbacks.EarlyStopping(min_delta=0.1, patience=9),
                keras.callbacks.ReduceLROnPlateau(),
                keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
                keras.callbacks.CSVLogger(tmp_path / "log.csv"),
                keras.callbacks.TerminateOnNaN(),
            ],
        }

    model = make_model("sgd")
    for epochs in (1, 2):
        train(model, shuffled(), tmp_path / "run", epochs=epochs, **more())
    assert float(model.optimizer.learning_rate) == pytest.approx(0.01 / 4)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_csv_log_loses_and_repeats_no_row(fit, tmp_path, scheme):
    class CrashAtEnd(Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 1:
                raise Crash

    def logger(name):
        return keras.callbacks.CSVLogger(f"{scheme}{tmp_path / name}", append=name == "other")

    with pytest.raises(Crash):
        fit(logger("log"), CrashAtEnd(), epochs=3)
    fit(logger("log"), epochs=3)
    lines = (tmp_path / "log").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["epoch", "0", "1", "2"]

    (tmp_path / "other").write_text("of another run\n" * 50)
    fit(logger("other"), epochs=4)
    assert len((tmp_path / "other").read_text().splitlines()) == 51
