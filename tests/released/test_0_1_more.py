"""Release 0.1's Keras files, runs on several workers, pickles and keys of its own names hold."""

import json
import pickle
import runpy
import shutil
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.cluster import results_of_job
from tf_databuf.snapshots.keys.ownership import library_name
from tf_databuf.snapshots.keys.values import digest_function

RELEASE = Path(__file__).with_name("0.1-more")
PROGRAM = str(RELEASE / "program.py")
program = types.SimpleNamespace(**runpy.run_path(PROGRAM))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))


@pytest.fixture
def record():
    return json.loads(Path("record.json").read_text())


def next_states(model):
    """Keras 3.8 stores training=False with each layer's call, and 3.16 holds the model to that."""

    def layer(inputs, training):
        return model.layers[-1](*inputs, training=training)

    return [program.step(layer, training) for training in (True, False)]


def test_a_keras_file_keeps_both_carried_states():
    model = keras.saving.load_model("doubler.keras")
    assert model.layers[-1].max_batch_size == 2
    assert next_states(model) == [[7, 21], [3, 9]]


def assert_the_job_goes_on(folder, count):
    def work(strategy, index):
        return runpy.run_path(PROGRAM)["fit"](strategy, index, folder)

    results = results_of_job(count, work) if count > 1 else [work(tf.distribute.get_strategy(), 0)]
    expected = velocity = 0.0
    for x, y in program.line().dataset(4, True, 1, epoch=0, num_epochs=3).as_numpy_iterator():
        velocity = 0.5 * velocity - 1e-3 * np.mean(2 * (expected * x - y) * x)
        expected += velocity
    assert results == [(pytest.approx(expected, rel=1e-5), 9 - program.STOP)] * count


@pytest.mark.filterwarnings("ignore:tdb.fit. LambdaCallback")
@pytest.mark.parametrize("count", [1, 2])
def test_a_job_of_two_workers_goes_on(count):
    assert_the_job_goes_on("run", count)


def sources_of(batches):
    return [batch.source.tolist() for batch in batches]


OBSERVED = {
    "snapshot": lambda snap: (snap.element_spec, np.array(snap[:]).tolist()),
    "vocabulary": lambda words: (words.encode("the black cat"), words.decode([5, 4])),
    "pairs": lambda pairs: (np.array([*pairs.sides.values()]).tolist(), pairs.get_bucket_counts()),
    "batch_sizes": list,
    "pair_iterator": sources_of,
    "batch": lambda batch: sources_of([batch]),
    "prepared": lambda data: (data.as_dict(), sources_of(data.iterator(1))),
    "checkpoint": vars,
    "model": next_states,
}


@pytest.mark.parametrize("name", program.OBJECTS)
def test_a_pickle_is_as_good_as_a_new_object(name):
    loaded = pickle.loads(Path("pickles", name).read_bytes())
    assert OBSERVED[name](loaded) == OBSERVED[name](program.OBJECTS[name]())


def test_each_public_object_counts_in_a_key_as_it_did(record):
    objects = {label: program.named(label) for label in record["names"]}
    assert {label: library_name(each) for label, each in objects.items()} == record["names"]
    assert {label: digest_function(each)[0] for label, each in objects.items()} == record["digests"]


@pytest.mark.parametrize("name", program.REFERRED_TO)
def test_a_generator_that_holds_a_public_object_finds_its_snapshot(name, record):
    (stored,) = Path("keys", name).iterdir()
    value = program.named(f"tdb.{name}")
    snap = program.referring_to(value, f"keys/{name}")
    assert snap.identity == tdb.Snapshot.open(stored).identity
    if program.versions() == record["versions"]:  # Others may write again.
        assert Path(snap.path).name == stored.name
