"""TensorFlow 1's call of `batch_sequences_with_states`."""

import inspect
import pickle
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.sequences.sequences import dataset_of, random_sequences
from tf_databuf.sequences import queued

v1 = tf.compat.v1

LENGTHS = [7, 1, 12, 3, 6, 4, 9]


def one_by_one(dataset):
    return v1.data.make_one_shot_iterator(dataset).get_next()


def drain(session, fetches, most=100):
    """What `fetches` gives at each step, while the graph's queue runners run."""
    coordinator, steps = tf.train.Coordinator(), []
    threads = v1.train.start_queue_runners(session, coordinator)
    with coordinator.stop_on_exception():  # OutOfRangeError counts as a clean stop.
        while len(steps) < most:
            steps.append(session.run(fetches))
    coordinator.request_stop()
    coordinator.join(threads)
    return steps


def call(**changes):
    arguments = {
        "input_key": "key",
        "input_sequences": {"x": np.ones((4, 5))},
        "input_context": {},
        "input_length": None,
        "initial_states": {},
        "num_unroll": 3,
        "batch_size": 2,
        "make_keys_unique": True,
    }
    return tdb.batch_sequences_with_states(**arguments | changes)


@pytest.mark.parametrize(("num_threads", "capacity"), [(1, 3), (3, 3), (3, 1000)])
def test_every_sequence_comes_whole_with_its_state(session, num_threads, capacity):
    sequences = random_sequences(LENGTHS)
    element = one_by_one(dataset_of(sequences))
    batch = tdb.batch_sequences_with_states(
        tf.as_string(element["id"]),
        {"x": element["x"], "text": tf.as_string(element["x"][:, 0])},
        {"id": element["id"]},
        None,
        {"sum": tf.zeros([2])},
        4,
        3,
        num_threads,
        capacity,
    )
    assert batch.sequences["x"].shape.as_list() == [None, 4, 2]
    total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
    fetches = [batch.context["id"], batch.length, batch.sequences["text"], batch.sequences["x"]]
    steps = drain(session, [*fetches, total, batch.save_state("sum", total)])

    rows = [row for step in steps for row in zip(*step[:-1], strict=True)]
    for id, sequence in enumerate(sequences):
        own = [row for row in rows if row[0] == id]
        assert len(own) == -(-len(sequence) // 4)
        np.testing.assert_array_equal(np.concatenate([x[:n] for _, n, _, x, _ in own]), sequence)
        np.testing.assert_allclose(own[-1][-1], sequence.sum(axis=0), atol=1e-5)
        assert all(((text != b"") == (np.arange(4) < n)).all() for _, n, text, _, _ in own)
    assert not {op.type for op in session.graph.get_operations()} & {"Barrier", "FIFOQueueV2"}


@pytest.mark.parametrize("step_shape", [(), (5,), (2, 3)])
@pytest.mark.parametrize("with_dense", [False, True])
def test_sparse_features_come_as_the_dense_ones_would(session, step_shape, with_dense):
    sequences = [np.maximum(each, 0) for each in random_sequences(LENGTHS, step_shape)]
    sequences[3][:] = 0
    element = one_by_one(dataset_of(sequences))
    x = tf.sparse.from_dense(element["x"])
    backwards = tf.SparseTensor(x.indices[::-1], x.values[::-1], x.dense_shape)
    tags = tf.SparseTensor([[element["id"]]], ["tag"], [element["id"] + 1])
    batch = call(
        input_sequences={"x": backwards} | ({"dense": element["x"]} if with_dense else {}),
        input_context={"id": element["id"], "tags": tags},
    )
    assert batch.sequences["x"].shape.rank == 2 + len(step_shape)
    dense = [tf.sparse.to_dense(each) for each in (batch.sequences["x"], batch.context["tags"])]
    steps = drain(session, [batch.context["id"], batch.sequence, batch.total_length, *dense])

    assert sum(len(step[0]) for step in steps) == sum(-(-length // 3) for length in LENGTHS)
    for step in steps:
        for id, number, length, segment, tags in zip(*step, strict=True):
            padded = np.concatenate([sequences[id], np.zeros((3, *step_shape))])
            np.testing.assert_array_equal(segment, padded[3 * number : 3 * number + 3])
            assert length == LENGTHS[id]
            assert tags.tolist() == [b"tag" * (i == int(id)) for i in range(max(step[0]) + 1)]


def test_sparse_values_keep_their_static_shape_and_may_be_wide(session):
    x = v1.SparseTensorValue(np.array([[0, 2**40], [3, 1]]), np.array([7, 8]), np.array([4, 2**41]))
    batch = call(input_sequences={"x": x}, input_context={"c": x}, allow_small_batch=False)
    assert batch.sequences["x"].shape == (2, 3, 2**41)
    assert batch.context["c"].shape == (2, 4, 2**41)
    ((first, context),) = drain(session, [batch.sequences["x"], batch.context["c"]], most=1)
    assert first.indices.tolist() == [[0, 0, 2**40], [1, 0, 2**40]]
    assert context.values.tolist() == [7, 8, 7, 8]


def test_a_given_length_and_a_batch_size_tensor_count(session):
    batch = call(input_length=2, batch_size=tf.constant(1), num_threads=1)
    steps = drain(session, [batch.length, batch.sequence_count], most=2)
    assert np.concatenate(steps, axis=1).tolist() == [[2, 0], [2, 2]]


def test_unique_keys_follow_their_seed():
    def keys(seed):
        with tf.Graph().as_default(), v1.Session() as session:
            batch = call(num_unroll=4, num_threads=1, capacity=2, make_keys_unique_seed=seed)
            return np.concatenate(drain(session, batch.key, most=3)).tolist()

    found = keys(9)
    assert len(set(found)) == 6
    assert all(re.fullmatch(rb"00000_of_00001:key\d+", key) for key in found)
    assert found == keys(9) != keys(10)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        (
            {"pad": False},
            "should be a multiple of: 3, but saw value: 4. Consider setting pad=True.",
        ),
        ({"input_sequences": {"x": np.ones(4), "y": np.ones(5)}}, "lengths must match"),
        ({"input_sequences": {"x": np.ones((0, 5))}}, "has length 0"),
        ({"make_keys_unique": False}, "already in flight"),
        (
            {"input_sequences": {"a": [1], "b": v1.SparseTensorValue([[5]], [1], [6])}},
            "sorted_sequences_b should be: 3",
        ),
    ],
)
def test_a_bad_sequence_stops_the_run_with_its_reason(session, changes, text):
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(text)):
        drain(session, call(**changes).key)


