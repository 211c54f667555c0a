"""Pairing the rows of arrays."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls
from tests.resuming import plain

X, Y = np.arange(18).reshape(9, 2), np.arange(9)


@pytest.mark.filterwarnings("error")
def test_rows_are_paired(num_workers):
    rows = tdb.ArrayDataset({"x": X, "tensor": tf.constant(X)}, Y.tolist())
    batches = plain(list(tdb.DataLoader(rows, 4, shuffle=True, num_workers=num_workers)))
    assert sorted(label for _, labels in batches for label in labels) == Y.tolist()
    for features, labels in batches:
        assert features == {"x": X[labels].tolist(), "tensor": X[labels].tolist()}


def test_a_collate_fn_draws_the_same_for_arrays_as_for_a_class():
    def jitter(samples):
        return np.array(samples) + np.random.rand() + rng.random()

    def batches(dataset):
        return plain(list(tdb.DataLoader(dataset, 4, shuffle=True, collate_fn=jitter)))

    rng = np.random.default_rng()
    assert batches(tdb.ArrayDataset(Y)) == batches(Calls(9, lambda i: (Y[i],)))


def test_a_column_that_runs_code_is_seeded_for_each_sample():
    noise = Calls(9, lambda _: np.random.rand())
    ((paired, _),) = plain(list(tdb.DataLoader(tdb.ArrayDataset(noise, Y), 9)))
    assert [paired] == plain(list(tdb.DataLoader(noise, 9)))


def test_pandas_rows_are_taken_by_position():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index=[1, 0])
    assert plain(list(tdb.DataLoader(tdb.ArrayDataset(**frame), 2))) == [
        {"a": [1, 2], "b": [b"x", b"y"]}
    ]
    assert plain(list(tdb.DataLoader(tdb.ArrayDataset(pd.DataFrame(X[:2])), 2))) == [
        (X[:2].tolist(),)
    ]
    with pytest.raises(TypeError, match=r"DataFrame, which gives columns.*ArrayDataset"):
        tdb.DataLoader(pd.DataFrame(np.eye(2)))


def test_arrays_that_make_no_pairs_are_refused():
    with pytest.raises(ValueError, match=r"one length, but have \[9, 8\]"):
        tdb.ArrayDataset(X, Y[1:])
    with pytest.raises(TypeError, match="all by position, or by name"):
        tdb.ArrayDataset(X, y=Y)
    with pytest.raises(TypeError, match=r"ArrayDataset: an array.*is the name 'y\.npy'"):
        tdb.ArrayDataset(X, "y.npy")


@pytest.mark.parametrize(
    "columns",
    [
        (X, Y),
        [X, Y],
        (X, X),
        (X,),
        (Y,) * 8,
        (X.tolist(), Y.tolist()),
        (tf.constant(X), Y),
        ({"x": X}, Y),
    ],
)
def test_columns_in_place_of_samples_draw_a_warning(columns):
    with pytest.warns(UserWarning, match=r"9 rows in each.*ArrayDataset") as caught:
        assert len(tdb.DataLoader(columns)) == len(columns)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "samples", [(X[:8], Y[:8]), [X, X], (Y,) * 9, (X, Y[1:]), (1, 2), (), ({"x": X}, {"x": X})]
)
def test_a_few_samples_draw_none(samples):
    assert len(tdb.DataLoader(samples)) == len(samples)


def test_a_py_dataset_draws_a_warning():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 1

    with pytest.warns(UserWarning, match="each of whose batches counts as one sample"):
        tdb.DataLoader(Batches())
