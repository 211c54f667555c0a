"""The ops, called directly with what the Python classes would never give them."""

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain

ops = tdb.load_ops()


def barrier(**changes):
    attributes = {"component_types": [tf.int32] * 2, "shapes": [[], []], "names": ["x", "n"]}
    return ops.databuf_barrier(**{**attributes, "anonymous": True, **changes})


def saver(**changes):
    handle = barrier(**{"num_unroll": 1, "num_sequences": 1, "num_states": 1, **changes})
    ops.databuf_insert_sequence(handle, "k", 1, 1, [[5, 6], 0])
    return handle


def filled():
    handle = barrier()
    ops.databuf_barrier_insert_many(handle, ["k"], [5], component_index=0)
    return handle


def segments(dataset, **changes):
    attributes = {"num_unroll": 1, "batch_size": 1, "output_shapes": [None] * 4}
    attributes["output_types"] = [tf.int64] + [tf.bool] * 3
    variant = tf.data.experimental.to_variant(dataset)
    variant = ops.databuf_segment_dataset(variant, **{**attributes, **changes})
    specs = tuple(tf.TensorSpec(None, dtype) for dtype in attributes["output_types"])
    return list(tf.data.experimental.from_variant(variant, specs))


MISUSES = {
    "too few shapes": lambda: barrier(shapes=[[]]),
    "too many states": lambda: saver(num_states=2),
    "states without segments": lambda: barrier(num_states=1),
    "another resource": lambda: ops.databuf_barrier_status(tf.Variable(1).handle),
    "no handle": lambda: ops.databuf_barrier_close(tf.stack([barrier()])[:0]),
    "no such component": lambda: ops.databuf_barrier_insert_many(barrier(), ["k"], [1], 2),
    "another dtype in": lambda: ops.databuf_barrier_insert_many(barrier(), ["k"], [1.0], 0),
    "another dtype out": lambda: ops.databuf_barrier_take_many(barrier(), 0, [tf.string] * 2),
    "a vector of counts": lambda: ops.databuf_barrier_take_many(barrier(), [], [tf.int32] * 2),
    "tuples into a saver": lambda: ops.databuf_barrier_insert_many(saver(), ["k"], [1], 1),
    "tuples from a saver": lambda: ops.databuf_barrier_take_many(saver(), 1, [tf.int32] * 2),
    "segments from a barrier": lambda: ops.databuf_take_segments(barrier(), 0, [tf.int32] * 2),
    "too few outputs": lambda: ops.databuf_take_segments(saver(), 1, [tf.int32]),
    "too few inputs": lambda: ops.databuf_insert_sequence(saver(), "j", 1, 1, [[1]]),
    "no such state": lambda: ops.databuf_save_state(saver(), [0], [0], [1], 1),
    "uneven ids": lambda: ops.databuf_save_state(saver(), [0, 1], [0], [1, 1], 0),
    "a segment not taken": lambda: ops.databuf_save_state(saver(), [-(2**63)], [0], [1], 0),
    "a matrix of contents": lambda: ops.databuf_barrier_import(
        barrier(), ops.databuf_barrier_export(barrier())[None]
    ),
    "only scalars": lambda: segments(tf.data.Dataset.range(3)),
    "too few marks": lambda: segments(tf.data.Dataset.range(3).batch(3), output_shapes=[None]),
    "a huge batch": lambda: segments(tf.data.Dataset.range(3).batch(3), batch_size=2**40),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse_is_an_error(misuse):
    with pytest.raises(tf.errors.InvalidArgumentError):
        MISUSES[misuse]()


@pytest.mark.parametrize("make", [filled, saver])
def test_damaged_contents_are_refused_and_change_nothing(make):
    handle = make()
    good = plain(ops.databuf_barrier_export(handle))
    key = 4
    damaged = [good[:size] for size in range(len(good)) if size != key]
    damaged += [[*good[:i], b"\xff9", *good[i + 1 :]] for i in range(len(good)) if i != key]
    damaged.append(good + good[key:])
    for contents in damaged:
        with pytest.raises((tf.errors.DataLossError, tf.errors.InvalidArgumentError)):
            ops.databuf_barrier_import(handle, tf.constant(contents, tf.string))
    assert plain(ops.databuf_barrier_export(handle)) == good


@pytest.mark.parametrize("make", [filled, saver])
def test_contents_of_a_newer_format_are_refused_and_change_nothing(make):
    handle = make()
    good = plain(ops.databuf_barrier_export(handle))
    assert good[0] == b"1"
    with pytest.raises(tf.errors.UnimplementedError, match="a newer tf_databuf wrote it"):
        ops.databuf_barrier_import(handle, ["2", "anything"])
    assert plain(ops.databuf_barrier_export(handle)) == good