def test_without_padding_a_multiple_passes(session):
    (lengths,) = drain(session, call(pad=False, num_unroll=2).total_length, most=1)
    assert lengths.tolist() == [4, 4]


def test_the_queue_runner_travels_with_a_meta_graph(session):
    key = call().key
    assert len(v1.get_collection(v1.GraphKeys.SUMMARIES)) == 1
    exported = v1.train.export_meta_graph()
    with tf.Graph().as_default(), v1.Session() as other:
        v1.train.import_meta_graph(exported)
        assert [len(keys) for keys in drain(other, key.name, most=2)] == [2, 2]


@pytest.mark.parametrize("positional", range(8))
def test_any_number_of_arguments_may_be_positional(session, positional):
    names = list(inspect.signature(queued.batch_sequences_with_states).parameters)
    values = ["key", {"x": [1, 2]}, {}, 2, {"h": 0}, 2, 1]
    named = dict(zip(names[positional:], values[positional:], strict=False))
    batch = tdb.batch_sequences_with_states(*values[:positional], **named)
    assert batch.state("h").shape.as_list() == [None]


def test_each_call_is_refused_in_its_own_terms():
    with pytest.raises(RuntimeError, match=r"give it a tf\.data\.Dataset"):
        call()
    with pytest.raises(TypeError, match=r"takes a tf\.data\.Dataset, but got list"):
        tdb.batch_sequences_with_states([[1]], {}, 2, 1)
    with pytest.raises(TypeError, match="takes 4 positional"):
        tdb.batch_sequences_with_states(tf.data.Dataset.from_tensors([1]), {}, 2, 1, ())


def test_the_function_can_be_pickled():
    function = tdb.batch_sequences_with_states
    assert pickle.loads(pickle.dumps(function)) is function
