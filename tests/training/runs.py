"""Small training runs, and the check that stopping one changes nothing."""

import os
import shutil
import warnings

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf.training.saving import background

Range = tf.data.Dataset.range

ROWS = 10
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 3)).astype(np.float32)
Y = (np.arange(ROWS) % 2).astype(np.int32)


def rows():
    return tf.data.Dataset.from_tensor_slices((X, Y))


def shuffled():
    """Three batches, of which the last is short."""
    return rows().shuffle(ROWS, seed=1).batch(4)


def make_model(optimizer=None, units=4, **compile_arguments):
    """By default the optimizer has variables, and is quicker to trace than Adam."""
    optimizer = optimizer or keras.optimizers.SGD(momentum=0.9)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([3]),
            layers.Dense(units, activation="relu"),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(optimizer, "binary_crossentropy", metrics=["accuracy"], **compile_arguments)
    return model


class Listener(keras.Model):
    """Learns nothing, but remembers the numbers it was given, in order."""

    def __init__(self, **compile_arguments):
        super().__init__()
        self.heard = self.add_weight(
            shape=[200], initializer="zeros", dtype="int64", trainable=False
        )
        self.count = self.add_weight(shape=[], initializer="zeros", dtype="int32", trainable=False)
        self.compile("sgd", **compile_arguments)
        self.built = True

    def train_step(self, data):
        numbers = tf.cast(tf.nest.flatten(data)[0], tf.int64)
        places = self.count + tf.range(tf.size(numbers))
        self.heard.assign(
            tf.tensor_scatter_nd_update(self.heard, places[:, None], tf.reshape(numbers, [-1]))
        )
        self.count.assign_add(tf.size(numbers))
        return {"sum": tf.reduce_sum(numbers)}

    def numbers(self):
        return self.heard.numpy()[: int(self.count.numpy())].tolist()


class Counting(tf.Module):
    """Three batches an epoch. A used-up epoch ends at the next draw, or at the next `iter`."""

    def __init__(self, ends_at_iter):
        self.epoch, self.batch, self.ends_at_iter = tf.Variable(0), tf.Variable(0), ends_at_iter

    def __len__(self):
        return 3

    def __iter__(self):
        if self.ends_at_iter and self.batch == 3:
            self._next_epoch()
        while self.batch < 3:
            yield np.array([self.epoch * 3 + self.batch.assign_add(1) - 1])
        if not self.ends_at_iter:
            self._next_epoch()

    def _next_epoch(self):
        self.epoch.assign_add(1)
        self.batch.assign(0)


def variables_of(model):
    return [*model.variables, *model.optimizer.variables, *model.metrics_variables]


def copies_of(model, variable):
    """One for each replica."""
    if keras.backend.backend() != "tensorflow":
        return [variable]
    return model.distribute_strategy.experimental_local_results(variable.value)


def values_of(model):
    return [[copy.numpy().tobytes() for copy in copies_of(model, v)] for v in variables_of(model)]


def scramble(model):
    """Stands in for building the model anew, which would cost another trace."""
    for variable in variables_of(model):
        for copy in copies_of(model, variable):
            copy.assign(np.full_like(copy.numpy(), 3))


class Recorder(keras.callbacks.Callback):
    """Notes every step's number and logs. They are its state, so it returns all of a run's."""

    def __init__(self):
        super().__init__()
        self.steps, self.steps_here = [], 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps.append((batch, {name: float(value) for name, value in logs.items()}))
        self.steps_here += 1

    def get_state(self):
        return self.steps

    def set_state(self, state):
        self.steps = state


class Crash(Exception):
    pass


class CrashAfter(keras.callbacks.Callback):
    """Lets `executions` calls of the train function be saved, and raises after the next."""

    def __init__(self, executions):
        super().__init__()
        self.left = executions

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if self.left < 0:
            raise Crash

    def get_state(self):
        """Nothing: each call counts anew."""

    def set_state(self, state):
        pass


def signal_before_step(step, *numbers):
    """Counts the steps of this call, from 1."""
    steps = iter(range(1, 1000))

    def send(batch, logs):
        if next(steps) == step:
            background.settle()  # So that a test knows which checkpoints a kill leaves.
            for number in numbers:
                os.kill(os.getpid(), number)

    return keras.callbacks.LambdaCallback(on_train_batch_begin=send)


def saved_steps(folder):
    return [checkpoint.step for checkpoint in tdb.Checkpointer(folder).checkpoints()]


class Copier(keras.callbacks.Callback):
    """Keeps what a kill would leave, after every save."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.copies, self._newest = folder, [], None

    def copy(self, *_, **__):
        background.settle()
        newest = tf.train.latest_checkpoint(self.folder)
        if newest != self._newest:
            self._newest = newest
            self.copies.append(shutil.copytree(self.folder, f"{self.folder}-{len(self.copies)}"))

    on_train_batch_begin = on_epoch_end = on_train_end = copy


def train(model, data, folder, callbacks=(), **arguments):
    """All that must not depend on interruptions, and the number of executions in this call."""
    recorder = Recorder()
    arguments = {"epochs": 3, "save_every": 1, "verbose": 0, **arguments}
    history = tdb.fit(model, data, folder, callbacks=[*callbacks, recorder], **arguments)
    outcome = {
        "steps": recorder.steps,
        "epochs": history.epoch,
        "history": history.history,
        "variables": values_of(model),
    }
    return outcome, recorder.steps_here


def assert_resumes_from_every_save(model, make_data, folder, more=dict, **arguments):
    """Resumes from each checkpoint of a run, with new data objects and `more()` arguments."""
    data, copier, extra = make_data(), Copier(folder / "run"), more()
    extra["callbacks"] = [*extra.get("callbacks", ()), copier]
    unbroken, executions = train(model, data, folder / "run", **extra, **arguments)
    assert len(copier.copies) > len(unbroken["epochs"])

    left = []
    for copy in copier.copies:
        scramble(model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* has the learning rate 3,")  # The scrambled one.
            resumed, taken = train(
                model, make_data(), copy, **more(), **{**arguments, "save_every": 99}
            )
        assert resumed == unbroken, f"the run resumed from {copy} differs"
        left.append(taken)
    assert left == sorted(left, reverse=True)
    assert left[0] < executions
    assert left[-1] == 0
    return unbroken
