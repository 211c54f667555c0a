import contextlib
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf

from tests.processes import in_new_process
from tests.training.cluster import job, results_of_job
from tests.training.runs import (
    Crash,
    CrashAfter,
    Listener,
    Range,
    Recorder,
    assert_resumes_from_every_save,
    make_model,
    rows,
    saved_steps,
    shuffled,
    signal_before_step,
    train,
)
from tf_databuf.training.folders import KEPT


def test_mirrored_strategy(tmp_path):
    def check():
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model, stock = make_model(), make_model()
        stock.fit(rows().take(8).batch(4), verbose=0, shuffle=False, callbacks=[Recorder()])
        train(model, rows().take(8).batch(4), tmp_path / "ours", epochs=1)
        for got, expected in zip(model.get_weights(), stock.get_weights(), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-6)
        assert_resumes_from_every_save(
            model, shuffled, tmp_path, epochs=2, validation_data=rows().batch(10)
        )

    in_new_process(check)


def test_two_workers_resume_after_one_is_killed_or_terminated(tmp_path):
    def work(folder, step=0, number=0, **arguments):
        def run(strategy, index):
            with strategy.scope():
                model = make_model("sgd")
            data = rows().shard(2, index).shuffle(5, seed=1).batch(2, drop_remainder=True)
            callbacks = [signal_before_step(step, number)] if index == 1 else []
            return train(
                model,
                data,
                tmp_path / folder,
                callbacks,
                validation_data=rows().batch(10),
                **arguments,
            )

        return run

    unbroken = results_of_job(2, work("unbroken"))
    assert [steps for _, steps in unbroken] == [6, 6]
    assert unbroken[0][0]["history"] == unbroken[1][0]["history"]
    assert unbroken[0][0]["variables"][0] == unbroken[1][0]["variables"][0]

    folders = [tmp_path / "broken" / f"worker-{index}-of-2" for index in range(2)]
    with job(2, work("broken", 3, signal.SIGKILL)) as workers:
        assert workers[1].exit_code() == -signal.SIGKILL
    with job(2, work("broken", 2, signal.SIGTERM, save_every=None)) as workers:
        assert [worker.exit_code() for worker in workers] == [-signal.SIGTERM] * 2
    assert [saved_steps(folder)[0] for folder in folders] == [4, 4]

    # As if the second worker had died before its save: both must go back.
    max(folders[1].glob("step-4-*.json")).unlink()
    resumed = results_of_job(2, work("broken"))
    assert resumed == [(outcome, 4) for outcome, _ in unbroken]


def test_what_two_workers_make_of_their_data(tmp_path):
    def work(strategy, index):
        with strategy.scope():
            model = Listener()
        with pytest.warns(UserWarning, match="each reads every row"):
            train(model, Range(8).batch(4), tmp_path / "same", epochs=1)
        numbers = model.numbers()

        with pytest.raises(ValueError, match="worker 1 ended before"):
            train(model, Range(5).shard(2, index).batch(1), tmp_path / "uneven")

        if index == 1:
            shutil.rmtree(tmp_path / "same" / "worker-1-of-2")
        with pytest.warns(UserWarning), pytest.raises(tf.errors.DataLossError, match="in common"):
            train(model, Range(8).batch(4), tmp_path / "same")
        return numbers

    assert results_of_job(2, work) == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_two_workers_go_on_together_where_only_one_has_saved_or_has_new_data(tmp_path):
    train(Listener(), Range(-1, 0).batch(1), tmp_path / "grown", epochs=1)

    def work(strategy, index):
        with strategy.scope():
            model = Listener()
        first, heard = 10 * index, {}

        def run(name, steps=None, start=first):
            data = Range(start, start + 3).batch(1)
            callbacks = [] if steps is None else [CrashAfter(steps)]
            with pytest.raises(Crash) if callbacks else contextlib.nullcontext():
                train(model, data, tmp_path / name, callbacks, epochs=2, allow_new_data=True)
            heard[name] = model.numbers()

        def die_before_the_commit(name):
            own, kept = tmp_path / name / f"worker-{index}-of-2", tmp_path / f"{name}-{index}"
            if own.exists():
                shutil.copytree(own, kept)
            run(name, steps=1)
            if index == 1:
                shutil.rmtree(own)
                if kept.exists():
                    kept.rename(own)
            shutil.rmtree(kept, ignore_errors=True)

        run("killed", steps=1)
        for _ in range(KEPT):
            die_before_the_commit("killed")
        run("killed")

        for _ in range(2):
            die_before_the_commit("grown")
        run("grown")

        model.count.assign(0)
        run("appended", steps=1)
        run("appended", start=2 * first)
        return heard

    assert results_of_job(2, work) == [
        {"killed": [0, 1, 2] * 2, "grown": [-1, 0, 1, 2], "appended": [0, *[0, 1, 2] * 2]},
        {
            "killed": [10, 11, 12] * 2,
            "grown": [-1, 10, 11, 12],
            "appended": [10, *[20, 21, 22] * 2],
        },
    ]
