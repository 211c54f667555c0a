"""A loader's batches as NumPy arrays, and its position as a dict."""

import gc
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented, picture
from tests.loader.resources import children, shared_ranges
from tests.resuming import plain


def shuffled(num_workers=0, size=7, seed=0):
    return tdb.DataLoader(Calls(size, augmented), 3, True, seed, num_workers=num_workers)


def test_the_arrays_are_the_tensors_and_can_be_written_to(num_workers):
    with tdb.DataLoader(Calls(7, picture), 3, shuffle=True, num_workers=num_workers) as loader:
        tensors = tdb.DataLoader(Calls(7, picture), 3, shuffle=True)
        assert len(loader.batches()) == 3
        for _ in range(2):
            arrays, expected = list(loader.batches()), list(tensors)
            assert plain(arrays) == plain(expected)
            pairs = zip(tf.nest.flatten(arrays), tf.nest.flatten(expected), strict=True)
            for array, tensor in pairs:
                assert type(array) is np.ndarray and array.flags.writeable
                assert (array.dtype, array.shape) == (tensor.numpy().dtype, tensor.shape)


def test_arrays_lie_in_shared_memory_and_stay_valid_while_any_view_is_held():
    with tdb.DataLoader(Calls(60, picture), 2, num_workers=1) as loader:
        kept = [batch["image"][1] for batch in loader.batches()]
        assert any(kept[0].ctypes.data in each for each in shared_ranges())
    gc.collect()
    assert [np.unique(image).tolist() for image in kept] == [[i] for i in range(1, 60, 2)]


def test_a_generator_gives_arrays_too(use_multiprocess):
    with tdb.DataLoader.from_generator(2, use_multiprocess) as loader:
        loader.set_sample_generator(lambda: range(5), batch_size=2)
        batches = iter(loader.batches())
        state = batches.get_state()
        assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
        batches.set_state(state | {"offset": 2})
        assert [batch.tolist() for batch in batches] == [[4]]


@pytest.mark.parametrize("methods", [("get_state", "set_state"), ("state_dict", "load_state_dict")])
@pytest.mark.parametrize("holder", [lambda loader: loader, tdb.DataLoader.batches, iter])
def test_a_state_resumes_at_every_step_of_several_epochs(holder, methods):
    get, put = methods
    loader, states, unbroken = shuffled(), [], []
    for _ in range(3):
        held = holder(loader)
        states.append(json.dumps(getattr(held, get)()))
        for batch in held:
            unbroken.append(plain(batch))
            states.append(json.dumps(getattr(held, get)()))
    assert len(unbroken) == 9 and max(map(len, states)) < 200

    for number, state in enumerate(states):
        loader = shuffled()
        held = holder(loader)
        getattr(held, put)(json.loads(state))
        rest = plain(list(held))
        while loader.epoch < 3:
            rest += plain(list(loader))
        assert rest == unbroken[number - number // 4 :]


def test_a_state_counts_no_batch_that_workers_have_made_ahead():
    with shuffled(num_workers=2, size=30) as loader:
        batches = iter(loader.batches())
        next(batches)
        state, rest = batches.get_state(), plain(list(batches))
    restored = iter(shuffled(size=30).batches())
    restored.set_state(state)
    assert plain(list(restored)) == rest and len(rest) == 9


def test_an_iterator_that_has_ended_keeps_no_workers_and_can_be_set_back():
    before = children()
    batches = iter(shuffled(num_workers=1).batches())
    start, first = batches.get_state(), plain(list(batches))
    assert children() <= before and batches.get_state()["epoch"] == 1
    batches.set_state(start)
    assert plain(list(batches)) == first


def test_an_iterator_and_its_loader_have_one_position():
    loader = shuffled()
    batches = iter(loader.batches())
    start, first = batches.get_state(), plain(list(batches))
    list(itertools.islice(loader, 2))
    assert batches.get_state() == loader.get_state() != start
    batches.set_state(start)
    assert loader.epoch == 0 and plain(list(batches)) == first and loader.epoch == 1


def test_the_state_of_other_rows_is_refused_and_changes_nothing():
    saved = iter(shuffled().batches())
    next(saved)
    for make, name in [
        (lambda: shuffled(size=8), "samples=7"),
        (lambda: shuffled(seed=1), "seed=0"),
    ]:
        batches = iter(make().batches())
        with pytest.raises(ValueError, match=name):
            batches.set_state(saved.get_state())
        with pytest.raises(ValueError, match="format version"):
            batches.set_state({})
        with pytest.raises(TypeError, match="dict from get_state"):
            batches.set_state(json.dumps(saved.get_state()))
        assert plain(list(batches)) == plain(list(make()))


@pytest.mark.parametrize("blocking", [True, False])
def test_a_checkpointer_saves_an_iterator(tmp_path, blocking):
    saved, restored = iter(shuffled().batches()), iter(shuffled().batches())
    next(saved)
    tdb.Checkpointer(tmp_path, batches=saved).save(1, blocking=blocking)
    rest = plain(list(saved))
    assert tdb.Checkpointer(tmp_path, batches=restored).load() == 1
    assert plain(list(restored)) == rest and len(rest) == 2


def test_a_state_may_come_back_with_arrays_for_numbers():
    saved, restored = iter(shuffled().batches()), iter(shuffled().batches())
    next(saved)
    restored.set_state(saved.get_state() | {"offset": np.array(3), "epoch": np.int64(0)})
    assert plain(list(restored)) == plain(list(saved))
