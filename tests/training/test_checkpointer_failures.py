"""Fails the first I/O call of a save, then the second, and so on."""

import contextlib
import itertools
import os
import shutil
import signal
import sys

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, wait_until
from tests.training.test_checkpointer import Job, steps_in


@contextlib.contextmanager
def before_each_io_call(action):
    """Covers TensorFlow's file functions, its ops (which write the tensors) and `fsync`."""

    def watch(frame, event, function):
        if event == "c_call" and (
            "file_io" in (function.__module__ or "")
            or function.__name__ in ("fsync", "TFE_Py_FastPathExecute")
        ):
            action()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_a_crash_before_any_call_leaves_the_old_or_the_new_checkpoint(tmp_path):
    job = Job(tmp_path / "run", max_to_keep=1)
    job.save(1)
    crashes = []

    def keep_what_a_crash_would_leave():
        crashes.append(shutil.copytree(tmp_path / "run", tmp_path / f"crash-{len(crashes)}"))

    with before_each_io_call(keep_what_a_crash_would_leave):
        job.save(2)

    loaded = [Job(folder).load() for folder in crashes]
    assert loaded == sorted(loaded)
    assert set(loaded) == {1, 2}
    for folder in crashes:
        Job(folder, max_to_keep=1).save(3)
        assert steps_in(folder) == [3]
        assert len(list(folder.glob("step-*"))) == 3


def test_an_error_in_any_call_loses_nothing(tmp_path):
    for failing in itertools.count():
        job, calls = Job(tmp_path / str(failing), max_to_keep=1), itertools.count()
        job.save(1)

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError("the disk is full")

        try:
            with before_each_io_call(fail):
                job.save(2)
        except OSError:
            assert job.load() in (1, 2)
            job.save(3)
            assert job.load() == 3
        else:
            assert job.load() == 2
            if next(calls) <= failing:
                break
    assert failing > 20


def test_the_new_checkpoint_is_synced_before_the_old_one_goes(tmp_path, monkeypatch):
    job = Job(tmp_path, max_to_keep=1)
    old = job.save(1)
    synced, fsync = [], os.fsync

    def record(descriptor):
        assert os.path.exists(old + ".index")
        synced.append((os.fstat(descriptor).st_ino, (tmp_path / "step-2-2.json").exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    job.save(2)
    before_commit = {inode for inode, committed in synced if not committed}
    assert before_commit == {path.stat().st_ino for path in [tmp_path, *tmp_path.glob("step-*")]}
    assert synced[-1] == (tmp_path.stat().st_ino, True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("blocking", [True, False])
def test_sigkill_while_the_tensors_are_written(tmp_path, blocking):
    def make():
        values = tf.Variable(tf.zeros(4 << 20, tf.int32))
        return values, tdb.Checkpointer(tmp_path, values=values)

    def save_forever():
        values, checkpointer = make()
        for step in itertools.count(1):
            values.assign_add(tf.ones_like(values))
            checkpointer.save(step, blocking=blocking)

    def is_writing():
        return any(".tempstate" in name and "step-1-" not in name for name in os.listdir(tmp_path))

    with Child(save_forever) as child:
        wait_until(is_writing, "a later save is under way")
        child.kill()
        assert child.exit_code() == -signal.SIGKILL
    values, checkpointer = make()
    step = checkpointer.load()
    assert step >= 1
    assert (values.numpy() == step).all()
    shutil.rmtree(tmp_path)
