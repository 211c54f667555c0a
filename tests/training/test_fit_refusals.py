"""What cannot be resumed exactly is reported, and what doesn't fit a checkpoint is refused."""

import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import (
    Counting,
    Listener,
    Range,
    X,
    Y,
    make_model,
    rows,
    shuffled,
    train,
    values_of,
)
from tests.training.test_fit_sources import bucket_iterator
from tf_databuf.training.state.values import Values

LOADER = tdb.DataLoader([1, 2])


def noisy(x):
    return x + tf.random.uniform([], maxval=2, dtype=tf.int64)


def with_generator():
    generator = tf.random.Generator.from_seed(1)
    return Range(4).map(lambda x: x + generator.uniform([], maxval=2, dtype=tf.int64))


def with_keras_layer():
    layer = keras.layers.GaussianNoise(1.0)
    return Range(4).map(lambda x: layer(tf.cast(x, tf.float32), training=True))


def with_captured_shuffle():
    inner = Range(4).shuffle(4, seed=1)
    return Range(2).flat_map(lambda _: inner)


def with_unseeded_split():
    tf.random.set_seed(None)
    return Range(9).shuffle(9, reshuffle_each_iteration=False).take(4)


HAZARDS = {
    "RandomUniformInt.*random_map": lambda: Range(4).map(noisy),
    "RandomUniformInt is": lambda: Range(2).interleave(lambda _: Range(2).map(noisy)),
    "RngReadAndSkip.*stateless": with_generator,
    "AssignVariableOp.*random_map.*into the model": with_keras_layer,
    "from_generator.*DataLoader": lambda: tf.data.Dataset.from_generator(
        lambda: [1], output_signature=tf.TensorSpec([], tf.int64)
    ),
    "py_function.*materialize": lambda: Range(4).map(lambda x: tf.py_function(abs, [x], tf.int64)),
    "deterministic=False": lambda: Range(4).map(abs, num_parallel_calls=2, deterministic=False),
    "captured by a function": with_captured_shuffle,
    "another split.*seed": with_unseeded_split,
    "keeps its state in files.*tdb.snapshot": lambda: Range(4).cache("never-written"),
    "keeps its state in files": lambda: Range(2).flat_map(
        lambda _: Range(2).cache("in-a-function")
    ),
}


@pytest.mark.parametrize("message", HAZARDS)
def test_an_inexact_pipeline_is_reported_before_the_first_step(tmp_path, message):
    model = Listener()
    with pytest.raises(ValueError, match=f"(?s){message}.*exact=False"):
        tdb.fit(model, HAZARDS[message]().batch(2), tmp_path)
    assert not model.numbers()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("message", ["RandomUniformInt.*random_map", "py_function.*materialize"])
def test_an_inexact_resume_can_be_accepted(tmp_path, message):
    def make():
        return HAZARDS[message]().map(lambda x: tf.ensure_shape(x, [])).batch(2)

    train(Listener(), make(), tmp_path, epochs=1, exact=False)
    assert train(Listener(), make(), tmp_path, epochs=2, exact=False)[1] == 2


def test_random_ops_that_cannot_be_seeded_in_the_model_and_in_validation_are_reported(tmp_path):
    class Noisy(Listener):
        def train_step(self, data):
            drawn = tf.random.uniform_candidate_sampler(data[:, None], 1, 2, True, 9)
            return super().train_step(drawn.sampled_candidates)

    model = Noisy()
    with pytest.raises(ValueError, match="the model exactly:\n- UniformCandidateSampler"):
        tdb.fit(model, Range(4).batch(2), tmp_path)
    assert not model.numbers()
    with pytest.raises(ValueError, match="the validation data exactly"):
        tdb.fit(Listener(), Range(4).batch(2), tmp_path, validation_data=Range(4).map(noisy))
    with pytest.raises(ValueError, match="the validation data exactly:\n- A shuffle"):
        tdb.fit(Listener(), Range(4).batch(2), tmp_path, validation_data=with_unseeded_split())


