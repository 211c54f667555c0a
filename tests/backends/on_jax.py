"""What only JAX has. `test_backends` runs it."""

import contextlib
import sys

import jax
import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.backends.models import dropout_model, in_order, linear
from tests.backends.runner import DEVICES
from tests.pages import script_of
from tests.training import runs

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")


@contextlib.contextmanager
def on_devices(count):
    devices = keras.distribution.list_devices()[:count]
    keras.distribution.set_distribution(keras.distribution.DataParallel(devices=devices))
    try:
        yield
    finally:
        keras.distribution.set_distribution(None)


def even_batches():
    return runs.rows().shuffle(10, seed=1).batch(DEVICES, drop_remainder=True)


def test_data_parallel_resumes_from_every_save(tmp_path):
    with on_devices(DEVICES):
        model, validation = runs.make_model(), (runs.X[:DEVICES], runs.Y[:DEVICES])
        runs.assert_resumes_from_every_save(
            model, even_batches, tmp_path, epochs=2, validation_data=validation
        )
        assert {len(each.value.devices()) for each in runs.variables_of(model)} == {DEVICES}


def test_the_manual_trains_on_all_devices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snapshot = tdb.materialize((np.tile(runs.X, (60, 1)), np.tile(runs.Y, 60)), "rows")
    names = {"keras": keras, "tdb": tdb, "snapshot": snapshot, "build_and_compile": runs.make_model}
    with on_devices(1):
        exec(script_of("docs/training.md", fence="py"), names)
        assert int(names["model"].optimizer.iterations) == len(snapshot) // 256 > 0
        assert {len(each.value.devices()) for each in names["model"].weights} == {DEVICES}


def test_a_run_goes_on_with_another_number_of_devices(tmp_path):
    with on_devices(DEVICES):
        runs.train(unbroken := dropout_model(), even_batches(), tmp_path / "unbroken")
        with pytest.raises(runs.Crash):
            runs.train(dropout_model(), even_batches(), tmp_path / "run", [runs.CrashAfter(3)])
    with on_devices(2):
        _, steps = runs.train(model := dropout_model(), even_batches(), tmp_path / "run")
    assert steps == 3
    assert len(model.weights[0].value.devices()) == 2
    # The devices' sums round in another way.
    np.testing.assert_allclose(model.get_weights()[0], unbroken.get_weights()[0], rtol=1e-5)


def test_the_key_of_a_callback_is_restored(tmp_path):
    class Splitting(keras.callbacks.Callback):
        def __init__(self):
            super().__init__()
            self.key = jax.random.key(0)

        def on_epoch_end(self, epoch, logs):
            self.key, _ = jax.random.split(self.key)

    model, first, second = linear(), Splitting(), Splitting()
    for callback in (first, second):
        tdb.fit(model, in_order(), tmp_path, callbacks=[callback], verbose=0)
    assert second.key == first.key != jax.random.key(0)


def test_pytorch_was_not_imported():
    assert "torch" not in sys.modules
