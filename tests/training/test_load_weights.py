import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, in_new_process, wait_until
from tests.training.runs import X, rows
from tests.training.test_checkpointer import flip_a_bit

RELEASED = Path(__file__).parents[1] / "released/0.1/files/fit"


def build(units=4, activation="relu", use_bias=True, is_built=True):
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Normalization(),
            layers.Dense(units, activation),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.Dense(1, use_bias=use_bias),
        ]
    )
    if is_built:
        model.build([None, 3])
    return model


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run's folder, and its model's outputs by step."""
    folder, model, outputs = tmp_path_factory.mktemp("run"), build(), {}
    model.layers[0].adapt(X * 3 + 1)
    model.compile(keras.optimizers.SGD(momentum=0.9), "mse", metrics=["mae"])
    for epochs in (1, 2):
        tdb.fit(model, rows().batch(5), folder, epochs, verbose=0)
        outputs[2 * epochs] = outputs_of(model)
    return folder, outputs


def outputs_of(model):
    return model(X).numpy().tolist()


@pytest.mark.parametrize("form", ["plain", "compiled otherwise", "frozen", "called"])
def test_another_process_gets_a_model_that_computes_the_same(run, form):
    def load():
        model = build(is_built=form != "called")
        if form == "compiled otherwise":
            model.compile("adam", "mae")
            model.optimizer.build(model.trainable_variables)
        model.layers[1].trainable = form != "frozen"
        model(X)
        return {tdb.load_weights(model, folder, step): outputs_of(model) for step in (None, 2)}

    folder, outputs = run
    assert outputs[2] != outputs[4]
    assert in_new_process(load) == outputs


def test_a_checkpoint_of_release_0_1_loads():
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
    for step, name in ((3, "step-3-1"), (4, "step-4-2")):
        assert tdb.load_weights(model, RELEASED, step) == step
        (stored,) = tf.train.load_variable(str(RELEASED / name), "variables/.ATTRIBUTES/0")
        assert model.get_weights() == [stored]
        assert stored != 0


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"units": 5}, r"variable 3 was float32\[3, 4\], and here it is float32\[3, 5\]"),
        ({"activation": "tanh"}, r"was Dense\(relu\), and here it is Dense\(tanh\)"),
        ({"use_bias": False}, r"was float32\[1\], and here it is absent"),
    ],
)
def test_another_model_is_refused_and_stays_as_it_was(run, change, difference):
    before = outputs_of(model := build(**change))
    with pytest.raises(ValueError, match=f"another model.*{difference}"):
        tdb.load_weights(model, run[0])
    assert outputs_of(model) == before


def test_mistakes_are_named(run, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"of step 3, only of \[2, 4\]"):
        tdb.load_weights(build(), run[0], step=3)
    with pytest.raises(FileNotFoundError, match="no checkpoint yet"):
        tdb.load_weights(build(), tmp_path / "missing")
    with pytest.raises(ValueError, match="no weights yet"):
        tdb.load_weights(build(is_built=False), run[0])
    with pytest.raises(TypeError, match="needs a Keras 3 model"):
        tdb.load_weights(run[0], build())
    with pytest.raises(TypeError, match="step must be an integer"):
        tdb.load_weights(build(), run[0], "last")
    tdb.Checkpointer(tmp_path).save(1)
    with pytest.raises(ValueError, match=r"not saved by tdb\.fit"):
        tdb.load_weights(build(), tmp_path)


def test_a_damaged_checkpoint_gives_way_unless_its_step_was_asked_for(run, tmp_path):
    folder, model = shutil.copytree(run[0], tmp_path / "run"), build()
    flip_a_bit(folder / "step-4-2.index")
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert tdb.load_weights(model, folder) == 2
    with pytest.warns(RuntimeWarning, match="damaged"), pytest.raises(FileNotFoundError):
        tdb.load_weights(model, folder, 4)
    assert outputs_of(model) == run[1][2]


def test_of_several_jobs_the_one_that_got_furthest_counts(run, tmp_path):
    shutil.copytree(run[0], tmp_path / "worker-0-of-3")
    shutil.copytree(run[0], tmp_path, ignore=shutil.ignore_patterns("step-4-*"), dirs_exist_ok=True)
    assert tdb.load_weights(build(), tmp_path) == 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_each_load_from_a_live_run_is_one_steps_weights(tmp_path):
    def make():
        class Counter(keras.Model):
            def train_step(self, data):
                for weight in self.weights:
                    weight.assign_add(tf.ones_like(weight))
                return {}

        model = Counter()
        for _ in range(4):
            model.add_weight(shape=[50_000], initializer="zeros")
        model.built = True
        return model

    def train():
        (model := make()).compile("sgd")
        data = tf.data.Dataset.range(10**7).batch(1)
        tdb.fit(model, data, tmp_path, save_every=1, verbose=0)

    def load():
        steps.add(step := tdb.load_weights(model, tmp_path))
        assert np.unique(model.get_weights()).tolist() == [step]
        return len(steps) >= 20

    model, steps = make(), set()
    with Child(train):
        wait_until(lambda: any(tmp_path.glob("*.json")), "the run has saved")
        wait_until(load, "twenty checkpoints were loaded")
