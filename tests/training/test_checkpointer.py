import collections
import json
import os
import re
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.training.runs import Listener


class Job:
    """Objects whose values all tell the step they were saved at."""

    def __init__(self, folder, **options):
        self.first, self.last = tf.Variable(-1), tf.Variable([-1.0] * 50)
        self.checkpointer = tdb.Checkpointer(folder, first=self.first, last=self.last, **options)

    def save(self, *steps, blocking=True):
        for step in steps:
            self.first.assign(step)
            self.last.assign([float(step)] * 50)
            path = self.checkpointer.save(step, blocking=blocking)
        return path

    def load(self):
        step = self.checkpointer.load()
        assert {int(self.first), *self.last.numpy()} == {step}
        return step


def steps_in(folder):
    return [checkpoint.step for checkpoint in tdb.Checkpointer(folder).checkpoints()]


def test_load_gives_minus_one_and_writes_nothing_where_nothing_was_saved(tmp_path):
    assert Job(tmp_path / "run").load() == -1
    assert not list(tmp_path.iterdir())


def test_another_process_loads_the_step_and_the_values(tmp_path):
    Job(tmp_path / "a" / "b").save(10)
    assert in_new_process(lambda: Job(tmp_path / "a" / "b").load()) == 10


def test_the_latest_save_counts_whatever_its_step(tmp_path):
    Job(tmp_path).save(9, 10, 10, 4)
    assert Job(tmp_path).load() == 4
    assert steps_in(tmp_path) == [4, 10, 10]


@pytest.mark.parametrize(("max_to_keep", "kept"), [(1, [3]), (2, [3, 2]), (None, [3, 2, 1, 0])])
def test_only_the_last_few_stay(tmp_path, max_to_keep, kept):
    (tmp_path / "notes.txt").write_text("mine")
    for step in range(4):
        Job(tmp_path, max_to_keep=max_to_keep).save(step)
    assert steps_in(tmp_path) == kept
    assert len(list(tmp_path.glob("step-*"))) == 3 * len(kept)
    assert (tmp_path / "notes.txt").exists()


def test_stock_tensorflow_reads_the_checkpoints(tmp_path):
    Job(tmp_path).save(1, 2)
    first = tf.Variable(0)
    tf.train.Checkpoint(first=first).read(tf.train.latest_checkpoint(tmp_path)).expect_partial()
    assert int(first) == 2


def test_a_relative_folder_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Job("old run").save(1, 2)
    shutil.move("old run", "new")
    Job("new").save(3, 4)
    assert steps_in("new") == [4, 3, 2]


def test_an_older_checkpoint_can_be_chosen_by_its_metadata(tmp_path):
    value = tf.Variable(0, dtype=tf.int64)
    checkpointer = tdb.Checkpointer(tmp_path, value=value)
    for loss in (0.5, 0.2, 0.3):
        checkpointer.save(value.assign_add(1), {"loss": loss, 7: "keys become strings"})
    best = min(checkpointer.checkpoints(), key=lambda saved: saved.metadata["loss"])
    assert checkpointer.load(best) == int(value) == 2


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        *(
            (s, d)
            for s in (".index", ".data-00000-of-00001", ".json")
            for d in (flip_a_bit, cut_short)
        ),
        (".index", Path.unlink),
        (".data-00000-of-00001", Path.unlink),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, suffix, damage):
    damage(Path(Job(tmp_path).save(1, 2) + suffix))
    job = Job(tmp_path)
    with pytest.warns(RuntimeWarning, match="damaged checkpoint .*step-2-2"):
        assert job.load() == 1
    job.save(2)
    assert Job(tmp_path).load() == 2


def test_it_is_an_error_when_all_are_damaged(tmp_path):
    flip_a_bit(Path(Job(tmp_path).save(1) + ".index"))
    with pytest.warns(RuntimeWarning), pytest.raises(tf.errors.DataLossError, match="Every"):
        Job(tmp_path).load()


@pytest.mark.parametrize("content", [b"", b"\0" * 100, b"\xff\xfe", b"model_checkpoint_pa"])
def test_the_managers_own_file_may_be_lost(tmp_path, content):
    Job(tmp_path).save(1, 2, 3)
    (tmp_path / "checkpoint").write_bytes(content)
    assert Job(tmp_path).load() == 3
    Job(tmp_path).save(4)
    assert steps_in(tmp_path) == [4, 3, 2]


@pytest.mark.parametrize("other", [{"last": [0.0] * 3}, {"unsaved": 0.0}])
def test_objects_that_do_not_fit_stay_as_they_were(tmp_path, other):
    Job(tmp_path).save(1)
    first = tf.Variable(77)
    others = {name: tf.Variable(value) for name, value in other.items()}
    with pytest.raises(ValueError, match="is of other objects"):
        tdb.Checkpointer(tmp_path, first=first, **others).load()
    assert int(first) == 77
    assert Job(tmp_path).load() == 1


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path):
    path = Path(Job(tmp_path).save(1, 2) + ".json")
    content = {"format_version": 3}
    path.write_text(json.dumps({**content, "crc32": zlib.crc32(json.dumps(content).encode())}))
    before = sorted(tmp_path.iterdir())
    for use in (Job(tmp_path).load, lambda: Job(tmp_path, max_to_keep=1).save(3)):
        with pytest.raises(ValueError, match=r"format version 3, so a newer .* Upgrade"):
            use()
    assert sorted(tmp_path.iterdir()) == before


