import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import plain
from tests.sequences.sequences import assert_equal_to_whole_passes, dataset_of, random_sequences

RECURRENT = {
    "lstm": lambda: layers.LSTM(4, return_sequences=True),
    "gru": lambda: layers.GRU(4, return_sequences=True, return_state=True),
    "stack": lambda: layers.RNN(
        [layers.LSTMCell(3), layers.SimpleRNNCell(4)], return_sequences=True
    ),
    "conv": lambda: layers.ConvLSTM1D(2, 2, return_sequences=True),
}


@pytest.fixture(autouse=True)
def forget_the_global_seed():
    """It would seed every unseeded shuffle of the tests that come later."""
    yield
    tf.random.set_seed(None)


def make_model(recurrent=None, step_shape=(2,)):
    keras.utils.set_random_seed(0)
    inputs = {
        "inputs": keras.Input((3, *step_shape), name="inputs"),
        "start": keras.Input((), dtype="bool", name="start"),
        "mask": keras.Input((3,), dtype="bool", name="mask"),
    }
    carry = tdb.CarryState((recurrent or RECURRENT["gru"])(), name="carry")
    outputs = carry(inputs["inputs"], inputs["start"], mask=inputs["mask"])
    return keras.Model(inputs, tf.nest.flatten(outputs)[0])


def targets(x):
    return tf.tile(x, [1, 2])


def pairs(batch_size=2):
    sequences = dataset_of(random_sequences()).map(lambda s: (s["x"], targets(s["x"])))
    return sequences.apply(tdb.segment(3, batch_size))


def whole_pass_loss(model):
    rnn = model.get_layer("carry").layer
    errors = [rnn(x[None])[0][0] - targets(x) for x in random_sequences() if len(x)]
    return np.mean(np.concatenate(errors) ** 2)


def states(model, mode):
    return plain(list(getattr(model.get_layer("carry"), f"{mode}_states")))


@pytest.mark.parametrize("kind", RECURRENT)
def test_outputs_over_segments_equal_one_pass_over_each_sequence(kind):
    step_shape = (3, 1) if kind == "conv" else (2,)
    sequences = random_sequences(step_shape=step_shape)
    model = make_model(RECURRENT[kind], step_shape)
    batches = dataset_of(sequences).apply(tdb.segment(3, 2))
    features = batches.map(lambda b: {"inputs": b["x"], "start": b["start"], "mask": b["mask"]})
    model.predict(features, steps=2, verbose=0)  # Leaves states behind.
    outputs = iter(model.predict(features, steps=len(list(batches)), verbose=0))
    rows = [row for b in plain(list(batches)) for row in zip(b["id"], b["mask"], strict=True)]
    pieces = [(id, next(outputs)[mask]) for id, mask in rows]
    assert_equal_to_whole_passes(model.get_layer("carry").layer, sequences, pieces)


