import itertools
import random

import numpy as np
import pytest

import tf_databuf as tdb
from tests.loader.datasets import augmented, record, recorded
from tests.processes import wait_until
from tests.resuming import plain


def test_a_closure_runs_anew_each_epoch(use_multiprocess):
    sizes = [3, 2000, 1]

    def batches():
        for size in sizes:
            yield [np.arange(size), np.float32(size)]

    loader = tdb.DataLoader.from_generator(2, use_multiprocess)
    loader.set_batch_generator(batches, places=["/CPU:0"])
    expected = [[list(range(size)), size] for size in sizes]
    assert plain(list(loader)) == expected
    assert plain(next(loader())) == expected[0]
    assert plain(list(loader())) == expected


@pytest.mark.parametrize(
    ("drop_last", "expected"), [(False, [[0, 1], [2, 3], [4]]), (True, [[0, 1], [2, 3]])]
)
def test_samples_are_stacked(drop_last, expected, use_multiprocess):
    loader = tdb.DataLoader.from_generator(8, use_multiprocess)
    loader.set_sample_generator(lambda: range(5), 2, drop_last)
    assert plain(list(loader)) == expected


def test_image_and_label_may_come_as_a_list(use_multiprocess):
    def shapes(loader):
        return [(image.shape, label.shape) for image, label in loader()]

    image, label = np.ones((8, 784), np.float32), np.ones((8, 1), np.int64)
    with tdb.DataLoader.from_generator(capacity=50, use_multiprocess=use_multiprocess) as loader:
        loader.set_batch_generator(lambda: [[image, label]], places=["/CPU:0"])
        assert shapes(loader) == [((8, 784), (8, 1))]
        loader.set_sample_generator(lambda: map(list, zip(image, label, strict=True)), 5, False)
        assert shapes(loader) == [((5, 784), (5, 1)), ((3, 784), (3, 1))]


def test_a_batch_generator_may_reuse_its_array(use_multiprocess):
    def batches():
        small, large = np.zeros(1), np.zeros(1000)
        for number in range(5):
            small[:] = large[:] = number
            yield small, large

    loader = tdb.DataLoader.from_generator(3, use_multiprocess).set_batch_generator(batches)
    assert plain(list(loader)) == [([number], [number] * 1000) for number in range(5)]


def test_the_generator_runs_capacity_batches_ahead_and_no_more(tmp_path):
    log = tmp_path / "made"
    with tdb.DataLoader.from_generator(capacity=5) as loader:
        loader.set_batch_generator(lambda: (record(log, n) for n in itertools.count()))
        for handed_out, _ in zip(range(1, 20), loader, strict=False):
            allowed = handed_out + 5
            wait_until(lambda n=allowed: len(recorded(log)) >= n, "the generator is ahead")
            assert len(recorded(log)) == allowed
    assert len(recorded(log)) == 19 + 5


def test_randomness_is_the_same_in_a_worker_and_differs_between_epochs():
    def two_epochs(use_multiprocess, seed):
        loader = tdb.DataLoader.from_generator(2, use_multiprocess, seed=seed)
        loader.set_sample_generator(lambda: map(augmented, range(6)), batch_size=2)
        return [(plain(batch), random.random())[0] for _ in range(2) for batch in loader]

    batches = two_epochs(True, seed=0)
    assert batches == two_epochs(False, seed=0)
    batches += two_epochs(False, seed=1)
    assert len({batch["python"][0] for batch in batches}) == 12
    assert len({batch["numpy"][0][0] for batch in batches}) == 12


def test_an_abandoned_generator_runs_its_finally_block(tmp_path, use_multiprocess):
    def batches():
        try:
            yield from itertools.count()
        finally:
            (tmp_path / "closed").touch()

    loader = tdb.DataLoader.from_generator(2, use_multiprocess).set_batch_generator(batches)
    next(iter(loader))
    wait_until((tmp_path / "closed").exists, "the generator is closed")


def test_the_generator_can_be_replaced():
    loader = tdb.DataLoader.from_generator(2).set_batch_generator(lambda: [1, 2])
    next(iter(loader))
    assert plain(list(loader.set_batch_generator(lambda: [3, 4]))) == [3, 4]


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="capacity"):
        tdb.DataLoader.from_generator(0)
    with pytest.raises(TypeError, match="takes a capacity, not the function"):
        tdb.DataLoader.from_generator(lambda: range(3))
    loader = tdb.DataLoader.from_generator(2, use_multiprocess=False)
    with pytest.raises(ValueError, match="set_batch_generator"):
        iter(loader)
    with pytest.raises(TypeError, match="pass the function"):
        loader.set_batch_generator(n for n in range(3))
    with pytest.raises(TypeError, match="drop_last"):
        loader.set_sample_generator(list, 2, ["/CPU:0"])
    with pytest.raises(TypeError, match="use_multiprocess"):
        tdb.DataLoader.from_generator(2, "no")
    with pytest.raises(TypeError, match="isn't known"):
        len(loader)
    with pytest.raises(TypeError, match="not iterable"):
        list(loader.set_batch_generator(lambda: None))
