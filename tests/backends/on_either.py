"""What holds on JAX and on PyTorch alike. `test_backends` runs it on each."""

import json
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import tf_databuf as tdb
from tests.backends.models import dropout_model, in_order, linear
from tests.released.test_0_2_numpy import assert_the_run_goes_on
from tests.training import runs, test_fit_programs
from tests.training.programs import portable
from tests.training.runs import X, Y, assert_resumes_from_every_save, train
from tf_databuf import cli

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")


def test_a_killed_program_ends_as_an_unbroken_one(tmp_path):
    test_fit_programs.assert_survives_kills(portable.segmentation, None, tmp_path)


def test_a_run_of_release_0_2_goes_on(tmp_path):
    assert_the_run_goes_on(keras.backend.backend(), tmp_path)


def test_a_shuffled_dataset_with_validation_resumes_from_every_save(tmp_path):
    def more():
        slower = keras.callbacks.ReduceLROnPlateau(patience=0, min_delta=9.0)
        validation = runs.rows().shuffle(10, seed=2).batch(4)
        return {"callbacks": [slower], "validation_data": validation, "validation_steps": 1}

    model, weights = runs.make_model(), {0: 1.0, 1: 3.0}
    assert_resumes_from_every_save(
        model, runs.shuffled, tmp_path, more, epochs=2, class_weight=weights
    )


@pytest.mark.parametrize("kind", ["arrays", "dataset"])
def test_the_result_is_that_of_model_fit(tmp_path, kind):
    data = {"x": X, "y": Y, "batch_size": 5} if kind == "arrays" else {"x": in_order()}
    arguments = {**data, "epochs": 2, "shuffle": False, "class_weight": {1: 3.0}, "verbose": 0}
    ours, stock = linear(), linear()
    history = tdb.fit(ours, checkpoint_dir=tmp_path, **arguments).history
    assert history == stock.fit(**arguments).history
    assert runs.values_of(ours) == runs.values_of(stock)


def test_shuffled_arrays_give_the_batches_that_a_sparse_matrix_gives(tmp_path):
    """Dense ones are gathered by NumPy, and others by tf.data, as all are on TensorFlow."""
    dense, sparse = linear(steps_per_execution=2), linear()
    for name, model, x in [("dense", dense, X), ("sparse", sparse, tf.sparse.from_dense(X))]:
        tdb.fit(model, x, Y, 5, epochs=2, checkpoint_dir=tmp_path / name, verbose=0)
    np.testing.assert_allclose(dense.get_weights()[0], sparse.get_weights()[0], rtol=1e-5)


def test_a_snapshot_resumes_with_several_steps_in_an_execution(tmp_path):
    snapshot = tdb.materialize((X, Y), tmp_path / "data")
    assert_resumes_from_every_save(
        linear(steps_per_execution=2),
        lambda: snapshot.dataset(2, shuffle=True, seed=1),
        tmp_path,
        epochs=2,
        steps_per_epoch=3,
    )


def test_the_model_is_built_before_the_callbacks_without_taking_a_batch_or_an_order(tmp_path):
    class Watching(keras.callbacks.Callback):
        def on_train_begin(self, logs):
            assert self.model.weights and self.model.optimizer.built

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    tdb.fit(ours := build(), runs.shuffled().take(2), tmp_path, callbacks=[Watching()], verbose=0)
    stock, data = build(), runs.shuffled().take(2)
    iter(data)  # As on TensorFlow, fit leaves out one order before a pass.
    for x, y in data.as_numpy_iterator():
        stock.train_on_batch(x, y)
    np.testing.assert_equal(ours.get_weights(), stock.get_weights())


def test_a_buffer_may_be_empty_until_a_callback_fills_it_or_it_is_restored(tmp_path):
    def run(folder, *callbacks):
        buffer = tdb.DataBuffer((tf.TensorSpec([3]), tf.TensorSpec([], tf.int32)), 20, seed=1)
        fill = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: buffer.add_batch((X, Y)))
        arguments = {"steps_per_epoch": 2, "track": {"buffer": buffer}}
        return train(linear(), buffer.as_dataset(4), folder, [fill, *callbacks], **arguments)[0]

    with pytest.raises(runs.Crash):
        run(tmp_path / "run", runs.CrashAfter(3))
    assert run(tmp_path / "run") == run(tmp_path / "unbroken")


