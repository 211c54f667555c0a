"""Exceptions, deaths and stalls in the user's code."""

import atexit
import concurrent.futures
import contextlib
import errno
import json
import os
import signal
import sys
import threading
import time

import keras
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented, block, die, first_time, pid
from tests.processes import DEADLINE_SECONDS, wait_until
from tests.resuming import plain
from tf_databuf.loader.shipping import Shipment
from tf_databuf.loader.sources import DatasetSource
from tf_databuf.loader.worker import Worker


def failing_at(bad_index, fail):
    def sample(index):
        if index == bad_index:
            fail()
        return index

    return Calls(20, sample)


def test_an_exception_comes_in_order_with_index_and_traceback():
    def decode_image():
        raise ValueError("bad header")

    batches = iter(tdb.DataLoader(failing_at(7, decode_image), batch_size=2, num_workers=2))
    assert plain([next(batches) for _ in range(3)]) == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(ValueError, match=r"(?s)sample 7: bad header.*Traceback.*in decode_image"):
        next(batches)


def test_exceptions_keep_their_type(num_workers):
    class Odd(Exception):
        def __init__(self, code, lock):
            super().__init__(f"code {code}")
            self.lock = lock

    def raise_odd():
        raise Odd(3, threading.Lock())

    def caught(kind, fail):
        with pytest.raises(kind, match=r"^DataLoader failed on sample 0") as error:
            list(tdb.DataLoader(failing_at(0, fail), num_workers=min(num_workers, 1)))
        return error.value

    assert "\\n" not in str(caught(KeyError, lambda: {}["label"]))
    assert caught(FileNotFoundError, lambda: os.stat("")).errno == errno.ENOENT
    assert caught(json.JSONDecodeError, lambda: json.loads("[1,")).pos == 3
    assert "code 3" in str(caught(Odd, raise_odd))
    caught(RuntimeError, lambda: next(iter(())))  # StopIteration would end the epoch early.


def test_an_exception_in_collate_fn_names_the_samples(num_workers):
    loader = tdb.DataLoader(range(9), 3, collate_fn=lambda _: 1 / 0, num_workers=num_workers)
    with pytest.raises(ZeroDivisionError, match="the batch of samples 0, 1, 2"):
        list(loader)


def test_a_generators_exception_names_the_item(use_multiprocess):
    loader = tdb.DataLoader.from_generator(4, use_multiprocess)
    loader.set_sample_generator(lambda: (1 / (5 - i) for i in range(9)), batch_size=2)
    with pytest.raises(ZeroDivisionError, match="the generator's sample 5"):
        list(loader)


def test_an_iterator_tries_the_failed_batch_again(tmp_path, num_workers):
    flaky = failing_at(1, lambda: first_time(tmp_path / "failed") and 1 / 0)
    batches = iter(tdb.DataLoader(flaky, num_workers=num_workers))
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert plain(list(batches)) == [[i] for i in range(1, 20)]


def test_deaths_in_samples_leave_the_output_unchanged(tmp_path):
    def sample(index):
        if index in (0, 1, 2, 17, 39) and first_time(tmp_path / str(index)):
            die()
        return augmented(index)

    survived = list(tdb.DataLoader(Calls(40, sample), 4, num_workers=2))
    assert plain(survived) == plain(list(tdb.DataLoader(Calls(40, augmented), 4)))
    assert len(list(tmp_path.iterdir())) == 5


def test_workers_killed_from_outside_are_replaced():
    loader = tdb.DataLoader(Calls(30, lambda i: (augmented(i), pid(i))), num_workers=2)
    reference = tdb.DataLoader(Calls(30, augmented))
    for _ in range(2):
        for step, ((batch, worker), expected) in enumerate(zip(loader, reference, strict=True)):
            assert plain(batch) == plain(expected)
            if step in (5, 29):  # With work outstanding, and idle.
                os.kill(int(worker[0]), signal.SIGKILL)


def test_a_killed_generator_is_run_forward(tmp_path):
    def samples():
        for index in range(12):
            if index == 7 and first_time(tmp_path / "died"):
                die()
            yield augmented(index)

    def epoch(use_multiprocess):
        loader = tdb.DataLoader.from_generator(3, use_multiprocess)
        return plain(list(loader.set_sample_generator(samples, 2)))

    assert epoch(use_multiprocess=True) == epoch(use_multiprocess=False)


def test_a_death_is_noticed_although_a_child_holds_the_channel(tmp_path):
    def fork_and_die():
        if first_time(tmp_path / "died"):
            block() if os.fork() == 0 else die()

    assert len(list(tdb.DataLoader(failing_at(3, fork_and_die), num_workers=1))) == 20


@pytest.mark.parametrize(
    ("kill", "cause"), [(die, "SIGKILL"), (lambda: sys.exit(5), "exit code 5")]
)
def test_a_sample_that_always_kills_is_named(kill, cause):
    with pytest.raises(RuntimeError, match=f"3 workers died on sample 6, the last with {cause}"):
        list(tdb.DataLoader(failing_at(6, kill), batch_size=4, num_workers=1))


def test_the_exit_code_of_a_worker_that_is_slow_to_exit_is_reported(tmp_path):
    def leave():
        if not any(first_time(tmp_path / name) for name in ("first", "second")):
            atexit.register(time.sleep, 1.5)
        sys.exit(5)

    with pytest.raises(RuntimeError, match="the last with exit code 5"):
        list(tdb.DataLoader(failing_at(0, leave), num_workers=1))


