import concurrent.futures
import contextlib
import itertools
import os
import signal
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented, block, first_time, image
from tests.loader.resources import children
from tests.processes import DEADLINE_SECONDS, Child, in_new_process, wait_until
from tests.resuming import plain


def test_each_pass_is_an_epoch(num_workers):
    reference = tdb.DataLoader(Calls(11, augmented), 2, shuffle=True)
    loader = tdb.DataLoader(Calls(11, augmented), 2, shuffle=True, num_workers=num_workers)
    dataset = loader.as_dataset()
    assert len(dataset) == 6
    assert dataset.element_spec["image"] == tf.TensorSpec([None, 1024], tf.float32)
    assert plain(list(dataset.repeat(2).prefetch(4))) == plain([*reference, *reference])


def test_lists_become_tuples():
    loader = tdb.DataLoader.from_generator(2).set_batch_generator(lambda: [[np.arange(2), "a"]])
    assert plain(list(loader.as_dataset())) == [([0, 1], b"a")]


def test_sizes_that_vary_are_left_open_or_reported():
    def padded(widths):
        return tdb.DataLoader([np.ones((width, 2)) for width in widths])

    assert padded([1, 2]).as_dataset().element_spec.shape.as_list() == [None, None, 2]
    late = [1] * 9 + [2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(1, 2, 2\).*element_spec"):
        list(padded(late).as_dataset())
    dataset = padded(late).as_dataset(tf.TensorSpec([1, None, 2], tf.float64))
    assert [batch.shape[1] for batch in dataset] == late
    with pytest.raises(ValueError, match="no batch to take types from"):
        padded([]).as_dataset()


@pytest.mark.parametrize(("taken", "expected"), [(1, [[1], [2]]), (3, [[0], [1], [2]])])
def test_the_first_pass_after_a_restore_starts_at_the_next_batch(taken, expected):
    loader, restored = tdb.DataLoader(range(3)), tdb.DataLoader(range(3))
    list(itertools.islice(loader, taken))
    restored.deserialize(loader.serialize())
    assert plain(list(restored.as_dataset())) == expected


def test_a_restore_that_breaks_the_promised_length_is_an_error():
    loader = tdb.DataLoader(range(3))
    dataset = loader.as_dataset()
    next(iter(loader))
    loader.deserialize(loader.serialize())
    with pytest.raises(tf.errors.InvalidArgumentError, match="after restoring"):
        list(dataset)


def test_closing_the_loader_does_not_pass_for_the_end_of_an_epoch(tmp_path):
    stuck = tmp_path / "stuck"
    loader = tdb.DataLoader.from_generator(1, timeout=DEADLINE_SECONDS)
    loader.set_batch_generator(lambda: first_time(stuck) and block())
    dataset = loader.as_dataset(tf.TensorSpec([None], tf.int64))
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(list, dataset)
        wait_until(stuck.exists, "the worker is stuck")
        loader.close()
        with pytest.raises(tf.errors.UnknownError, match="closed during an epoch"):
            waiting.result()


def test_keras_trains_on_the_epochs_in_turn():
    def make_loader(num_workers):
        dataset = Calls(10, lambda i: (image(i) / 1000 * np.random.rand(), float(i)))
        return tdb.DataLoader(dataset, 4, shuffle=True, num_workers=num_workers)

    def make_model():
        model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile("sgd", "mse")
        return model

    fitted, stepped, reference = make_model(), make_model(), make_loader(0)
    fitted.fit(make_loader(2).as_dataset(), epochs=3, verbose=0, shuffle=False)
    for _ in range(3):
        for batch in reference:
            stepped.train_on_batch(*batch)
    np.testing.assert_allclose(fitted.get_weights()[0], stepped.get_weights()[0], rtol=1e-5)


@pytest.mark.parametrize("from_generator", [False, True])
def test_after_a_failed_read_the_same_batch_comes(tmp_path, from_generator, num_workers):
    dataset = Calls(4, lambda i: i // (i != 1 or not first_time(tmp_path / "failed")))
    loader = tdb.DataLoader(dataset, num_workers=num_workers)
    if from_generator:
        loader = tdb.DataLoader.from_generator(2, num_workers > 0)
        loader.set_sample_generator(lambda: (dataset[i] for i in range(4)), 1)
    batches = iter(loader.as_dataset(tf.TensorSpec([None], tf.int64)))
    assert plain(next(batches)) == [0]
    with pytest.raises(tf.errors.UnknownError, match="ZeroDivisionError"):
        next(batches)
    assert plain(list(batches)) == [[1], [2], [3]]


def test_a_batch_that_does_not_fit_the_spec_is_not_skipped():
    loader = tdb.DataLoader.from_generator(1, False).set_batch_generator(lambda: [[1, 2], [3]])
    batches = iter(loader.as_dataset(tf.TensorSpec([1], tf.int64)))
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"shape \(2,\)"):
            next(batches)


@pytest.mark.parametrize("prefetch", [False, True])
def test_ctrl_c_ends_the_wait_for_a_batch(tmp_path, num_workers, prefetch):
    stuck = tmp_path / "stuck"

    def train():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Ctrl-C comes once the wait has lasted a while.
        dataset = Calls(9, lambda i: time.sleep(1) or (first_time(stuck) and block()))
        others = children()
        try:
            with tdb.DataLoader(dataset, num_workers=min(num_workers, 1)) as loader:
                batches = loader.as_dataset(tf.TensorSpec([None], tf.bool))
                list(batches.prefetch(2) if prefetch else batches)
        except KeyboardInterrupt:
            return children() - others

    with Child(train) as child:
        wait_until(stuck.exists, "the sample is stuck")
        os.kill(child.pid, signal.SIGINT)
        assert child.result() == set()


@pytest.mark.parametrize("own_handler", [False, True])
def test_a_ctrl_c_that_the_script_handles_leaves_the_pass_alone(own_handler):
    def train():
        def sample(index):
            if index == 0 and own_handler:
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)  # The loader must have had the time to give up.
            return index

        signal.signal(
            signal.SIGINT, (lambda *_: None) if own_handler else signal.default_int_handler
        )
        batches = iter(tdb.DataLoader(Calls(3, sample)).as_dataset(tf.TensorSpec([1], tf.int64)))
        first = next(batches)
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return plain([first, *batches])

    assert in_new_process(train) == [[0], [1], [2]]
