import collections

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_databuf as tdb
from tests.buffers.rows import SPEC, assert_drawn_in_proportion, ids_of, rows
from tests.resuming import plain


def filled(priorities, capacity=8, alpha=1.0):
    buffer = tdb.PrioritizedBuffer(SPEC, capacity, alpha=alpha, seed=0)
    buffer.add_batch(rows(range(len(priorities))), priorities)
    return buffer


def weights_by_id(buffer, beta=1.0):
    batch, ids, weights = buffer.sample(2000, beta)
    assert plain(batch["id"]) == plain(ids)
    return dict(zip(plain(ids), plain(weights), strict=True))


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
@pytest.mark.parametrize("count", [70, 750])
def test_rows_are_drawn_in_proportion_to_priority_to_the_alpha(alpha, count):
    priorities = np.random.default_rng(0).integers(0, 10, count)
    buffer = filled(priorities[:60], capacity=600, alpha=alpha)
    buffer.add_batch(rows(range(60, count)), priorities[60:])
    shares = {i: priorities[i] ** alpha for i in range(count)[-600:] if priorities[i]}
    assert_drawn_in_proportion([buffer.sample(10_000, 0)[1] for _ in range(10)], shares)


def test_weights_are_relative_to_the_least_likely_row_held():
    buffer = filled([0, 4, 16, 64], alpha=0.5)
    assert weights_by_id(buffer, beta=2) == pytest.approx({1: 1, 2: 1 / 4, 3: 1 / 16})
    batch, ids, _ = buffer.sample(50, 0.4)
    assert ids_of(batch) == plain(ids)


PRIORITIES = st.sampled_from([0, 1, 2, 5])
ACTIONS = st.one_of(
    st.tuples(st.just("add"), st.lists(PRIORITIES, max_size=14)),
    st.tuples(st.just("add with default"), st.integers(0, 14)),
    st.tuples(st.just("update"), st.lists(st.tuples(st.integers(0, 15), PRIORITIES), max_size=6)),
    st.tuples(st.just("clear"), st.none()),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 11), st.lists(ACTIONS, max_size=10))
def test_behaves_like_a_deque_with_priorities(capacity, actions):
    buffer, held = filled([1], capacity), collections.deque([0], maxlen=capacity)
    priority_of, highest = [1], 1
    for action, value in actions:
        if action == "clear":
            buffer.clear()
            held.clear()
            highest = 1
        elif action == "update":
            updates = [(max(0, len(priority_of) - 1 - age), priority) for age, priority in value]
            buffer.update_priorities([i for i, _ in updates], [p for _, p in updates])
            for i, priority in updates:
                if i in held:
                    priority_of[i], highest = priority, max(highest, priority)
        else:
            priorities = value if action == "add" else [highest] * value
            ids = range(len(priority_of), len(priority_of) + len(priorities))
            buffer.add_batch(rows(ids), priorities if action == "add" else None)
            held.extend(ids)
            priority_of += priorities
            highest = max([highest, *priorities])
        assert ids_of(buffer.get_all()) == list(held)
        if drawable := {i: priority_of[i] for i in held if priority_of[i]}:
            expected = {i: min(drawable.values()) / priority for i, priority in drawable.items()}
            assert weights_by_id(buffer) == pytest.approx(expected)
        else:
            with pytest.raises(tf.errors.FailedPreconditionError, match=r"empty|priority 0"):
                buffer.sample(1, 1.0)


def test_a_late_update_for_an_overwritten_row_is_ignored():
    buffer = filled([1, 1], capacity=2)
    _, ids, _ = buffer.sample(20, 1.0)
    buffer.add_batch(rows([2]))
    buffer.update_priorities(ids, tf.fill([20], 4.0))
    assert weights_by_id(buffer) == {1: 0.25, 2: 1}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1e-30, 1e61])
