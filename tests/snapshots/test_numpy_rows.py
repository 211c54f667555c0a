"""Rows as NumPy arrays. tests/frameworks gives them to PyTorch and Grain."""

import collections
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.views.test_compositions import composed

Pair = collections.namedtuple("Pair", "z a")


def dense(i):
    return {
        "z": (i, tf.strings.as_string(i), tf.cast([i], tf.bfloat16)),
        "pair": Pair(tf.fill([2, 2], i), tf.fill([i % 3, 2, i % 2], 0.5)),
        "words": tf.strings.as_string(tf.range(i % 3)),
        "nothing": (),
    }


def odd(i):
    any_rank = tf.cond(i % 2 > 0, lambda: i, lambda: tf.range(i))
    return {"any_rank": any_rank, "none": None, "text": tf.strings.as_string(i)}


@pytest.mark.parametrize("row", [dense, odd, lambda i: i])
def test_rows_are_those_of_the_snapshot_without_padding(tmp_path, row):
    snap = tdb.materialize(tf.data.Dataset.range(7).map(row), tmp_path)
    indices = [5, 0, -1, 5, np.int32(2), 1]
    rows = snap.__getitems__(indices)
    assert plain(rows) == plain([snap[index] for index in indices])
    assert plain(list(snap.numpy_rows())) == plain(list(snap))
    assert snap.__getitems__([]) == []
    for found, tensor in zip(tf.nest.flatten(rows[0]), tf.nest.flatten(snap[5]), strict=True):
        expected = None if tensor is None else tensor.numpy()
        assert type(found) is type(expected)
        if isinstance(found, np.ndarray):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert found.flags.writeable


def test_ragged_and_sparse_tensors_come_as_their_arrays(tmp_path):
    def row(i):
        return tf.ragged.range([i, 1]), tf.sparse.from_dense([0, i])

    ragged, sparse = tdb.materialize(tf.data.Dataset.range(3).map(row), tmp_path).numpy_rows()[2]
    assert plain(ragged._asdict()) == {"values": [0, 1, 0], "row_splits": [0, 2, 3]}
    assert plain(sparse._asdict()) == {"indices": [[1]], "values": [2], "dense_shape": [2]}


def test_writing_to_a_row_changes_no_other(tmp_path):
    snap = tdb.materialize(np.zeros((2, 1 << 16), np.float32), tmp_path, None)
    first, again = snap.__getitems__([0, 0])
    first += 1
    snap.numpy_rows()[1][:] = 1
    assert not again.any() and not snap[:].numpy().any()


@pytest.mark.parametrize("seed", range(6))
def test_any_view_gives_its_rows_after_pickling(tmp_path, seed):
    view, model = composed(np.random.default_rng(seed), tmp_path, depth=3)
    rows = pickle.loads(pickle.dumps(view.numpy_rows()))
    assert repr(rows) == repr(view.numpy_rows()) and len(rows) == len(view)
    found = rows.__getitems__(range(len(rows)))
    assert [row["id"] for row in found] == model["id"].tolist()
    assert [row["seq"].tolist() for row in found] == model["seq"].tolist()


@pytest.mark.parametrize(
    ("index", "error"), [(3, IndexError), (-4, IndexError), (1.0, TypeError), (True, TypeError)]
)
def test_a_wrong_index_is_refused(tmp_path, index, error):
    snap = tdb.materialize(np.arange(3), tmp_path)
    assert snap.__getitems__([2, -3]) == [2, 0]
    with pytest.raises(error):
        snap.__getitems__([0, index])
