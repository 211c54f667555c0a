"""The ops, called directly with what the classes never pass."""

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain

FIELDS = {"dtypes": [tf.int32, tf.string], "shapes": [[2], []]}
BATCH = [np.array([[1, 2], [3, 4]], np.int32), np.array([b"a", b"b"], object)]


@pytest.fixture
def ops():
    return tdb.load_ops()


def make(ops, kind="DataBuffer", **changes):
    attributes = {"names": ["x", "y"], **FIELDS, "capacity": 4, "seed": 0, **changes}
    return ops.databuf_buffer(kind=kind, **attributes)


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "Queue"},
        {"names": ["x"]},
        {"shapes": [[None], []]},
        {"dtypes": [tf.resource, tf.string]},
        {"capacity": 0},
        {"num_envs": 0},
        {"kind": "TrajectoryBuffer", "num_envs": 3},
    ],
    ids=str,
)
def test_bad_attributes_are_errors(ops, changes):
    with pytest.raises(tf.errors.InvalidArgumentError):
        make(ops, **changes)


def test_bad_handles_and_inputs_are_errors(ops):
    buffer, trajectories = make(ops), make(ops, "TrajectoryBuffer")
    ops.databuf_buffer_add(buffer, BATCH)
    for call in [
        lambda: ops.databuf_buffer_size(tf.Variable(0).handle),
        lambda: ops.databuf_buffer_size(tf.reshape(buffer, [1])),
        lambda: ops.databuf_buffer_add(buffer, BATCH[:1]),
        lambda: ops.databuf_buffer_add(buffer, BATCH[::-1]),
        lambda: ops.databuf_buffer_add(buffer, [np.zeros(8, np.uint8)]),
        lambda: ops.databuf_buffer_add(make(ops, dtypes=[tf.int8] * 2), [np.zeros(4, np.uint8)]),
        lambda: ops.databuf_buffer_add(buffer, [BATCH[0], tf.constant("a")]),
        lambda: ops.databuf_buffer_add(trajectories, BATCH),
        lambda: ops.databuf_buffer_add_step(buffer, [True, True], BATCH),
        lambda: ops.databuf_buffer_add_with_priorities(buffer, [1.0, 1.0], BATCH),
        lambda: ops.databuf_buffer_update_priorities(buffer, [0], [1.0]),
        lambda: ops.databuf_buffer_sample_by_priority(buffer, 1, 1.0, **FIELDS),
        lambda: ops.databuf_buffer_sample_windows(buffer, 1, 1, **FIELDS),
        lambda: ops.databuf_buffer_sample_windows(trajectories, 1, 0, **FIELDS),
        lambda: ops.databuf_buffer_count_windows(trajectories, [1]),
        lambda: ops.databuf_buffer_sample(buffer, 1, [tf.string, tf.int32], FIELDS["shapes"]),
        lambda: ops.databuf_buffer_sample(buffer, 1, FIELDS["dtypes"], [[1], []]),
        lambda: ops.databuf_buffer_read_all(buffer, [tf.int32], [[2]]),
        lambda: ops.databuf_buffer_read_all(buffer, [tf.int32]),
        lambda: ops.databuf_buffer_read(buffer, tf.reshape(0, [1] * 254), **FIELDS),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            call()
    assert plain(ops.databuf_buffer_read_all(buffer, **FIELDS)) == plain(BATCH)


def test_a_sample_too_large_for_any_memory_is_an_error():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tdb.DataBuffer(tf.TensorSpec([2**32], tf.complex128), 1).get_batch(2**28)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("header", [3, 2, 0, 0, 0], "version 3, so a newer tf_databuf wrote it"),
        ("header", [3], "a newer tf_databuf"),
        ("header", [0, 2, 0, 0, 0], "no valid format version"),
        ("header", np.zeros(0, np.int64), "does not fit"),
        ("header", [[2]], '"header" has shape'),
        ("header", [2, 0, 0, 0, 1, 2, 2], "does not fit"),
        ("header", [2, 0, 0, 0, -1, 2, 2, 0], "does not fit"),
        ("header", [2, 0, 0, 0, 2, 1, 1, 0, 1, 1, 0], "does not fit"),
        ("header", [2, 0, 0, -1, 1, 2, 2, 0], "does not fit"),
        ("header", [2, 0, 0, 0, 1, 3, 3, 0], "does not fit"),
        ("header", [2, 0, 0, 0, 1, 2, 2, 0, 1], "does not fit"),
        ("header", [1, 1, 0, 0, 0], "does not fit"),
        ("header", [1, 2**63 - 1, 0, 0, 0], "does not fit"),
        ("header", [1, 2, 2, 0, 0], "does not fit"),
        ("header", [1, 2, -1, 0, 0], "does not fit"),
        ("spec", ["a", "b"], '"spec" has shape'),
        ("records", np.zeros((2, 7), np.uint8), "do not fit"),
        ("records", np.zeros(16, np.uint8), "do not fit"),
        ("strings", [["a"]], "do not fit"),
        ("marks", [[1.0, 1.0, 1.0]], '"marks" has shape'),
        ("marks", [1.0, 1.0], "does not fit"),
        ("marks", [1.0, 1.0, np.nan], "does not fit"),
    ],
)
def test_a_malformed_import_is_refused_and_changes_nothing(ops, part, value, message):
    buffer = make(ops, "PrioritizedBuffer")
    ops.databuf_buffer_add(buffer, BATCH)
    state = ops.databuf_buffer_export(buffer)._asdict()
    with pytest.raises(tf.errors.OpError, match=message):
        ops.databuf_buffer_import(buffer, **{**state, part: value})
    assert plain(ops.databuf_buffer_export(buffer)._asdict()) == plain(state)
