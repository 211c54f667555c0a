"""Existing programs match on these texts."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb

v1 = tf.compat.v1


def make(**changes):
    arguments = {
        "batch_size": 1,
        "num_unroll": 17,
        "input_length": 1,
        "input_key": "key",
        "input_sequences": {"seq1": np.zeros((17, 5))},
        "input_context": {},
        "initial_states": {"state1": 1.0},
    }
    return tdb.SequenceQueueingStateSaver(**{**arguments, **changes})


def op_error(text):
    return pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(text))


@pytest.mark.parametrize(
    ("what", "value", "text"),
    [
        ("seq1", np.zeros((3, 5)), "should be a multiple of: 17, but saw value: 3"),
        (
            "seq2",
            np.zeros(34),
            "Dimension 0 of tensor labeled sorted_sequences_seq2 should be: 17, shape received: 34",
        ),
        ("seq2", 0, '"seq2" is a scalar'),
        ("batch_size", 32, "capacity needs to be >= batch_size"),
        ("key", "first", 'key "first" is already in flight'),
        ("key", ["a"], "input_key must be a scalar"),
        ("length", -1, "input_length must not be negative"),
        ("length", 18, "input_length 18, which is not between 0 and its padded length 17"),
        ("length", [1], "input_length must be a scalar"),
    ],
)
def test_a_refused_insert_says_why_and_leaves_nothing_behind(session, what, value, text):
    good = {"seq1": np.zeros((17, 5)), "seq2": np.zeros(17), "key": "second", "length": 17}
    good["batch_size"] = 2
    given = {name: v1.placeholder(tf.constant(good[name]).dtype) for name in good}
    saver = make(
        batch_size=given["batch_size"],
        input_length=given["length"],
        input_key=given["key"],
        input_sequences={"seq2": given["seq2"], "seq1": given["seq1"]},
        capacity=2,
    )

    def run(fetch, **changes):
        return session.run(fetch, {given[name]: fed for name, fed in {**good, **changes}.items()})

    run(saver.prefetch_op, key="first")
    for _ in range(2):
        with op_error(text):
            run(saver.prefetch_op, **{what: value})
    run(saver.prefetch_op)
    assert run(saver.next_batch.insertion_index).tolist() == [-(2**63), -(2**63) + 1]
    assert session.run([saver.barrier.ready_size(), saver.barrier.incomplete_size()]) == [0, 0]


def test_a_refused_state_says_why_also_after_other_refusals(session):
    saver = make()
    batch, fed = saver.next_batch, v1.placeholder(tf.float32)
    for _ in range(2):
        with pytest.raises(KeyError, match="state was not declared: state2"):
            batch.save_state("state2", None)
        with pytest.raises(KeyError, match="state was not declared: state2"):
            batch.state("state2")
        with pytest.raises(ValueError, match="Rank check failed for state1"):
            batch.save_state("state1", np.zeros((1, 1), np.float64))
        with pytest.raises(TypeError, match="state1 has dtype float32"):
            batch.save_state("state1", tf.zeros([1], tf.float64))
        with pytest.raises(ValueError, match=r"state1 has shape \(1,\)"):
            batch.save_state("state1", [1.0, 2.0])
        for value, text in [
            ([[0.0]], "convert_state1:0 should be: 1, shape received:] [1 1]"),
            ([0.0, 0.0], "one row for each of 1 keys"),
        ]:
            with tf.control_dependencies([saver.prefetch_op]):
                save = batch.save_state("state1", fed)
            with op_error(text):
                session.run(save, {fed: value})


def test_a_batch_beyond_the_capacity_is_an_error_and_not_a_hang(session):
    saver = make(batch_size=tf.constant(32), capacity=10)
    for op in (saver.prefetch_op, saver.next_batch.key):
        with op_error("capacity needs to be >= batch_size"):
            session.run(op)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        (
            {"capacity": 10, "batch_size": 32},
            ValueError,
            "capacity 10 needs to be >= batch_size 32",
        ),
        ({"capacity": 0, "batch_size": 0}, ValueError, "capacity must be at least 1"),
        ({"batch_size": -1}, ValueError, "batch_size must be at least 0"),
        ({"num_unroll": 0}, ValueError, "num_unroll must be at least 1"),
        ({"input_length": 1.5}, TypeError, "input_length must be an integer"),
        ({"input_key": 3}, TypeError, "input_key must be a string"),
        ({"input_key": ["a"]}, ValueError, "input_key must be a scalar"),
        ({"input_sequences": {}}, ValueError, "at least one sequence"),
        ({"input_sequences": {"x": 1}}, ValueError, "needs a time axis"),
        ({"initial_states": {"h": [[1], [1, 2]]}}, TypeError, '"h". must be one dense tensor'),
        ({"initial_states": [1.0]}, TypeError, "initial_states must be a dict"),
    ],
)
def test_bad_arguments_are_refused_when_it_is_built(session, changes, error, text):
    with pytest.raises(error, match=text):
        make(**changes)


def test_outside_a_graph_it_points_to_the_iterator():
    with pytest.raises(RuntimeError, match="use batch_sequences_with_states"):
        make()
