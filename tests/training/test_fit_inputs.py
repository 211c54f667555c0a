"""`tdb.fit` takes what `model.fit` takes: arrays, PyDatasets, and loaders for validation."""

import random

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls
from tests.training.runs import (
    ROWS,
    Listener,
    X,
    Y,
    assert_resumes_from_every_save,
    train,
)

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")

NUMBERS = np.arange(ROWS)
WEIGHTS = np.linspace(0.5, 2, ROWS)


class Probe(keras.Model):
    """Its logs are sums of what its steps are given, each under its place, dtype and shape."""

    def __init__(self):
        super().__init__()
        self.compile("sgd", run_eagerly=True)
        self.built = True

    def train_step(self, data):
        logs = {}
        for path, leaf in keras.tree.flatten_with_path(data):
            name = f"{path} {type(leaf).__name__} {leaf.dtype.name} {leaf.shape[1:]}"
            values = getattr(leaf, "values", leaf)
            values = tf.strings.length(values) if values.dtype == tf.string else values
            logs[name] = tf.reduce_sum(tf.cast(values, tf.float32))
        return logs

    test_step = train_step


class Steps(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, batch, logs):
        self.seen.append({name: float(value) for name, value in logs.items()})

    on_test_batch_end = on_train_batch_end


CALLS = {
    "arrays": lambda: {"x": X.astype(np.float64), "y": Y, "batch_size": 4},
    "default batch size": lambda: {"x": np.arange(70.0)},
    "steps": lambda: {"x": X, "y": Y, "steps_per_epoch": 2},
    "tensors": lambda: {"x": tf.constant(X), "y": tf.constant(Y), "sample_weight": WEIGHTS},
    "class_weight": lambda: {"x": X, "y": Y, "class_weight": {1: 3.0}, "batch_size": 5},
    "split": lambda: {"x": X, "y": Y, "validation_split": 0.35, "batch_size": 3},
    "validation": lambda: {"x": X, "y": Y, "validation_data": (X, Y, WEIGHTS), "batch_size": 4},
    "pandas": lambda: {
        "x": pd.DataFrame(X, index=NUMBERS[::-1]),
        "y": pd.Series(Y),
        "validation_split": 0.2,
    },
    "nests": lambda: {
        "x": {"a": X, "words": np.array(["w" * n for n in NUMBERS], object)},
        "y": [Y, X],
        "sample_weight": WEIGHTS,
        "batch_size": 6,
    },
    "ragged": lambda: {"x": tf.ragged.range(NUMBERS), "y": Y, "batch_size": 4},
    "sparse": lambda: {"x": scipy.sparse.csr_matrix(X * (X > 0)), "y": Y, "batch_size": 4},
}


@pytest.mark.parametrize("name", CALLS)
def test_the_steps_get_what_model_fit_gives_them(tmp_path, name):
    ours, stock = Steps(), Steps()
    options = {"shuffle": False, "verbose": 0}
    tdb.fit(Probe(), checkpoint_dir=tmp_path, callbacks=[ours], **CALLS[name](), **options)
    Probe().fit(callbacks=[stock], **CALLS[name](), **options)
    assert ours.seen == stock.seen != []


def test_arguments_stand_as_in_model_fit_or_as_released(tmp_path):
    like_keras, released = Listener(), Listener()
    tdb.fit(like_keras, NUMBERS, Y, 4, 2, 0, checkpoint_dir=tmp_path / "a")
    tdb.fit(released, NUMBERS, tmp_path / "b", 2, 1, {}, y=Y, batch_size=4, verbose=0)
    assert like_keras.numbers() == released.numbers()
    assert len(released.numbers()) == 2 * ROWS
    with pytest.raises(TypeError, match="multiple values for keyword argument 'y'"):
        tdb.fit(released, NUMBERS, Y, checkpoint_dir=tmp_path, y=Y)