def test_a_folder_of_stock_checkpoints_is_left_alone(tmp_path):
    tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1).save()
    with pytest.raises(ValueError, match="folder of its own"):
        Job(tmp_path).load()
    with pytest.raises(ValueError, match="folder of its own"):
        Job(tmp_path).save(1)


def test_s3_is_made_ready_as_for_snapshots(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.22.0")
    monkeypatch.setitem(sys.modules, "obstore", None)
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", list)
    with pytest.raises(ImportError, match="`cloud` extra"):
        tdb.Checkpointer("s3://bucket/run")


def test_a_variable_of_another_dtype_is_another_object(tmp_path):
    tdb.Checkpointer(tmp_path, count=tf.Variable(1)).save(1)
    with pytest.raises(ValueError, match=r"is of other objects.*dtype"):
        tdb.Checkpointer(tmp_path, count=tf.Variable(1.0)).load()


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="max_to_keep"):
        tdb.Checkpointer(tmp_path, max_to_keep=0)
    with pytest.raises(ValueError, match="trackable"):
        tdb.Checkpointer(tmp_path, number=3)
    with pytest.raises(ValueError, match="not a path"):
        tdb.Checkpointer("")
    with pytest.raises(ValueError, match="is a file"):
        tdb.Checkpointer(__file__)
    with pytest.warns(UserWarning, match='"data" is a dataset, which has no position'):
        tdb.Checkpointer(tmp_path, data=tf.data.Dataset.range(3))
    checkpointer = tdb.Checkpointer(tmp_path)
    with pytest.raises(TypeError, match="takes one of checkpoints"):
        checkpointer.load(1)
    with pytest.raises(RuntimeError, match="runs eagerly"):
        tf.function(checkpointer.save, autograph=False)(1)
    with pytest.raises(ValueError, match="step must be at least 0"):
        checkpointer.save(-1)
    with pytest.raises(TypeError):
        checkpointer.save(1.5)
    with pytest.raises(TypeError, match="blocking must be True or False"):
        checkpointer.save(1, blocking="no")
    with pytest.raises(TypeError, match="metadata must fit JSON"):
        checkpointer.save(1, metadata=object())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (lambda: {"w": np.ones(3)}, "['w'] is a ndarray"),
        (lambda: [tf.Variable(1), {"a": (tf.Variable(1), [0.5])}], "[1]['a'][1][0] is a float"),
        (lambda: {"pair": (tf.ones(1), None)}, "['pair'][0] is a EagerTensor"),
        (lambda: {"d": collections.defaultdict(w=tf.Variable(1))}, "['d'] is a defaultdict"),
        (lambda: tf.train.Checkpoint(inner={"n": 3}), "['inner']['n'] is a int"),
    ],
)
def test_a_leaf_that_would_not_be_saved_is_refused(tmp_path, make, place):
    with pytest.raises(ValueError, match=re.escape(f'Checkpointer: "params"{place}')):
        tdb.Checkpointer(tmp_path, params=make())
    with pytest.raises(ValueError, match=re.escape(f'tdb.fit: "params"{place}')):
        tdb.fit(Listener(), tf.data.Dataset.range(2).batch(1), tmp_path, track={"params": make()})
    assert not list(tmp_path.iterdir())


def test_containers_of_trackables_are_saved_until_they_gain_another_leaf(tmp_path):
    def make(value):
        module = tf.Module()
        module.settings, module.count = {"units": 3}, tf.Variable(value)
        return {"list": [(tf.Variable(value), module)], "unused": None, "empty": ()}

    saved, loaded = make(7), make(0)
    checkpointer = tdb.Checkpointer(tmp_path, params=saved)
    checkpointer.save(1)
    tdb.Checkpointer(tmp_path, params=loaded).load()
    assert int(loaded["list"][0][0]) == int(loaded["list"][0][1].count) == 7
    saved["late"] = np.ones(3)
    with pytest.raises(ValueError, match=r"\['late'\] is a ndarray"):
        checkpointer.save(2)


def test_two_that_keep_all_can_take_turns(tmp_path):
    first, second = Job(tmp_path, max_to_keep=None), Job(tmp_path, max_to_keep=None)
    saved = [job.save(step) for step, job in enumerate([first, first, second, second, first])]
    assert steps_in(tmp_path) == [4, 3, 2, 1, 0]
    assert tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, None).checkpoints == saved
    shutil.rmtree(tmp_path)
    first.save(9)
    assert steps_in(tmp_path) == [9]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("owner", "name"),
    [(tf.io.gfile, "GFile"), (tf.train.Checkpoint, "read")],
    ids=["verify", "read"],
)
@pytest.mark.parametrize("races", [1, 3, 4])
def test_a_load_that_a_saver_outruns_finds_the_newer_checkpoint(
    tmp_path, monkeypatch, owner, name, races
):
    monkeypatch.setattr("tf_databuf.training.saving.reading._MAX_RACES", 4)
    saver, steps, real = Job(tmp_path, max_to_keep=1), list(range(races + 1)), getattr(owner, name)
    saver.save(steps.pop(0))

    def save_first(*arguments):
        if steps and str(tmp_path) in str(arguments):
            with monkeypatch.context() as patch:
                patch.setattr(owner, name, real)
                saver.save(steps.pop(0))
        return real(*arguments)

    monkeypatch.setattr(owner, name, save_first)
    if races < 4:
        assert Job(tmp_path).load() == races
    else:
        with pytest.raises(tf.errors.UnavailableError, match="larger max_to_keep"):
            Job(tmp_path).load()