def test_explicit_and_implicit_masks_both_hold_the_state_and_reach_later_layers():
    embed, gru = layers.Embedding(9, 2, mask_zero=True), layers.GRU(3, return_sequences=True)
    carry = tdb.CarryState(gru)
    mask = tf.constant([[True, True, False]])
    first = carry(embed(tf.constant([[1, 0, 2]])), tf.constant([True]), mask)
    assert plain(first._keras_mask) == [[True, False, False]]
    carry(embed(tf.constant([[0, 0, 0]])), tf.constant([False]))
    last = carry(embed(tf.constant([[3]])), tf.constant([False]))
    np.testing.assert_allclose(last[0, 0], gru(embed(tf.constant([[1, 3]])))[0, 1], atol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_carries_state_and_ignores_padding(jit_compile):
    model = make_model()
    metric = keras.metrics.MeanSquaredError(name="error")
    optimizer = keras.optimizers.SGD(0.0)
    model.compile(optimizer, "mse", weighted_metrics=[metric], jit_compile=jit_compile)
    history = model.fit(pairs(), validation_data=pairs(5), verbose=0, shuffle=False).history
    for name in ("error", "val_error"):
        assert history[name][0] == pytest.approx(whole_pass_loss(model), rel=1e-5)


def test_evaluation_leaves_the_training_state_alone():
    model, batches = make_model(), [features for features, _, _ in pairs()]
    model(batches[0], training=True)
    trained = states(model, "training")
    assert np.any(trained) and not np.any(states(model, "evaluation"))
    model(batches[1])
    assert states(model, "training") == trained and np.any(states(model, "evaluation"))


def test_a_loaded_model_goes_on_in_the_middle_of_its_sequences(tmp_path):
    model = make_model(RECURRENT["lstm"])
    first, second = (tf.nest.map_structure(np.array, x) for x, _, _ in pairs().take(2))
    for training in (True, False):
        model(first, training=training)
    model.save(tmp_path / "model.keras")

    def go_on():
        loaded = keras.models.load_model(tmp_path / "model.keras", {"CarryState": tdb.CarryState})
        return [loaded(second, training=training).numpy() for training in (True, False)]

    np.testing.assert_array_equal(in_new_process(go_on), [model(second, training=True)] * 2)


@pytest.mark.parametrize(
    "part", [lambda model: model, lambda model: model.get_layer("carry")], ids=["model", "layer"]
)
def test_a_checkpoint_holds_both_states(tmp_path, part):
    saved, restored = make_model(RECURRENT["lstm"]), make_model(RECURRENT["lstm"])
    for (features, _, _), training in zip(pairs(), (True, False), strict=False):
        saved(features, training=training)
    path = tf.train.Checkpoint(state=part(saved)).write(str(tmp_path / "c"))
    tf.train.Checkpoint(state=part(restored)).read(path).assert_consumed()
    for mode in ("training", "evaluation"):
        assert np.any(states(saved, mode)) and states(restored, mode) == states(saved, mode)


def test_a_config_of_a_newer_format_is_refused():
    config = tdb.CarryState(layers.GRU(2)).get_config()
    assert config["format_version"] == 1
    with pytest.raises(ValueError, match="version 2, so a newer tf_databuf wrote it"):
        tdb.CarryState.from_config({**config, "format_version": 2})


def test_tdb_fit_resumes_in_the_middle_of_sequences(tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

        def on_train_batch_begin(self, batch, logs=None):
            if (self.epoch, batch) == (1, 3):
                raise ConnectionError

    def train(folder, *callbacks):
        model = make_model()
        model.compile("adam", "mse")
        sequences = dataset_of(random_sequences()).shuffle(7, seed=1)
        data = sequences.map(lambda s: (s["x"], targets(s["x"]))).apply(tdb.segment(3, 2))
        options = {"validation_data": pairs(5), "callbacks": list(callbacks), "verbose": 0}
        history = tdb.fit(model, data, tmp_path / folder, epochs=2, save_every=2, **options)
        return plain(model.get_weights()), history.history

    with pytest.raises(ConnectionError):
        train("broken", Crash())
    assert train("broken") == train("unbroken")


def test_each_replica_carries_its_own_rows():
    def losses():
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = make_model()
            model.compile(loss="mse", weighted_metrics=["mse"])
        data = pairs(4).map(lambda x, y, w: ({k: tf.cast(x[k], "float32") for k in x}, y, w))
        return model.evaluate(data, verbose=0, return_dict=True)["mse"], whole_pass_loss(model)

    distributed, whole = in_new_process(losses)
    assert distributed == pytest.approx(whole, rel=1e-5)


def test_mixed_precision_keeps_the_layers_dtypes():
    carry = tdb.CarryState(layers.LSTM(2, dtype="mixed_float16"))
    x = tf.ones([1, 2, 1])
    carry(x[:, :1], tf.constant([True]))
    outputs = carry(x[:, 1:], tf.constant([False]))
    assert outputs.dtype == tf.float16
    np.testing.assert_allclose(outputs, carry.layer(x), atol=1e-3)


def test_a_batch_that_is_too_large_is_an_error():
    carry = tdb.CarryState(layers.GRU(2), max_batch_size=2)
    batch = tf.ones([3, 1, 1]), tf.ones([3], tf.bool)
    with pytest.raises(ValueError, match="larger max_batch_size"):
        carry(*batch)
    specs = [tf.TensorSpec([None, 1, 1]), tf.TensorSpec([None], tf.bool)]
    traced = tf.function(lambda x, start: carry(x, start), input_signature=specs)
    for _ in range(500):  # Ops that do not wait for the check would race it.
        with pytest.raises(tf.errors.InvalidArgumentError, match="larger max_batch_size"):
            traced(*batch)


def test_layers_that_cannot_carry_state_are_refused():
    with pytest.raises(TypeError, match="got Bidirectional"):
        tdb.CarryState(layers.Bidirectional(layers.GRU(2)))
    with pytest.raises(TypeError, match="got the class GRU"):
        tdb.CarryState(layers.GRU)
    for option in ("stateful", "go_backwards"):
        with pytest.raises(ValueError, match=f"{option}=False"):
            tdb.CarryState(layers.GRU(2, **{option: True}))


def test_without_the_starts_as_in_a_sequential_model_it_says_what_to_do():
    def carry():
        return tdb.CarryState(layers.GRU(2))

    features, _, _ = next(iter(pairs()))
    for attempt in [
        lambda: carry()(features["inputs"]),
        lambda: keras.Sequential([keras.Input([3, 2]), carry()]),
        lambda: keras.Sequential([carry()])(features["inputs"]),
        lambda: keras.Sequential([carry()])(features),
    ]:
        with pytest.raises(ValueError, match=r'needs the "start" feature.* functional'):
            attempt()


def test_a_start_and_a_mask_that_are_mixed_up_are_refused():
    features, _, _ = next(iter(pairs()))
    for given in (features, make_model().input):
        x, start, mask = given["inputs"], given["start"], given["mask"]
        with pytest.raises(ValueError, match=r'"start" has shape \(.*, 3\), .* \(batch,\)'):
            tdb.CarryState(layers.GRU(2))(x, mask, start)
        with pytest.raises(ValueError, match=r'"mask" has shape .* \(batch, steps\)'):
            tdb.CarryState(layers.GRU(2))(x, start, mask=start)


@pytest.mark.parametrize("first", ["tf_databuf", "keras"])
def test_a_saved_model_loads_after_a_mere_import(tmp_path, first):
    model, features = make_model(), next(iter(pairs()))[0]
    model(features)
    model.save(tmp_path / "model.keras")
    script = f"""
import importlib.util, sys
import {first}, tf_databuf
assert {first == "keras"} or not {{"tensorflow", "keras", "numpy"}} & sys.modules.keys()
assert importlib.util.find_spec("keras").origin
import keras
layer = keras.models.load_model("model.keras").get_layer("carry")
assert type(layer) is tf_databuf.CarryState
print(layer.evaluation_states[0].numpy()[:2].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    saved = model.get_layer("carry").evaluation_states[0].numpy()[:2]
    assert saved.any() and json.loads(done.stdout) == saved.tolist()


def test_a_weighted_metric_is_the_same_for_any_batch_size_and_the_loss_is_not():
    model = make_model()
    model.compile(loss="mse", weighted_metrics=["mse"])
    narrow, wide = (model.evaluate(pairs(size), verbose=0) for size in (1, 5))
    assert narrow[1] == pytest.approx(wide[1], rel=1e-5)
    assert narrow[0] != pytest.approx(wide[0], rel=0.01)
