import collections

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_databuf as tdb
from tests.buffers.rows import SPEC, assert_drawn_in_proportion, ids_of, rows


def filled(is_last, max_length):
    """Takes flags by step and environment. A row's id is `step * num_envs + env`."""
    num_envs = is_last.shape[1]
    buffer = tdb.TrajectoryBuffer(SPEC, num_envs, max_length, seed=0)
    for step, flags in enumerate(is_last):
        buffer.add_step(rows(step * num_envs + np.arange(num_envs)), flags)
    return buffer


def all_windows(is_last, max_length, length):
    num_envs = is_last.shape[1]
    held = list(collections.deque(range(len(is_last)), maxlen=max_length))
    return {
        tuple(step * num_envs + env for step in held[start : start + length])
        for start in range(len(held) - length + 1)
        for env in range(num_envs)
        if not is_last[held[start : start + length - 1], env].any()
    }


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 25), st.randoms(use_true_random=False))
def test_windows_cross_neither_an_episode_end_nor_the_write_position(envs, size, steps, random):
    is_last = np.random.default_rng(random.getrandbits(16)).random((steps, envs)) < 0.25
    buffer = filled(is_last, size)
    assert ids_of(buffer.get_all()) == list(range(steps * envs))[-size * envs :]
    for length in (1, 2, 4, size, size + 1):
        expected = all_windows(is_last, size, length)
        assert int(buffer.count_windows(length)) == len(expected)
        if expected:
            assert set(map(tuple, buffer.get_windows(600, length)["id"].numpy())) == expected
        else:
            with pytest.raises(tf.errors.FailedPreconditionError, match="cannot sample"):
                buffer.get_windows(1, length)


@pytest.mark.parametrize(("length", "n"), [(3, 20), (3, 8000), (16, 4)])
def test_windows_are_uniform_whether_they_are_common_or_rare(length, n):
    is_last = np.random.default_rng(1).random((130, 4)) < [0.1, 0.2, 0.3, 0.6]
    buffer = filled(is_last, max_length=100)
    firsts = [window[0] for window in all_windows(is_last, 100, length)]
    drawn = [buffer.get_windows(n, length)["id"] for _ in range(40 * len(firsts) // n + 1)]
    assert_drawn_in_proportion(np.array(drawn)[..., 0], dict.fromkeys(firsts, 1))


def test_clear_ends_the_episodes_under_way():
    buffer = filled(np.zeros((3, 1), bool), max_length=8)
    buffer.clear()
    buffer.add_step(rows([3]), [False])
    assert [int(buffer.count_windows(length)) for length in (1, 2)] == [1, 0]


def test_a_bad_step_is_refused_and_changes_nothing():
    buffer = filled(np.zeros((1, 2), bool), max_length=4)
    assert (buffer.num_envs, buffer.max_length, buffer.capacity) == (2, 4, 8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="4 rows, but num_envs is 2"):
        buffer.add_step(rows(range(4)), [False] * 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match='"is_last" has shape'):
        buffer.add_step(rows([2, 3]), True)
    with pytest.raises(TypeError, match='"is_last" has dtype float64'):
        buffer.add_step(rows([2, 3]), np.zeros(2))
    with pytest.raises(ValueError, match="length must be at least 1"):
        buffer.get_windows(1, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match='"n" times "length"'):
        buffer.get_windows(2**20, 2**20)
    assert ids_of(buffer.get_all()) == [0, 1]


def test_works_in_a_function_and_as_a_dataset():
    buffer = filled(np.array([[True, False]]), max_length=4)

    @tf.function
    def step(batch, is_last):
        buffer.add_step(batch, is_last)
        windows = buffer.get_windows(3, 2)
        assert windows["obs"].shape == (3, 2, 2, 3)
        return windows

    assert ids_of(step(rows([2, 3]), tf.constant([False, True]))) == [[1, 3]] * 3
    assert ids_of(next(iter(buffer.as_dataset(5, length=2)))) == [[1, 3]] * 5
