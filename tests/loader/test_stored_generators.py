"""Generator objects that the user's code keeps."""

import functools
import itertools
import json
import random

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls
from tests.resuming import assert_resumes_at_every_step, plain

pytestmark = pytest.mark.filterwarnings("error:DataLoader")


def epochs(loader, count=2):
    return np.concatenate([batch for _ in range(count) for batch in loader])


def unseeded_dataset(module_draw):
    class Slotted:
        __slots__ = ("rng",)

        def __call__(self):
            return self.rng.random()

    class Remade:
        """Like a transform of albumentations, it makes a new generator when it is unpickled."""

        def __init__(self):
            self.rng = np.random.default_rng()

        def __reduce__(self):
            return Remade, ()

        def draw(self):
            return self.rng.random()

    class Lazy:
        def __call__(self):
            if not vars(self):
                self.rng = random.Random()
            return self.rng.random()

    class OfClass:
        rng = np.random.RandomState()

        def __call__(self):
            return self.rng.normal()

    slotted, in_closure = Slotted(), {"deep": [(random.Random(),)]}
    slotted.rng = np.random.default_rng()
    draws = [
        *(slotted, Remade().draw, Lazy(), OfClass(), module_draw),
        lambda: in_closure["deep"][0][0].gauss(0, 1),
        functools.partial(np.random.default_rng().random, dtype=np.float32),
        np.random.Generator(np.random.Philox()).random,
        np.random.RandomState(np.random.SFC64()).normal,
        *(random.Random().random, np.random.rand, random.random),
    ]
    return Calls(12, lambda _: np.array([draw() for draw in draws]))


def test_their_draws_depend_on_seed_epoch_and_index_alone(write_module):
    text = "import numpy as np\nRNG = np.random.default_rng()\ndef draw(): return RNG.random()"
    draw = write_module("my_noise", text).draw
    expected = epochs(tdb.DataLoader(unseeded_dataset(draw)))
    for num_workers in (0, 2):
        loader = tdb.DataLoader(unseeded_dataset(draw), 5, num_workers=num_workers)
        np.testing.assert_array_equal(epochs(loader), expected)
    other_seed = epochs(tdb.DataLoader(unseeded_dataset(draw), seed=1))
    assert len(np.unique([expected, other_seed])) == 2 * expected.size


def test_their_draws_are_uniform_and_independent():
    a, b = np.random.default_rng(0), np.random.default_rng(0)
    draws = epochs(tdb.DataLoader(Calls(2000, lambda _: [a.integers(4), b.integers(4)]), 500))
    cells = draws[::2] @ [1, 4] + 16 * draws[1::2, 0]
    assert scipy.stats.chisquare(np.bincount(cells, minlength=64)).pvalue > 0.001


def test_their_seeds_never_change():
    rng = np.random.default_rng()
    loader = tdb.DataLoader(Calls(2, lambda _: rng.integers(1000)))
    assert epochs(loader).tolist() == [810, 314, 341, 651]


def test_one_of_tensorflow_is_seeded_too():
    def draws():
        rng = tf.random.Generator.from_non_deterministic_state()
        return epochs(tdb.DataLoader(Calls(3, lambda _: rng.normal([])))).tolist()

    assert draws() == draws() and len(set(draws())) == 6


def test_they_resume_exactly(tmp_path):
    def make():
        rng = np.random.default_rng()
        return tdb.DataLoader(Calls(5, lambda _: rng.random()), 2)

    def endless(loader):
        return itertools.chain.from_iterable(itertools.repeat(loader))

    assert_resumes_at_every_step(make, tmp_path, steps=5, outputs=endless)


@pytest.mark.parametrize("from_generator", [False, True])
def test_the_callers_own_draws_are_left_alone(from_generator):
    rng = np.random.default_rng(5)
    loader = tdb.DataLoader(Calls(3, lambda _: rng.random()))
    if from_generator:
        loader = tdb.DataLoader.from_generator(1, False)
        loader.set_batch_generator(lambda: (rng.random() for _ in range(3)))
    draws = [rng.random() for _ in range(2) for _ in loader]
    assert draws == np.random.default_rng(5).random(6).tolist()


def test_a_generator_function_gets_its_own_stream_first_and_then_one_for_each_epoch():
    def make(use_multiprocess, own_seed=1):
        rng = np.random.default_rng(own_seed)
        loader = tdb.DataLoader.from_generator(2, use_multiprocess)
        return loader.set_batch_generator(lambda: (rng.random(1) for _ in range(4)))

    expected = epochs(make(False), 3).tolist()
    assert expected[:4] == np.random.default_rng(1).random(4).tolist()
    assert len({*expected, *epochs(make(False, own_seed=2), 3)}) == 24
    for use_multiprocess in (False, True):
        loader, restored = make(use_multiprocess), make(use_multiprocess)
        assert [plain(next(iter(loader))) for _ in range(2)] == [expected[:1], expected[4:5]]
        restored.deserialize(loader.serialize())
        assert epochs(restored).tolist() == expected[5:]


def test_a_checkpoint_of_version_1_leaves_a_generator_function_its_own_streams(use_multiprocess):
    def stream(epoch):
        return np.random.default_rng(epoch).permutation(9).tolist()

    settings = {"source": "generator", "batch_size": 3, "seed": 0}
    saved = json.dumps({"format_version": 1, "epoch": 1, "offset": 1, "settings": settings})
    loader = tdb.DataLoader.from_generator(2, use_multiprocess)
    loader.set_sample_generator(lambda: rng.permutation(9), 3)
    for epoch, expected in (1, stream(1)[3:]), (2, stream(2)):
        loader.deserialize(saved)
        rng = np.random.default_rng(epoch)
        assert epochs(loader, 1).tolist() == expected
        saved = loader.serialize()


def test_up_to_1000_are_seeded_and_more_draw_a_warning():
    def draws(count):
        rngs = [np.random.default_rng(0) for _ in range(count)]
        return epochs(tdb.DataLoader(Calls(2, lambda _: rngs[-1].random()), num_workers=2), 1)

    assert len(set(draws(1000))) == 2
    with pytest.warns(UserWarning, match="not all of the 1001 random generators"):
        draws(1001)


@pytest.mark.parametrize("hide", [lambda rng: {rng}, lambda rng: [*[0] * 1024, rng]])
def test_one_that_is_not_found_draws_a_warning(hide):
    hidden = hide(random.Random())
    with pytest.warns(UserWarning, match="workers may repeat each other's draws"):
        epochs(tdb.DataLoader(Calls(1, lambda _: len(hidden)), num_workers=1))