def test_ctrl_c_saves_the_step_and_the_run_goes_on(tmp_path):
    unbroken, _ = train(linear(), in_order(), tmp_path / "unbroken")
    model, interrupt = linear(), runs.signal_before_step(3, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(model, in_order(), tmp_path / "run", [interrupt], save_every=99, exact=False)
    assert runs.saved_steps(tmp_path / "run")[0] == 3
    assert train(model, in_order(), tmp_path / "run", exact=False) == (unbroken, 3)


@pytest.mark.parametrize("place", ["data", "validation_data"])
def test_an_error_of_the_data_is_raised_and_leaves_the_model_its_weights(tmp_path, place):
    rows = tf.data.Dataset.from_tensor_slices((X * np.float32([[1]] * 5 + [[np.nan]] * 5), Y))
    bad = rows.batch(5).map(lambda x, y: (tf.debugging.check_numerics(x, "bad row"), y))
    arguments = {"data": in_order(), place: bad, "steps_per_epoch": 2, "save_every": 1}
    model = linear()
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad row"):
        tdb.fit(model, checkpoint_dir=tmp_path, verbose=0, **arguments)
    saved = linear()
    assert tdb.load_weights(saved, tmp_path) == (1 if place == "data" else 2)
    np.testing.assert_equal(model.get_weights(), saved.get_weights())


def test_empty_data_is_refused(tmp_path):
    with pytest.raises(ValueError, match="the data is empty"):
        tdb.fit(linear(), in_order().take(0), tmp_path)


def test_the_tensors_of_a_callback_and_a_tracked_variable_are_restored(tmp_path):
    class Averaging(keras.callbacks.Callback):
        def __init__(self, counter):
            super().__init__()
            self.total, self.counter = ops.zeros([3, 1]), counter

        def on_train_batch_end(self, batch, logs):
            self.total = self.total + ops.stop_gradient(ops.copy(self.model.weights[0]))
            self.counter.assign_add(1)

    def run(folder, *callbacks):
        averaging = Averaging(counter := keras.Variable(0, dtype="int32", trainable=False))
        train(linear(), in_order(), folder, [averaging, *callbacks], track={"counter": counter})
        assert ops.is_tensor(averaging.total)
        return ops.convert_to_numpy(averaging.total).tobytes(), int(counter.numpy())

    with pytest.raises(runs.Crash):
        run(tmp_path / "run", runs.CrashAfter(3))
    total, count = run(tmp_path / "run")
    assert (total, count) == run(tmp_path / "unbroken")
    assert count == 6


def test_a_number_that_a_callback_changes_acts_as_in_an_unbroken_run(tmp_path):
    class Raising(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.layers[0].rate += 0.25

    def run(folder, *callbacks):
        return train(dropout_model(), in_order(), folder, [Raising(), *callbacks])[0]

    with pytest.raises(runs.Crash):
        run(tmp_path / "run", runs.CrashAfter(3))
    assert run(tmp_path / "run") == run(tmp_path / "unbroken")


def test_load_weights_and_info_read_an_epoch_under_way(tmp_path_factory, capsys):
    """`test_backends` reads the same folder on TensorFlow."""
    left, recorder = tmp_path_factory.mktemp("left", numbered=False), runs.Recorder()
    model, interrupt = dropout_model(), runs.signal_before_step(3, signal.SIGINT)
    arguments = {"epochs": 2, "callbacks": [recorder, interrupt], "exact": False, "verbose": 0}
    with pytest.raises(KeyboardInterrupt):
        tdb.fit(model, X, Y, batch_size=5, checkpoint_dir=left / "run", **arguments)
    (kernel, bias), logs = model.get_weights(), recorder.steps[-1][1]
    np.savez(left / "expected.npz", kernel=kernel, bias=bias, **logs)

    other = dropout_model()
    assert tdb.load_weights(other, left / "run") == 3
    np.testing.assert_equal(other.get_weights(), [kernel, bias])
    cli.main(["info", str(left / "run"), "--json"])
    assert json.loads(capsys.readouterr().out)["metrics"] == logs


def test_carry_state_names_the_backend_that_it_needs():
    with pytest.raises(ValueError, match="only on Keras's TensorFlow backend"):
        tdb.CarryState(layers.GRU(2))


@pytest.mark.parametrize("kind", ["snapshot", "loader"])
def test_numpy_batches_train_and_validate_as_their_source_does(tmp_path, kind):
    snapshot = tdb.materialize((X, Y), tmp_path / "data")

    def make(is_numpy):
        if kind == "snapshot":
            return (snapshot.batches if is_numpy else snapshot.dataset)(5, shuffle=True)
        loader = tdb.DataLoader(tdb.ArrayDataset(X, Y), 5, shuffle=True)
        return loader.batches() if is_numpy else loader

    def run(folder, is_numpy, *callbacks):
        data, validation = make(is_numpy), make(is_numpy)
        return train(linear(), data, folder, callbacks, epochs=2, validation_data=validation)[0]

    with pytest.raises(runs.Crash):
        run(tmp_path / "run", True, runs.CrashAfter(1))
    assert run(tmp_path / "run", True) == run(tmp_path / "unbroken", False)


def test_a_checkpointer_takes_a_model_with_its_seeds_and_its_optimizer(tmp_path):
    def build():
        model = linear(layers.Dropout(0.5, seed=1))
        model.compile("adam", "mse")
        return model, tdb.Checkpointer(tmp_path, model=model)

    (saved, saving), (loaded, loading) = build(), build()
    saved.train_on_batch(X, Y)
    saving.save(1)
    with pytest.raises(ValueError, match="Build it first"):
        loading.load()
    loaded.optimizer.build(loaded.trainable_variables)
    assert loading.load() == 1
    for model in (saved, loaded):
        model.train_on_batch(X, Y)
    assert runs.values_of(loaded) == runs.values_of(saved)