def test_a_sample_that_exceeds_the_timeout_is_named():
    loader = tdb.DataLoader(failing_at(1, block), batch_size=4, num_workers=1, timeout=3)
    with pytest.raises(TimeoutError, match="sample 1 took longer than the timeout of 3 seconds"):
        list(loader)


def test_a_generator_that_exceeds_the_timeout_is_named():
    loader = tdb.DataLoader.from_generator(2, timeout=3)
    with pytest.raises(TimeoutError, match="the generator's batch 1"):
        list(loader.set_batch_generator(lambda: (i and block() for i in range(2))))


def test_a_worker_stuck_in_an_abandoned_epoch_does_not_hold_up_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("tf_databuf.loader.worker._CANCEL_SECONDS", 0.2)
    stuck = tmp_path / "stuck"
    loader = tdb.DataLoader(failing_at(2, lambda: first_time(stuck) and block()), num_workers=1)
    for _ in loader:
        wait_until(stuck.exists, "the worker is stuck")
        break
    assert plain(list(loader)) == [[i] for i in range(20)]


def test_an_exception_in_an_abandoned_epoch_stays_there(tmp_path):
    failed = tmp_path / "failed"
    loader = tdb.DataLoader(failing_at(2, lambda: first_time(failed) and 1 / 0), num_workers=1)
    for _ in loader:
        wait_until(failed.exists, "the sample has failed")
        break
    assert len(list(loader)) == 20


def test_what_cannot_be_pickled_is_explained():
    with pytest.raises(TypeError, match=r"can't pickle.*lock.*on first use"):
        list(tdb.DataLoader([threading.Lock()], num_workers=1))


@pytest.mark.parametrize(
    ("recipe", "error"),
    [((__import__, ("no_such_module",)), ModuleNotFoundError), ((os._exit, (1,)), RuntimeError)],
)
def test_a_worker_that_cannot_start_is_an_error(recipe, error):
    class Unloadable:
        def __reduce__(self):
            return recipe

    with pytest.raises(error, match="a worker's start-up"):
        list(tdb.DataLoader([Unloadable()], num_workers=1))


def test_a_failed_start_is_still_reported_after_an_abandoned_epoch():
    class Unloadable:
        def __reduce__(self):
            return __import__, ("no_such_module",)

    source = DatasetSource([Unloadable()], seed=0, collate_fn=None)
    with contextlib.closing(Shipment(source)) as shipment:
        shipment.update()
        worker = Worker(0, shipment, timeout=60)
        try:
            for _ in range(2):
                worker.submit((0, [0], False))
                with pytest.raises(ModuleNotFoundError):
                    worker.collect()
                worker.abandon()
        finally:
            worker.end(patience=0)


def test_ctrl_c_while_an_epoch_is_abandoned_leaves_nothing_for_the_next(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    loader = tdb.DataLoader(range(20), num_workers=2)
    batches, ignored = iter(loader), []
    next(batches)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "abandon", interrupted)
        patch.setattr(sys, "unraisablehook", lambda report: ignored.append(report.exc_type))
        del batches
    assert ignored == [KeyboardInterrupt]
    assert plain(list(loader)) == [[i] for i in range(20)]


def test_close_ends_the_wait_of_another_thread(tmp_path):
    stuck = tmp_path / "stuck"
    loader = tdb.DataLoader(
        failing_at(0, lambda: first_time(stuck) and block()),
        num_workers=1,
        timeout=DEADLINE_SECONDS,
    )
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(list, loader)
        wait_until(stuck.exists, "the worker is stuck")
        loader.close()
        with pytest.raises(RuntimeError, match="closed during an epoch"):
            waiting.result()
    assert len(list(loader)) == 20


@pytest.mark.parametrize("error", [StopIteration(), tf.errors.OutOfRangeError(None, None, "past")])
def test_a_samples_error_never_passes_for_the_end_of_the_data(tmp_path, error):
    def load(index):
        if index == 1:
            raise error
        return [1.0], 1.0

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    spec = tf.TensorSpec([None, 1]), tf.TensorSpec([None])
    stream = tdb.DataLoader.from_generator(1, False)
    for loader in (
        tdb.DataLoader(Calls(3, load)),
        stream.set_sample_generator(lambda: map(load, range(3)), 1),
    ):
        with pytest.raises(RuntimeError, match="sample 1") as caught:
            list(loader)
        assert caught.value.__cause__ is error
        with pytest.raises(tf.errors.UnknownError, match="sample 1"):
            list(loader.as_dataset(spec))
    with pytest.raises(RuntimeError, match="sample 1"):
        tdb.fit(model, tdb.DataLoader(Calls(3, load)), tmp_path, verbose=0)


def test_an_iterator_class_ends_the_epoch_also_under_map():
    class Countdown:
        left = 3

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1
            if self.left == -1:  # It doesn't stay exhausted.
                raise StopIteration
            return self.left

    loader = tdb.DataLoader.from_generator(1, False)
    for function in (Countdown, lambda: map(abs, Countdown())):
        assert plain(list(loader.set_sample_generator(function, 2))) == [[2, 1], [0]]
