"""Runs that end by a signal, and go on in another process."""

import os
import signal
import threading

import pytest
import tensorflow as tf

from tests.processes import Child, in_new_process
from tests.training.runs import (
    Listener,
    Range,
    make_model,
    saved_steps,
    shuffled,
    signal_before_step,
    train,
)
from tf_databuf.training import driver


def test_sigterm_then_sigkill_then_a_kill_inside_a_save(tmp_path):
    folder = tmp_path / "broken"

    def run(step, number, **arguments):
        train(make_model(), shuffled(), folder, [signal_before_step(step, number)], **arguments)

    def die_in_the_second_save():
        rename, commits = tf.io.gfile.rename, iter([False, True])

        def rename_or_die(source, target, **options):
            if target.endswith(".json") and next(commits):
                os.kill(os.getpid(), signal.SIGKILL)
            rename(source, target, **options)

        tf.io.gfile.rename = rename_or_die
        train(make_model(), shuffled(), folder)

    with Child(lambda: run(2, signal.SIGTERM, save_every=None)) as child:
        assert child.exit_code() == -signal.SIGTERM
    assert saved_steps(folder) == [2]
    with Child(lambda: run(4, signal.SIGKILL, save_every=2)) as child:
        assert child.exit_code() == -signal.SIGKILL
    assert saved_steps(folder) == [4, 3, 2]
    with Child(die_in_the_second_save) as child:
        assert child.exit_code() == -signal.SIGKILL
    assert saved_steps(folder) == [5, 4, 3]

    unbroken, _ = train(make_model(), shuffled(), tmp_path / "unbroken")
    assert in_new_process(lambda: train(make_model(), shuffled(), folder)) == (unbroken, 4)


@pytest.fixture
def handle():
    """Sets a signal's handler for one test."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("presses", "saved"), [(1, [2]), (2, [])])
def test_ctrl_c_finishes_the_step_and_saves_unless_pressed_twice(tmp_path, handle, presses, saved):
    model, press = Listener(), signal_before_step(2, *[signal.SIGINT] * presses)
    with pytest.raises(KeyboardInterrupt):
        train(model, Range(5).batch(1), tmp_path, [press], save_every=None)
    assert saved_steps(tmp_path) == saved
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    train(model := Listener(), Range(5).batch(1), tmp_path, epochs=1)
    assert model.numbers() == [0, 1, 2, 3, 4]


def test_the_users_own_handler_runs_after_the_save(tmp_path, handle):
    seen = []
    handle(signal.SIGTERM, lambda *_: seen.append(saved_steps(tmp_path)))
    callbacks = [signal_before_step(2, signal.SIGTERM)]
    _, steps = train(Listener(), Range(5).batch(1), tmp_path, callbacks, epochs=1, save_every=None)
    assert (seen, steps) == ([[2]], 5)


def test_it_runs_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=train, args=(Listener(), Range(2).batch(1), tmp_path))
    thread.start()
    thread.join()
    assert saved_steps(tmp_path)[0] == 6


def test_by_default_it_saves_once_a_minute(tmp_path, monkeypatch):
    model = Listener()

    class Clock:
        monotonic = staticmethod(lambda: 25.0 * len(model.numbers()))

    monkeypatch.setattr(driver, "time", Clock)
    train(model, Range(8).batch(1), tmp_path, epochs=1, save_every=None)
    assert saved_steps(tmp_path) == [8, 6, 3]
