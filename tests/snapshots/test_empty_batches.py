"""A worker's share of the last step may have no rows, whatever the columns hold."""

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.test_round_trip import Masked, optional, sparse

Dataset = tf.data.Dataset


class Features(tf.experimental.BatchableExtensionType):
    __name__ = "tests.Features"
    label: tf.Tensor
    words: tf.SparseTensor
    frames: tf.RaggedTensor


def frames(i, splits=tf.int64):
    return tf.RaggedTensor.from_row_lengths(tf.zeros([i, 3]), tf.cast([i], splits))


def row(i):
    return {
        "id": i,
        "ids": tf.range(i % 2 + 1),
        "grid": tf.zeros([i, 2, i]),
        "text": tf.fill([i], "a"),
        "none": None,
        "sparse": sparse(i),
        "sparse text": tf.sparse.from_dense(tf.fill([2, 3], "a")),
        "ragged": tf.ragged.range(tf.range(i)),
        "frames": frames(i),
        "narrow splits": frames(i, tf.int32),
        "extension": Features(i, sparse(i), frames(i)),
    }


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    slices = tf.ragged.constant([[[1, 2]]] * 5, ragged_rank=1, row_splits_dtype=tf.int32)
    rows = Dataset.zip(Dataset.range(5).map(row), Dataset.from_tensor_slices(slices))
    return tdb.materialize(rows, tmp_path_factory.mktemp("kinds"))


def assert_empty(batch, spec):
    for value, part in zip(tf.nest.flatten(batch), tf.nest.flatten(spec), strict=True):
        if isinstance(value, Features):
            assert_empty(
                (value.label, value.words, value.frames), (part.label, part.words, part.frames)
            )
        elif value is not None:
            assert part.is_compatible_with(value)
            assert tf.shape(value)[0] == 0


@pytest.mark.parametrize("options", [{}, {"ragged": True}, {"with_seeds": True}])
@pytest.mark.parametrize("stage", [lambda d: d, lambda d: d.map(lambda *batch: batch)])
def test_a_shard_of_no_rows(snap, options, stage):
    dataset = stage(snap.dataset(2, shard_index=1, num_shards=2, **options))
    _, last = dataset
    assert_empty(last, dataset.element_spec)


def test_a_bucketed_shard_of_no_rows(snap):
    shards = [
        tdb.bucketed(snap, "0/ids", 2, epoch=0, shard_index=i, num_shards=7) for i in range(7)
    ]
    batches = [batch for shard in shards for batch in shard]
    empty = [batch for batch in batches if len(batch[0]["id"]) == 0]
    assert len(empty) >= 2
    for batch in empty:
        assert_empty(batch, shards[0].element_spec)


def test_gathering_no_rows(snap, tmp_path):
    spec = snap.dataset(2).element_spec
    assert_empty(snap[:0], spec)
    assert_empty(tf.function(snap.gather)(tf.zeros([0], tf.int64)), spec)
    nothing = tdb.materialize(Dataset.range(0).map(row), tmp_path)
    assert_empty(nothing[:], spec[0])
    assert snap[:0][0]["sparse text"].dense_shape.numpy().tolist() == [0, 2, 3]


@pytest.mark.parametrize("column", [optional, lambda i: Masked(i, i > 0)])
def test_a_column_that_tf_data_cannot_batch_is_named(tmp_path, column):
    snap = tdb.materialize(Dataset.range(3).map(lambda i: {"id": i, "odd": column(i)}), tmp_path)
    with pytest.raises(TypeError, match=r'Column "odd" .* cannot batch'):
        snap.dataset(2)
    assert len(snap.gather([], columns="id")["id"]) == 0