def test_a_bad_priority_is_refused_and_changes_nothing(bad):
    buffer = filled([1, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"priorities" has .* position 1'):
        buffer.add_batch(rows([2, 3]), [8, bad])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"priorities" has .* position 1'):
        buffer.update_priorities([0, 1], [8, bad])
    assert weights_by_id(buffer) == {0: 1, 1: 0.5}


def test_other_bad_arguments_are_refused_and_change_nothing():
    buffer = filled([1, 2])
    for call, message in [
        (lambda: buffer.update_priorities([0, 2], [8, 8]), '"ids" has 2'),
        (lambda: buffer.update_priorities([0, -1], [8, 8]), '"ids" has -1'),
        (lambda: buffer.update_priorities([0, 1], [8]), '"priorities" has shape'),
        (lambda: buffer.add_batch(rows([2, 3]), [8]), '"priorities" has shape'),
        (lambda: buffer.sample(1, np.nan), '"beta" is nan'),
        (lambda: buffer.sample(1, -1), '"beta" is -1'),
        (lambda: buffer.sample(1, [1.0]), '"beta" has shape'),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match="priorities must be real numbers"):
        buffer.update_priorities([0], ["high"])
    with pytest.raises(TypeError, match="beta must be a number"):
        buffer.sample(1, None)
    with pytest.raises(TypeError, match="alpha must be a number"):
        filled([], alpha=None)
    assert plain(buffer.sample(30, 1.0)) == plain(filled([1, 2]).sample(30, 1.0))
    for alpha in (-1, 5, np.nan):
        with pytest.raises(ValueError, match=r"alpha (is|must be)"):
            filled([], alpha=alpha)


def off_a_cache_line(values):
    room = np.empty(values.size + 64, values.dtype)
    first = -room.ctypes.data % 64 // values.itemsize + 1
    room[first : first + values.size] = values
    return room[first : first + values.size]


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype)


def strided(values):
    return values.repeat(2)[::2]


@pytest.mark.parametrize("lay_out", [off_a_cache_line, read_only, strided])
def test_arrays_arrive_however_they_lie_in_memory(lay_out):
    buffer = tdb.PrioritizedBuffer(tf.TensorSpec([], tf.int64), 4, alpha=1, seed=0)
    ids = lay_out(np.arange(3))
    buffer.add_batch(ids, lay_out(np.array([1.0, 0.0, 0.0])))
    buffer.update_priorities(ids[1:], lay_out(np.array([2, 4], np.float32)))
    assert plain(buffer.get_batch_by_indices(ids)) == [0, 1, 2]
    batch, _, weights = plain(buffer.sample(200, beta=1))
    assert dict(zip(batch, weights, strict=True)) == {0: 1, 1: 0.5, 2: 0.25}


def test_extreme_priorities_neither_overflow_nor_vanish():
    assert set(weights_by_id(filled([1e60, 1e60, 1e-300], alpha=4), beta=0)) == {0, 1}
    assert weights_by_id(filled([0, 1e-300], alpha=4)) == {1: 1}


def test_sums_do_not_drift_over_a_hundred_million_updates():
    random, size = np.random.default_rng(0), 60
    used, fresh = filled(np.ones(size), capacity=100), filled(np.ones(size), capacity=100)
    ids, priorities = random.integers(0, size, 100_000), 10 ** random.uniform(-12, 12, 101_000)
    for shift in range(1000):
        used.update_priorities(ids, priorities[shift : shift + len(ids)])
    # Beside these, the rounding error of a single earlier update would be huge.
    final = random.integers(0, 4, size) * 1e-20
    for buffer in (used, fresh):
        buffer.update_priorities(np.arange(size), final)
    drawn = plain(used.sample(20_000, 0.5)[1:])
    assert drawn == plain(fresh.sample(20_000, 0.5)[1:])
    assert_drawn_in_proportion(drawn[0], {i: p for i, p in enumerate(final) if p})


def test_works_in_a_function_and_as_a_dataset():
    buffer, beta = filled([1, 1, 1]), tf.Variable(0.0)

    @tf.function
    def learn():
        batch, ids, weights = buffer.sample(64, beta)
        assert (batch["obs"].shape, ids.shape, weights.shape) == ((64, 2, 3), (64,), (64,))
        buffer.update_priorities(ids, batch["obs"][:, 0, 0])

    learn()
    batches = iter(buffer.as_dataset(64, beta))
    assert set(plain(next(batches)[2])) == {1}
    beta.assign(1)
    _, ids, weights = plain(next(batches))
    assert dict(zip(ids, weights, strict=True)) == {1: 1, 2: 0.5}