@pytest.mark.parametrize(("execution", "steps"), [(1, None), (2, None), (2, 5)])
def test_arrays_resume_at_every_step_and_each_pass_has_its_own_order(tmp_path, execution, steps):
    model = Listener(steps_per_execution=execution)
    assert_resumes_from_every_save(
        model, NUMBERS.copy, tmp_path, batch_size=4, steps_per_epoch=steps
    )
    passes = np.reshape(model.numbers(), [-1, ROWS]).tolist()
    assert all(sorted(each) == list(NUMBERS) for each in passes)
    assert len(set(map(tuple, passes))) == len(passes) == (steps or 3)


def test_the_order_follows_from_the_global_seed_that_the_run_began_with(tmp_path):
    def numbers(folder, *seeds):
        for epochs, seed in enumerate(seeds, 1):
            tf.random.set_seed(seed)
            train(model := Listener(), NUMBERS, tmp_path / folder, epochs=epochs)
        return model.numbers()

    assert numbers("a", 1, 1) == numbers("b", 1, 2) != numbers("c", 2, 2)


def test_other_arrays_are_refused_but_other_class_weights_are_not(tmp_path):
    model, given = Listener(), {"y": Y, "batch_size": 5}
    train(model, NUMBERS, tmp_path, epochs=1, class_weight={0: 2.0}, **given)
    for message, data, change in [
        ("contents=", NUMBERS + 1, {}),
        ("contents=", NUMBERS, {"y": 1 - Y}),
        ("rows=10, and this has rows=9", NUMBERS[1:], {"y": Y[1:]}),
        ("batch_size=5", NUMBERS, {"batch_size": 2}),
        ("shuffle=True", NUMBERS, {"shuffle": False}),
    ]:
        with pytest.raises(ValueError, match=f"other data: .*{message}.*allow_new_data=True"):
            train(model, data, tmp_path, **given | change)
    assert train(model, NUMBERS, tmp_path, class_weight={0: 3.0}, **given)[1] == 4


class Augmented(keras.utils.PyDataset):
    """It shuffles its rows in a hook, and draws as it loads them."""

    def __init__(self, **options):
        super().__init__(**options)
        self.rows, self.generator = np.arange(5), np.random.default_rng(0)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        noise = np.random.randint(300) + random.randrange(300) + self.generator.integers(300)
        rows = np.ravel(self.rows)[2 * index : 2 * index + 2]
        return rows * 1000 + noise, rows % 2

    def on_epoch_end(self):
        np.random.shuffle(self.rows)


class InAFrame(Augmented):
    def __init__(self):
        super().__init__()
        self.rows = pd.DataFrame({"row": range(5)})

    def on_epoch_end(self):
        self.rows = self.rows.sample(frac=1)


class Endless(keras.utils.PyDataset):
    num_batches = None

    def __getitem__(self, index):
        return np.array([index])


