import copy
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import DEADLINE_SECONDS, in_new_process
from tests.resuming import plain

ROW = tf.TensorSpec([], tf.int64)


def limited(*limit, timeout=DEADLINE_SECONDS):
    return tdb.DataBuffer(ROW, 50, rate_limit=tdb.RateLimit(*limit), timeout=timeout)


def admitted(call, *arguments):
    try:
        call(*arguments)
    except tf.errors.DeadlineExceededError:
        return False
    return True


def adder_and_drawer(kind, limit):
    options = {"rate_limit": limit, "timeout": 0}
    if kind == "uniform":
        buffer = tdb.DataBuffer(ROW, 50, **options)
        return buffer, tdb.DataBuffer.add_batch, tdb.DataBuffer.get_batch
    if kind == "prioritized":
        buffer = tdb.PrioritizedBuffer(ROW, 50, **options)
        return buffer, lambda b, rows: b.add_batch(rows, rows + 1), lambda b, n: b.sample(n, 1)
    return (
        tdb.TrajectoryBuffer(ROW, 1, 50, **options),
        lambda b, rows: b.add_step(rows, rows < 0, env_ids=rows * 0),
        lambda b, n: b.get_transitions(n, reward="data") if n % 2 else b.get_windows(n, 2),
    )


@pytest.mark.parametrize("kind", ["uniform", "prioritized", "trajectory"])
def test_calls_are_admitted_by_the_credit_which_a_copy_keeps(kind):
    buffer, add, draw = adder_and_drawer(kind, tdb.RateLimit(10, 2.5, tolerance=4))
    random, added, drawn = np.random.default_rng(0), 0, 0
    for step in range(300):
        count, credit = int(random.integers(1, 9)), 2.5 * max(added - 10, 0) - drawn
        if step == 150:
            buffer.clear()
            added = drawn = 0
        elif step % 20 == 0:
            buffer = copy.deepcopy(buffer)
        elif random.random() < 0.3:
            assert admitted(add, buffer, np.arange(count)) == (added < 10 or credit <= 4)
            added += count * (added < 10 or credit <= 4)
        else:
            assert admitted(draw, buffer, count) == (added >= 10 and credit >= -4)
            drawn += count * (added >= 10 and credit >= -4)
        assert int(buffer.current_size) == min(added, 50)
    assert added > 50


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_more_waiting_actors_than_cores_keep_the_ratio(wrap):
    buffer, actors = limited(4, 2, 0), 2 * os.cpu_count() + 2
    add, draw = wrap(lambda: buffer.add_batch([1])), wrap(lambda: buffer.get_batch(2))
    with ThreadPoolExecutor(actors) as pool:
        jobs = [pool.submit(add) for _ in range(45)]
        for draws in range(1, 42):
            draw()
            assert draws + 3 <= int(buffer.current_size) <= draws + 5
    assert [job.exception() for job in jobs] == [None] * 45


def test_a_wait_times_out_and_says_why():
    buffer = limited(2, 1, 0, timeout=0.05)
    with pytest.raises(tf.errors.DeadlineExceededError, match="holds 0 rows and min_size is 2"):
        buffer.get_batch(1)
    buffer.add_batch([1, 2, 3])
    with pytest.raises(tf.errors.DeadlineExceededError, match="adds are ahead of 1 samples per"):
        buffer.add_batch([4])
    assert plain(buffer.get_all()) == [1, 2, 3]


def test_waits_are_cancelled_until_they_are_allowed_again():
    buffer = limited(2)
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(buffer.get_batch, 1), pool.submit(next, iter(buffer.as_dataset(1)))]
        buffer.add_batch([7])
        buffer.cancel_waits()
        assert all(isinstance(job.exception(), tf.errors.CancelledError) for job in jobs)
        buffer.allow_waits()
        job = pool.submit(buffer.get_batch, 1)
        buffer.add_batch([7])
        assert plain(job.result()) == [7]


def test_a_restore_ends_a_wait(tmp_path):
    full, buffer = limited(2), limited(2)
    full.add_batch([5, 5])
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(buffer.get_batch, 1)
        tf.train.Checkpoint(buffer).read(tf.train.Checkpoint(full).write(str(tmp_path / "saved")))
        assert plain(job.result()) == [5]


def test_deleting_an_iterator_ends_the_wait_of_its_prefetch():
    def abandon():
        buffer = limited(1, 1, 0, timeout=float("inf"))
        buffer.add_batch([5])
        return plain(next(iter(buffer.as_dataset(1).prefetch(2))))

    assert in_new_process(abandon) == [5]


def interrupted(wait):
    """Whether Ctrl-C ends `wait`. One that comes before the wait does, too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        wait(threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start)
    except KeyboardInterrupt:
        return True


def test_ctrl_c_ends_a_wait():
    def wait(press_soon):
        buffer = limited(2, timeout=float("inf"))
        press_soon()
        buffer.get_batch(1)

    assert in_new_process(interrupted, wait)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tdb.RateLimit(0), ValueError, "min_size must be at least 1"),
        (lambda: tdb.RateLimit(1, 0), ValueError, "samples_per_insert must be a number from"),
        (lambda: tdb.RateLimit(1, 1, -1), ValueError, "tolerance must be a number from 0"),
        (lambda: tdb.RateLimit(1, tolerance=1), ValueError, "needs samples_per_insert"),
        (lambda: limited(51), ValueError, "capacity of 50 rows never reaches"),
        (lambda: limited(1, timeout=-1), ValueError, "timeout must be a number from 0"),
        (lambda: tdb.DataBuffer(ROW, 5, rate_limit=4), TypeError, "must be a tdb.RateLimit"),
    ],
)
def test_a_bad_limit_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