def test_a_generator_as_validation_data_is_reported(tmp_path):
    batches = ((X, Y) for _ in range(9))
    with pytest.warns(UserWarning, match="validation_data is a generator"):
        tdb.fit(Listener(), Range(2).batch(2), tmp_path, 0, validation_data=batches, verbose=0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    train(make_model("sgd"), shuffled(), folder, epochs=1)
    return folder


OTHER_DATA = {
    "TensorSlice have": lambda: (
        tf.data.Dataset.from_tensor_slices((X + 1, Y)).shuffle(10, 1).batch(4)
    ),
    "Shuffle have": lambda: rows().shuffle(10, seed=2).batch(4),
    "of Shuffle have": lambda: rows().shuffle(10, 1, reshuffle_each_iteration=False).batch(4),
    "Batch have": lambda: rows().shuffle(10, seed=1).batch(5),
    "these are TensorSlice, Batch": lambda: rows().batch(4),
    "this is a Counting": lambda: Counting(ends_at_iter=True),
}


@pytest.mark.parametrize("message", OTHER_DATA)
def test_a_checkpoint_of_other_data_is_refused_and_left_whole(saved, message):
    model, files = make_model("sgd"), contents(saved)
    before = values_of(model)
    with pytest.raises(ValueError, match=f"is of other data: .*{message}"):
        train(model, OTHER_DATA[message](), saved)
    assert values_of(model) == before
    assert contents(saved) == files


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("variable 0 was float32.3, 4.", {"optimizer": "sgd", "units": 5}),
        ("was SGD", {"optimizer": "adam"}),
    ],
)
def test_a_checkpoint_of_another_model_is_refused_and_left_whole(saved, message, options):
    model, files = make_model(**options), contents(saved)
    before = model.get_weights()
    with pytest.raises(ValueError, match=f"is of another model: .*{message}"):
        train(model, shuffled(), saved)
    np.testing.assert_equal(model.get_weights(), before)
    assert contents(saved) == files


def test_other_tracked_objects_and_other_checkpoints_are_refused(saved, tmp_path):
    tf.random.set_seed(0)  # As it was for the saved run, in whose shuffle it counts.
    with pytest.raises(ValueError, match="it tracked"):
        train(Listener(), shuffled(), saved, track={"count": tf.Variable(0)})
    tdb.Checkpointer(tmp_path).save(1)
    with pytest.raises(ValueError, match="was not saved by"):
        train(Listener(), shuffled(), tmp_path)


def test_a_run_of_a_newer_release_is_refused_and_left_whole(saved, tmp_path):
    metadata = next(tdb.Checkpointer(saved).checkpoints()).metadata
    assert metadata["fit_version"] == 2
    tdb.Checkpointer(tmp_path).save(1, metadata | {"fit_version": 3})
    files = contents(tmp_path)
    with pytest.raises(ValueError, match=r"format version 3, so a newer .* Upgrade"):
        train(Listener(), shuffled(), tmp_path)
    assert contents(tmp_path) == files


@pytest.mark.parametrize("is_fused", [False, True])
def test_other_padding_is_other_data(tmp_path, is_fused):
    def make(value):
        rows = Range(4).map(lambda x: {"ids": tf.range(x)})
        rows = rows.apply(tdb.snapshot(tmp_path / "data")) if is_fused else rows
        return rows.padded_batch(2, padding_values={"ids": np.int64(value)})

    model = Listener()
    train(model, make(0), tmp_path / "run", epochs=1)
    with pytest.raises(ValueError, match=r"(PaddedBatch|DatabufSnapshot) have changed"):
        train(model, make(-1), tmp_path / "run", epochs=2)
    assert train(model, make(0), tmp_path / "run", epochs=2)[1] == 2


