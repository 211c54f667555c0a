"""Damage, threads, forks, Ctrl-C and exits lose no batch, and hang nothing."""

import concurrent.futures
import contextlib
import ctypes
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.batches.readers import ROWS, read
from tests.loader.resources import threads
from tests.processes import DEADLINE_SECONDS, forked, in_new_process, wait_until
from tests.snapshots.on_disk import data_files, key_folder, rows_of


def reading_threads():
    folders = []
    for thread in threads():
        with contextlib.suppress(OSError):
            folder = Path("/proc/self/task", thread)
            folders += [folder] * ((folder / "comm").read_text() == "databuf_ahead\n")
    return folders


@pytest.fixture
def damaged(tmp_path):
    """An iterator over rows 0 to 59 that cannot read 20 to 39, and a function that repairs them."""
    rows_of(tf.data.Dataset.range(60).apply(tdb.snapshot(tmp_path, shard_func=lambda i: i // 20)))
    batches = tdb.Snapshot.open(key_folder(tmp_path)).batches(10)
    file = data_files(tmp_path)[1]
    contents = file.read_bytes()
    os.truncate(file, len(contents) // 2)
    return iter(batches), lambda: file.write_bytes(contents)


def test_an_error_comes_in_its_turn_and_keeps_the_position(damaged):
    iterator, repair = damaged
    seen = [next(iterator), next(iterator)]
    state = iterator.get_state()
    for _ in range(3):
        with pytest.raises(tf.errors.DataLossError, match=r"\.snapshot"):
            next(iterator)
        assert iterator.get_state() == state
    repair()
    assert np.concatenate([*seen, *iterator]).tolist() == [*range(60)]


def test_an_error_that_has_passed_by_its_turn_is_not_raised(damaged):
    iterator, repair = damaged
    first = next(iterator)
    wait_until(lambda: not reading_threads(), "the thread has met the damage")
    repair()
    assert np.concatenate([first, *iterator]).tolist() == [*range(60)]


def test_rows_that_make_no_batch_are_an_error_once(tmp_path):
    rows = tf.data.Dataset.range(6).map(lambda i: tf.zeros(tf.ones([1 + i // 3], tf.int32)))
    iterator = iter(tdb.materialize(rows, tmp_path).batches(2))
    assert next(iterator).shape == (2, 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot batch"):
        next(iterator)
    assert [batch.shape for batch in iterator] == [(2, 1, 1)]


def test_threads_that_share_an_iterator_get_each_batch_once(snap):
    iterator = iter(snap.batches(1, num_epochs=100, columns="i"))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: [int(batch["i"][0]) for batch in iterator], range(4))
        assert np.bincount([*itertools.chain(*shares)]).tolist() == [100] * ROWS


def test_it_reads_ahead_without_the_gil(tmp_path):
    def scenario():
        rows = np.repeat(np.arange(12)[:, None], 1 << 17, 1)
        iterator = iter(tdb.materialize(rows, tmp_path, None).batches(1))
        seen, with_gil = [next(iterator)], ctypes.PyDLL(None)
        sys.setswitchinterval(DEADLINE_SECONDS * 2)
        for folder in reading_threads():
            while with_gil.access(bytes(folder), os.F_OK) == 0:
                with_gil.usleep(1000)
        for file in data_files(tmp_path):
            os.truncate(file, 0)
        return [int(batch[0, -1]) for batch in [*seen, *iterator]]

    assert in_new_process(scenario) == [*range(12)]


def test_a_forked_child_is_refused_at_once_and_can_go_on_by_itself(snap):
    path = snap.path

    def scenario():
        snap = tdb.Snapshot.open(path)
        batches = snap.batches(4, shuffle=True, num_epochs=None)
        held = [iter(batches), iter(batches)]

        def job():
            for call in (lambda: next(held[0]), lambda: next(held[1]), lambda: iter(batches)):
                with pytest.raises(tf.errors.FailedPreconditionError, match="belongs to process"):
                    call()
            own = iter(snap.batches(4, shuffle=True, num_epochs=None))
            own.set_state(held[0].get_state())
            held.clear()
            return read(own, 20)

        for _ in range(5):
            held[0].set_state(held[0].get_state())
            next(held[0])  # Its thread is at work during the fork.
            assert forked(job) == read(held[0], 20)

    in_new_process(scenario)


def test_interrupts_lose_and_repeat_no_batch(snap):
    path = snap.path

    def scenario():
        def interrupt(_, frame):
            nonlocal interrupts
            while frame is not None and frame.f_code.co_name != "__next__":
                frame = frame.f_back
            if frame is not None:
                interrupts += 1
                raise KeyboardInterrupt

        iterator = iter(tdb.Snapshot.open(path).batches(1, num_epochs=None, columns="i"))
        interrupts, seen = 0, []
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 3e-4, 3e-4)
        while interrupts < 500 or len(seen) < 1000:
            with contextlib.suppress(KeyboardInterrupt):
                seen.append(next(iterator)["i"][0])
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert seen == [step % ROWS for step in range(len(seen))]

    in_new_process(scenario)


def test_a_program_ends_cleanly_while_its_iterators_are_at_work(snap):
    program = """
import os, sys, threading, tf_databuf as tdb
batches = tdb.Snapshot.open(sys.argv[1]).batches(1, shuffle=True, num_epochs=None)
threading.Thread(target=lambda: all(batches), daemon=True).start()
iterator = iter(batches)
kept = next(iterator)
if os.fork() == 0:
    sys.exit()
print(os.wait()[1], {"jax", "torch"} & sys.modules.keys() - before)
kept = [next(iter(batches)) for _ in range(20)]
"""
    start = "import sys, tensorflow; before = set(sys.modules)"  # Keras may import JAX itself.
    command = [sys.executable, "-c", start + program, snap.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert (done.returncode, done.stdout) == (0, "0 set()\n"), done.stderr
    assert "Traceback" not in done.stderr