@pytest.mark.parametrize(("make", "steps"), [(Augmented, None), (Augmented, 2), (InAFrame, 3)])
def test_a_py_dataset_resumes_at_every_step(tmp_path, make, steps):
    model = Listener()
    assert_resumes_from_every_save(model, make, tmp_path, steps_per_epoch=steps)
    passes = np.reshape(model.numbers(), [-1, 5])
    assert (np.sort(passes // 1000) == np.arange(5)).all()
    # A batch's rows share their noise. Only the hook can put other rows together.
    batches = {frozenset(each[each % 1000 == n] // 1000) for each in passes for n in each % 1000}
    assert len(batches) > 3
    assert len(set(passes.ravel() % 1000)) == 3 * len(passes)


@pytest.mark.filterwarnings("error:tdb.fit")
@pytest.mark.parametrize("seed", [None, 1])
def test_the_flow_of_an_image_data_generator_resumes_at_every_step(tmp_path, seed):
    def make():
        generator = tf.keras.preprocessing.image.ImageDataGenerator(horizontal_flip=True)
        return generator.flow(np.arange(10).reshape(5, 1, 2, 1), batch_size=2, seed=seed)

    model = Listener()
    assert_resumes_from_every_save(model, make, tmp_path)
    assert (np.sort(np.reshape(model.numbers(), [3, 10])) == np.arange(10)).all()


def test_a_py_dataset_gives_the_same_with_workers(tmp_path):
    def outcome(folder, **options):
        return train(Listener(), Augmented(**options), tmp_path / folder)

    assert outcome("alone") == outcome("workers", use_multiprocessing=True)


def test_a_py_dataset_without_an_end_goes_on_counting(tmp_path):
    model = Listener()
    assert_resumes_from_every_save(model, Endless, tmp_path, steps_per_epoch=2)
    assert model.numbers() == list(range(6))
    with pytest.raises(ValueError, match="Endless has no end"):
        train(model, Endless(), tmp_path / "other")


def test_a_py_dataset_takes_class_weights_and_keeps_its_order_if_asked(tmp_path):
    steps, options = Steps(), {"shuffle": False, "class_weight": {1: 5.0}, "verbose": 0}
    tdb.fit(Probe(), Augmented(), tmp_path, callbacks=[steps], **options)
    assert [list(logs.values())[1:] for logs in steps.seen] == [[1, 6], [1, 6], [0, 1]]


def test_a_py_dataset_that_begins_in_another_state_is_reported(tmp_path):
    class Unseeded(Augmented):
        def on_epoch_end(self):
            pass

    train(Listener(), Unseeded(), tmp_path, epochs=1)
    other = Unseeded()
    other.rows = other.rows[::-1]
    with pytest.warns(UserWarning, match="Unseeded.rows differs from what the run began with"):
        train(Listener(), other, tmp_path)


def test_a_py_dataset_that_draws_from_tensorflows_generators_is_reported(tmp_path):
    class Noisy(Augmented):
        def __getitem__(self, index):
            return tf.random.uniform([2], 0, 99, tf.int64)

    with pytest.warns(UserWarning, match="Noisy.__getitem__ holds or uses state that cannot be"):
        train(Listener(), Noisy(), tmp_path, epochs=1)


class Validated(Listener):
    test_step = Listener.train_step


class WithACursor(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.at = 0

    def __len__(self):
        return 2

    def __getitem__(self, _):
        self.at += 1
        return np.array([self.at])

    def on_epoch_end(self):
        self.at = 0


def test_a_look_at_a_py_dataset_does_not_move_its_cursor(tmp_path):
    model = Validated()
    assert_resumes_from_every_save(
        model, WithACursor, tmp_path, lambda: {"validation_data": WithACursor()}
    )
    assert model.numbers() == [1, 2] * 6


def noisy_loader():
    rows = Calls(5, lambda row: row * 1000 + np.random.randint(1000))
    return tdb.DataLoader(rows, batch_size=2, shuffle=True)


def noisy_generator():
    loader = tdb.DataLoader.from_generator(2, use_multiprocess=False)
    return loader.set_sample_generator(lambda: np.random.randint(0, 5000, 5), 2)


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize(
    ("make", "steps"), [(noisy_loader, 2), (noisy_generator, None), (Augmented, None)]
)
def test_each_validation_reads_the_next_epoch_of_a_python_source(tmp_path, make, steps):
    model = Validated()
    assert_resumes_from_every_save(
        model,
        lambda: np.array([-1, -2]),
        tmp_path,
        lambda: {"validation_data": make()},
        batch_size=1,
        validation_steps=steps,
    )
    passes = np.reshape(model.numbers(), [3, -1])[:, 2:]
    assert passes.shape == (3, 4 if steps else 5)
    assert len(set(map(tuple, passes))) == 3
    if make is not Augmented:
        source = make()
        epochs = [np.concatenate(list(source))[: passes.shape[1]] for _ in range(3)]
        np.testing.assert_array_equal(passes, epochs)