def test_the_function_that_reads_a_snapshot_is_part_of_the_pipeline(tmp_path):
    rows = Range(4).apply(tdb.legacy_snapshot(tmp_path / "data", shuffle_on_read=True))
    with pytest.raises(ValueError, match="RandomUniformInt is a stateful random op"):
        train(Listener(), rows.batch(2), tmp_path / "run")


def test_a_function_is_part_of_the_data_but_tuning_is_not(tmp_path):
    def make(factor, threads):
        return Range(4).map(lambda x: x * factor, threads).batch(2).prefetch(threads)

    train(Listener(), make(2, threads=1), tmp_path, epochs=1)
    with pytest.raises(ValueError, match="ParallelMap have changed"):
        train(Listener(), make(3, threads=1), tmp_path, epochs=2)
    assert train(Listener(), make(2, threads=3), tmp_path, epochs=2)[1] == 2


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, "position in a list", {"data": [1, 2]}),
        (TypeError, "position in a generator", {"data": (x for x in X)}),
        (TypeError, "not an iterator", {"data": lambda: iter(Range(4))}),
        (ValueError, "no end", {"data": lambda: Range(4).repeat()}),
        (TypeError, "Keras 3 model", {"model": len}),
        (ValueError, "save_every must be at least 1", {"save_every": 0}),
        (TypeError, "epochs must be an integer", {"epochs": 1.5}),
        (TypeError, "y only with arrays", {"y": Y}),
        (TypeError, "validation_split only with arrays", {"validation_split": 0.1}),
        (TypeError, "must be arrays too", {"data": X, "y": "labels"}),
        (TypeError, "another name for data", {"x": X}),
        (ValueError, "same number of samples", {"data": X, "y": Y[:3]}),
        (ValueError, "no rows", {"data": X[:0]}),
        (ValueError, "batch_size must be at least 1", {"data": X, "batch_size": 0}),
        (ValueError, "validation_split must be", {"data": X, "validation_split": 2}),
        (TypeError, "shuffle must be True or False", {"data": X, "shuffle": "no"}),
        (TypeError, "map names to objects", {"track": [1]}),
        (ValueError, "trackable", {"track": {"number": 1}}),
        (TypeError, r"Pass EarlyStopping\(", {"callbacks": [keras.callbacks.EarlyStopping]}),
        (TypeError, "as_dataset", {"validation_data": bucket_iterator}),
        (ValueError, "Make a second", dict.fromkeys(["data", "validation_data"], LOADER)),
        (ValueError, "checkpoint_dir must be a folder", {"checkpoint_dir": __file__}),
        (ValueError, "BackupAndRestore", {"callbacks": [keras.callbacks.BackupAndRestore("x")]}),
    ],
)
def test_bad_arguments(tmp_path, error, message, arguments):
    arguments = {"model": Listener(), "data": Range(4).batch(2), **arguments}
    arguments |= {k: v() for k, v in arguments.items() if isinstance(v, types.FunctionType)}
    with pytest.raises(error, match=message):
        tdb.fit(**{"checkpoint_dir": tmp_path, **arguments})


def test_compiling_in_a_callback_is_refused(tmp_path):
    model = Listener()
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.compile("sgd"))
    with pytest.raises(RuntimeError, match="compiled the model again"):
        train(model, Range(4).batch(2), tmp_path, [callback])


def test_a_callbacks_state_comes_back_with_its_types(tmp_path):
    saved, restored = Values(), Values()
    saved.value = {
        (1, "key"): [None, True, 2**70, float("inf"), "tëxt", b"\xff\0", (), ["list"]],
        "arrays": (np.float32(0.1), np.arange(4, dtype=np.int16).reshape(2, 2), tf.constant([0.5])),
    }
    tf.train.Checkpoint(restored).read(tf.train.Checkpoint(saved).write(tmp_path / "values"))
    assert repr(restored.value) == repr(saved.value)
    saved.value = {"a set": {1}}
    with pytest.raises(TypeError, match="cannot save a set"):
        saved.export()
