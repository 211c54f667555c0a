"""What a forked child can do with the buffers, barriers and iterators of its parent."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import forked, in_new_process

ROW = tf.TensorSpec([], tf.int64)


def assert_refused_in_fork(*calls):
    def attempt():
        for call in calls:
            with pytest.raises(tf.errors.FailedPreconditionError, match="belongs to process"):
                call()

    assert forked(attempt) is None


def buffers():
    uniform, prioritized = tdb.DataBuffer(ROW, 9), tdb.PrioritizedBuffer(ROW, 9)
    steps = tdb.TrajectoryBuffer(ROW, 1, 9)
    changes = [
        lambda: uniform.add_batch([1]),
        lambda: prioritized.add_batch([1]),
        lambda: prioritized.add_batch([1], [2.0]),
        lambda: prioritized.update_priorities([0], [3.0]),
        lambda: steps.add_step([1], [False]),
    ]
    for change in changes:
        change()
    assert_refused_in_fork(*changes, uniform.clear)

    def add_to_a_copy():
        own = copy.deepcopy(uniform)
        own.add_batch([2])
        return uniform.get_batch(2).numpy().tolist(), own.get_all().numpy().tolist()

    assert forked(add_to_a_copy) == ([1, 1], [1, 2])
    uniform.add_batch([3])
    assert uniform.get_all().numpy().tolist() == [1, 3]


def barriers():
    def time_out():
        with pytest.raises(tf.errors.DeadlineExceededError):
            tdb.Barrier([tf.int32]).take_many(1, timeout=1)

    barrier = tdb.Barrier([tf.int32])
    barrier.insert_many(0, ["a"], [1])
    batches = tdb.batch_sequences_with_states(tf.data.Dataset.from_tensors([1, 2]), {"h": 0}, 1, 1)
    batch = next(batches)
    assert_refused_in_fork(
        lambda: barrier.insert_many(0, ["b"], [2]),
        lambda: barrier.take_many(1),
        barrier.close,
        lambda: batch.save_state("h", [1]),
        lambda: next(batches),
    )
    time_out()
    assert forked(time_out) is None


def state_saver():
    inline = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)  # A child has no pools.
    with tf.Graph().as_default(), tf.compat.v1.Session(config=inline) as session:
        key = tf.compat.v1.placeholder(tf.string, [])
        saver = tdb.SequenceQueueingStateSaver(1, 1, 1, key, {"x": [1]}, {}, {})
        session.run(saver.prefetch_op, {key: "a"})
        assert_refused_in_fork(lambda: session.run(saver.prefetch_op, {key: "b"}))


@pytest.mark.parametrize("part", [buffers, barriers, state_saver])
def test_a_child_cannot_change_what_its_parent_would_not_see(part):
    in_new_process(part)


def test_a_child_goes_on_with_an_iterator_over_shards(tmp_path):
    def run():
        paths = [tmp_path / str(i) for i in range(4)]
        for i, path in enumerate(paths):
            tdb.buckets.ParallelDataSet([np.full((1, 2), i)], [np.ones((1, 2))]).save(path)
        sizes = tdb.buckets.define_bucket_batch_sizes([(2, 2)], 1, False, 1, [None])
        batches = tdb.buckets.ShardedParallelSampleIter(paths, [(2, 2)], 1, sizes)
        next(batches)

        def rest():
            return [int(batch.source[0, 0]) for batch in batches]

        return forked(rest), rest()

    in_child, in_parent = in_new_process(run)
    assert in_child == in_parent and len(in_child) == 3
