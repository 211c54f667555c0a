import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buckets.pairs import in_memory, numbered_data, sizes_for
from tf_databuf.buckets import ParallelDataSet


def assert_same_arrays(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def test_length_is_the_number_of_buckets():
    data = numbered_data([3, 0, 5, 1])
    assert len(data) == 4
    assert data.get_bucket_counts() == [3, 0, 5, 1]


@pytest.mark.parametrize("with_label", [False, True])
def test_a_shard_keeps_dtypes_shapes_and_values(tmp_path, with_label):
    rng = np.random.default_rng(0)
    dtypes = ["uint8", "int16", "int64", "uint64", "float16", "float64", "complex64"]
    dtypes.append(tf.bfloat16.as_numpy_dtype)
    shapes = [(3, 4), (0, 7), (2, 5, 3), (1, 1), (0, 2, 2), (4, 9), (2, 0), (5, 2, 1)]
    source = [(rng.random(s) * 200).astype(t) for s, t in zip(shapes, dtypes, strict=True)]
    target = [np.asfortranarray(array[:, ::-1]) for array in source]
    data = ParallelDataSet(source, target, source if with_label else None)
    data.save(tmp_path / "shard")
    loaded = ParallelDataSet.load(str(tmp_path / "shard"))
    assert_same_arrays(loaded.source, source)
    assert_same_arrays(loaded.target, target)
    if with_label:
        assert_same_arrays(loaded.label, source)
    else:
        assert loaded.label is None
    assert in_memory(loaded).serialize() == in_memory(data).serialize()


def test_a_shard_is_a_snapshot(tmp_path):
    numbered_data([3]).save(tmp_path / "shard")
    tdb.Snapshot.open(tmp_path / "shard").verify()
    assert [path.name for path in tmp_path.iterdir()] == ["shard"]


def test_saving_replaces_a_shard_and_nothing_else(tmp_path):
    numbered_data([3]).save(tmp_path / "shard")
    numbered_data([5]).save(tmp_path / "shard")
    assert ParallelDataSet.load(tmp_path / "shard").get_bucket_counts() == [5]

    (tmp_path / "notes").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes"):
        with pytest.raises(FileExistsError, match="no bucket shard"):
            numbered_data([3]).save(taken)
    assert (tmp_path / "notes").read_text() == "mine"


def test_other_snapshots_are_refused(tmp_path):
    other = tdb.materialize(tf.data.Dataset.range(3), tmp_path / "other")
    with pytest.raises(ValueError, match=r"not one that ParallelDataSet\.save wrote"):
        ParallelDataSet.load(other.path)


def test_fill_up_completes_batches_with_seeded_copies_of_a_buckets_own_rows():
    counts = [0, 1, 8, 50]
    data = numbered_data(counts)
    filled = data.fill_up(sizes_for(counts, 8), "replicate", seed=3)
    assert filled.get_bucket_counts() == [0, 8, 8, 56]
    assert data.get_bucket_counts() == counts
    for bucket, count in enumerate(counts):
        before = np.hstack([data.source[bucket], data.target[bucket]]).tolist()
        after = np.hstack([filled.source[bucket], filled.target[bucket]]).tolist()
        assert after[:count] == before
        assert all(row in before for row in after[count:])
    assert_same_arrays(filled.fill_up(sizes_for(counts, 8), seed=3).source, filled.source)
    assert (data.fill_up(sizes_for(counts, 8), seed=4).source[3] != filled.source[3]).any()


@pytest.mark.parametrize(
    ("source", "target", "error", "message"),
    [
        ([np.ones((2, 3))], [np.ones((3, 3))], ValueError, r"\[2\] rows.*target have \[3\]"),
        ([np.ones((2, 3))], [], ValueError, r"target have \[\]"),
        ([np.ones(2)], [np.ones((2, 3))], ValueError, r"source\[0\] has shape \(2,\)"),
        ([[[1, 2], [3]]], [np.ones((2, 3))], ValueError, r"source\[0\] has rows of unequal"),
        ([np.ones((1, 1))], [[["a"]]], TypeError, r"target\[0\] must be numeric"),
    ],
)
def test_arrays_that_do_not_pair_up_are_refused(source, target, error, message):
    with pytest.raises(error, match=message):
        ParallelDataSet(source, target)
