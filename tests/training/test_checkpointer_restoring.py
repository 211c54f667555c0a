"""What a restore reads and writes, where it can read from, and what a failed one leaves."""

import gc
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import Listener, Range
from tests.training.test_checkpointer import Job, flip_a_bit, steps_in
from tf_databuf._tf_private.checkpoints import PythonState, SavedTensors

BYTES = 32 << 20


def traffic_of(action):
    """The bytes that this process reads and writes, as multiples of `BYTES`."""

    def counts():
        fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return np.array([int(fields["rchar"]), int(fields["wchar"])])

    before = counts()
    action()
    return ((counts() - before) / BYTES).round().tolist()


def fit(folder, epochs, model=None, **arguments):
    model = model or Listener()
    tdb.fit(model, Range(3).batch(1), folder, epochs, verbose=0, **arguments)
    return model.numbers()


def test_a_restore_reads_once_and_writes_nothing(tmp_path, monkeypatch):
    large = tf.Variable(tf.ones(BYTES // 4))
    checkpointer = tdb.Checkpointer(tmp_path / "own", large=large)
    checkpointer.save(1)
    for _ in range(2):  # The second has imported all that a resume needs.
        fit(tmp_path / "fit", 2, track={"large": large})

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    for restore in (checkpointer.load, lambda: fit(tmp_path / "fit", 2, track={"large": large})):
        large.assign(tf.zeros_like(large))
        assert traffic_of(restore) == [1, 0]
        assert large.numpy().all()
    assert traffic_of(lambda: tdb.load_weights(Listener(), tmp_path / "fit")) == [0, 0]


@pytest.mark.parametrize("name", ["run[1]", "a*b?", "back\\slash", "[", "größe %s 100%", "a\nb"])
def test_any_folder_name_works(tmp_path, name):
    Job(tmp_path / "run1" / "own").save(9)  # What the first would match as a pattern.
    Job(tmp_path / name / "own", max_to_keep=2).save(1, 2, 3)
    assert Job(tmp_path / name / "own").load() == 3
    assert steps_in(tmp_path / name / "own") == [3, 2]
    with pytest.raises(ValueError, match=r"is of other objects.*dtype"):
        tdb.Checkpointer(tmp_path / name / "own", first=tf.Variable(1.0)).load()


def test_fit_and_load_weights_take_such_a_name_too(tmp_path):
    fit(tmp_path / "run[1]", 1)
    assert fit(tmp_path / "run[1]", 2) == [0, 1, 2] * 2
    assert tdb.load_weights(Listener(), tmp_path / "run[1]") == 6


def test_a_url_may_have_such_a_name(tmp_path):
    url = f"ram://{tmp_path.name}/run[1]"
    Job(url).save(1, 2)
    assert Job(url).load() == 2
    tf.io.gfile.rmtree(url)


@pytest.mark.parametrize("name", ["run", "run[1]"])
def test_a_variable_that_is_made_after_the_load_gets_its_value(tmp_path, name):
    def load_and_make():
        module = tf.Module()
        tdb.Checkpointer(tmp_path / name, module=module).load()
        gc.collect()
        module.late = tf.Variable(0)
        return int(module.late)

    saved = tf.Module()
    saved.late = tf.Variable(7)
    tdb.Checkpointer(tmp_path / name, module=saved).save(1)
    assert load_and_make() == 7
    gc.collect()
    assert str(tmp_path / name) not in {
        str(each.resolve()) for each in Path("/proc/self/fd").iterdir()
    }


def test_fit_restores_a_tracked_variable_that_a_callback_makes(tmp_path):
    class Maker(keras.callbacks.Callback):
        def on_train_begin(self, logs):
            module.late = tf.Variable(0)
            module.late.assign_add(100)

        def on_train_batch_end(self, batch, logs):
            module.late.assign_add(1)

    for epochs in (1, 2):
        module = tf.Module()
        fit(tmp_path, epochs, track={"module": module}, callbacks=[Maker()])
    assert int(module.late) == 106


class Note(PythonState):
    def __init__(self, text):
        self.text = text

    def serialize(self):
        return self.text

    def deserialize(self, text):
        self.text = text.decode()


class Refuser(SavedTensors):
    """Takes back only what it has itself."""

    def __init__(self, number):
        self.number = number

    def export(self):
        return {"value": tf.constant(self.number)}

    def accept(self, tensors):
        if int(tensors["value"]) != self.number:
            raise ValueError("not mine")


def test_every_kind_of_object_gets_its_state_back_when_the_last_refuses(tmp_path):
    def make(number):
        table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, -1)
        dense = tf.lookup.experimental.DenseHashTable(tf.int32, tf.int32, 0, -1, -2)
        buffer = tdb.DataBuffer(tf.TensorSpec([], tf.int32), 4)
        table.insert(0, number), dense.insert(0, number), buffer.add_batch([number])
        numbers = iter(Range(9))
        for _ in range(number):
            next(numbers)
        kinds = [Note(str(number)), tf.Variable(number), keras.Variable(np.int32(number))]
        return {"kinds": [*kinds, table, dense, buffer, numbers], "z": [[[[Refuser(number)]]]]}

    tdb.Checkpointer(tmp_path, **make(1)).save(1)
    with pytest.raises(ValueError, match="not mine"):
        tdb.Checkpointer(tmp_path, **(objects := make(2))).load()
    note, variable, weight, table, dense, buffer, numbers = objects["kinds"]
    values = [variable, weight.value, table[0], dense[0], buffer.get_all()[0], next(numbers)]
    assert [int(note.text), *map(int, values)] == [2] * 7


def test_damage_to_any_byte_of_the_data_gives_way_to_the_checkpoint_before(tmp_path):
    """The bytes are checked as they are read, and an iterator's are parsed before that."""
    note, number, numbers = Note(""), tf.Variable(0), iter(Range(9).shuffle(2, seed=1))
    checkpointer = tdb.Checkpointer(tmp_path, note=note, number=number, numbers=numbers)
    for step in (1, 2):
        note.text = str(int(number.assign(step)))
        next(numbers)
        data = Path(checkpointer.save(step) + ".data-00000-of-00001")
    whole, random = data.read_bytes(), np.random.default_rng(0)
    for place in range(0, len(whole), 1 if os.environ.get("TDB_EVERY_FAULT") else 7):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        data.write_bytes(damaged)
        with pytest.warns(RuntimeWarning, match="step-2-2.* fails its checksum"):
            assert checkpointer.load() == int(number) == int(note.text) == 1


def test_a_chosen_checkpoint_that_is_damaged_or_gone_is_an_error(tmp_path):
    Job(tmp_path).save(1, 2)
    job = Job(tmp_path)
    newer, older = job.checkpointer.checkpoints()
    flip_a_bit(Path(newer.path + ".data-00000-of-00001"))
    os.remove(older.path + ".json")
    for checkpoint in (newer, older):
        with pytest.raises(tf.errors.DataLossError, match="damaged or has been removed"):
            job.checkpointer.load(checkpoint)
    assert int(job.first) == -1


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_fit_goes_back_past_damaged_tensors(tmp_path, run_eagerly):
    fit(tmp_path / "run", 3, Listener(run_eagerly=run_eagerly))
    files = sorted((tmp_path / "run").glob("*.data-*"))
    for file in files[1:]:
        flip_a_bit(file)
    shutil.copytree(tmp_path / "run", tmp_path / "lost")
    with pytest.warns(RuntimeWarning, match="fails its checksum"):
        assert fit(tmp_path / "run", 4, Listener(run_eagerly=run_eagerly)) == [0, 1, 2] * 4

    flip_a_bit(tmp_path / "lost" / files[0].name)
    with warnings.catch_warnings(), pytest.raises(tf.errors.DataLossError, match="Every"):
        warnings.simplefilter("ignore", RuntimeWarning)
        fit(tmp_path / "lost", 4, Listener(run_eagerly=run_eagerly))
