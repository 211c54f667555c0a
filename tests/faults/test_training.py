"""Whichever call fails, no checkpoint is lost or passed over, and a run ends as an unbroken one."""

import errno
import warnings

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.faults.injection import Fault, sweep
from tests.faults.test_snapshots import kinds_of, reset
from tests.training.runs import Listener
from tests.training.test_checkpointer import Job, steps_in
from tests.training.test_checkpointer_state import Box


@pytest.mark.parametrize("blocking", [True, False])
def test_saving(with_shim, tmp_path, blocking):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        folder, original = tmp_path / "run", tmp_path / "original"
        Job(original).save(1)
        job = Job(folder, max_to_keep=1)

        def trial(fault):
            reset(folder, original)
            with fault.caught_under(folder):
                job.save(2, blocking=blocking)
                job.checkpointer.wait()
            assert steps_in(folder) in ([[1], [2, 1], [2]] if fault.error else [[2]])
            job.save(3)
            assert steps_in(folder) == [3]
            assert len(list(folder.glob("step-*"))) == 3

        return sweep(trial, misleading_too=False)

    assert kinds_of(with_shim(check)) >= {"open", "write", "close", "fsync", "rename", "remove"}


def test_loading(with_shim, tmp_path):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        job = Job(tmp_path)
        job.save(1, 2)

        def trial(fault):
            job.first.assign(-1)
            fault.spares_indexes = True
            with fault.caught_under(tmp_path):
                assert job.load() == 2
            assert int(job.first) == (-1 if fault.error else 2)

        return sweep(trial)

    assert kinds_of(with_shim(check)) >= {"open", "read", "list", "stat"}


def test_restoring_a_state(with_shim, tmp_path):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        for step in (1, 2):
            tdb.Checkpointer(tmp_path, box=Box(step)).save(step, state=Box(step).array)

        def trial(fault):
            box, fault.spares_indexes = Box(0), True
            with fault.caught_under(tmp_path):
                step, state = tdb.Checkpointer(tmp_path, box=box).restore(None)
                assert {step, *state} == {2}
            assert {*box.array} == {0 if fault.error else 2}

        return sweep(trial)

    assert kinds_of(with_shim(check)) >= {"open", "read", "list", "stat"}


def test_a_failed_read_is_not_taken_for_damage(with_shim, tmp_path):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        Job(tmp_path).save(1, 2)

        def trial(fault):
            fault.kinds = "read"
            with fault.caught_under(tmp_path):
                assert steps_in(tmp_path) == [2, 1]

        return sweep(trial)

    assert len(with_shim(check)) >= 6


def test_fit(with_shim, tmp_path):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        folder, original = tmp_path / "run", tmp_path / "original"
        data = tf.data.Dataset.range(8).batch(2)

        def fit(folder, epochs):
            model = Listener()
            tdb.fit(model, data, folder, epochs, save_every=3, verbose=0)
            assert model.numbers() == [*range(8)] * epochs

        fit(original, 1)

        def trial(fault):
            reset(folder, original)
            fault.spares_indexes = True
            with fault.caught_under(folder):
                fit(folder, 2)
            assert steps_in(folder)[0] >= 4
            if fault.error:
                fit(folder, 2)

        return sweep(trial, stride=13, misleading_too=False)

    assert sum(fault.error is not None for fault in with_shim(check)) >= 5


def test_a_file_that_is_too_large_is_not_the_end_of_the_data(with_shim, tmp_path):
    def check():
        job = Job(tmp_path)
        for call in range(3):
            with (fault := Fault(errno.EFBIG, call, kinds="close")).caught_under(tmp_path):
                job.save(1)
            assert isinstance(fault.error, tf.errors.ResourceExhaustedError)
            assert "too large" in fault.error.message

    with_shim(check)


@pytest.mark.parametrize(
    ("number", "kinds"),
    [(errno.EINVAL, "fsync"), (errno.ENOSYS, "fsync link rename"), (errno.EPERM, "link rename")],
)
def test_a_mounted_bucket_works(with_shim, tmp_path, number, kinds):
    def check():
        with Fault(number, kinds=kinds).under(tmp_path):
            Job(tmp_path / "own", max_to_keep=2).save(1, 2, 3)
            assert Job(tmp_path / "own").load() == 3
            assert steps_in(tmp_path / "own") == [3, 2]
            assert tf.train.latest_checkpoint(tmp_path / "own").endswith("step-3-3")
            for epochs in (1, 2):
                model = Listener()
                tdb.fit(
                    model, tf.data.Dataset.range(4).batch(2), tmp_path / "fit", epochs, verbose=0
                )
            assert model.numbers() == [0, 1, 2, 3] * 2

    with_shim(check)


def test_keeping_all_costs_the_same_calls_at_every_save(with_shim, tmp_path):
    def check():
        job, calls = Job(tmp_path, max_to_keep=None), []
        for step in range(30):
            with (counter := Fault(0, count=0)).under(tmp_path):
                job.save(step)
            calls.append(counter.calls)
        return calls

    calls = with_shim(check)
    assert calls[-1] == calls[2] > 0
