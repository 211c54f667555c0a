"""A loader in the child of `os.fork`."""

import multiprocessing
import threading

import numpy as np

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented, image
from tests.processes import DEADLINE_SECONDS, in_new_process
from tests.resuming import plain


def fork(function):
    """Starts `function` in a child, and returns a function that waits for its result."""

    def result():
        try:
            assert ours.poll(DEADLINE_SECONDS), "the child hangs"
            return ours.recv()
        finally:
            child.kill()

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    return result


def test_parent_and_child_each_go_on_from_the_position_at_the_fork(num_workers):
    def both():
        loader = tdb.DataLoader(Calls(9, augmented), 2, shuffle=True, num_workers=num_workers)
        batches = iter(loader)
        next(batches)
        result = fork(lambda: plain([*batches, *loader, *loader.as_dataset()]))
        return result(), plain([*batches, *loader, *loader])

    reference = tdb.DataLoader(Calls(9, augmented), 2, shuffle=True)
    expected = plain([*reference, *reference, *reference])[1:]
    assert in_new_process(both) == (expected, expected)


def test_a_child_does_not_wait_for_a_thread_that_was_loading_at_the_fork():
    def in_child():
        def sample(index):
            if threading.current_thread().daemon:
                is_loading.set()
                threading.Event().wait()
            return index

        is_loading, loader = threading.Event(), tdb.DataLoader(Calls(2, sample))
        threading.Thread(target=list, args=[loader], daemon=True).start()
        assert is_loading.wait(DEADLINE_SECONDS)
        return fork(lambda: plain(list(loader)))()

    assert in_new_process(in_child) == [[0], [1]]


def test_a_batch_stays_valid_in_a_child_after_the_parent_has_dropped_it():
    def in_child():
        batches = iter(tdb.DataLoader(Calls(20, image), num_workers=1))
        held, is_dropped = [next(batches)], multiprocessing.get_context("fork").Event()
        result = fork(lambda: is_dropped.wait(DEADLINE_SECONDS) and np.unique(held[0]).tolist())
        held.clear()
        assert sum(1 for _ in batches) == 19
        is_dropped.set()
        return result()

    assert in_new_process(in_child) == [0]
