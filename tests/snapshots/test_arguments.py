"""An argument means what it seems to, or is refused."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.snapshots.on_disk import rows_of

Dataset = tf.data.Dataset
MASK = [False, False, True, True]


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return tdb.materialize(Dataset.range(10, 14), tmp_path_factory.mktemp("numbers"))


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    rows = Dataset.range(1, 5).map(lambda i: (tf.range(i), i, -i))
    return tdb.materialize(rows, tmp_path_factory.mktemp("sequences"))


@pytest.mark.parametrize(
    "make", [list, np.array, lambda mask: list(np.array(mask)), tf.constant, tf.Variable]
)
def test_a_mask_selects_rows(snap, make):
    assert plain(snap.gather(make(MASK))) == plain(snap[make(MASK)]) == [12, 13]
    assert plain(snap[make([False] * 4)]) == []
    for wrong in (MASK[1:], [*MASK, False]):
        for read in (snap.gather, snap.__getitem__):
            with pytest.raises(ValueError, match="one value for each of the 4 rows"):
                read(make(wrong))


@pytest.mark.parametrize("shape", [[None], None])
def test_a_mask_selects_rows_in_a_graph(snap, shape):
    for read in (lambda mask: snap.gather(mask), lambda mask: snap[mask]):
        traced = tf.function(read, input_signature=[tf.TensorSpec(shape, tf.bool)])
        assert plain(traced(MASK)) == [12, 13]
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[3\].* \[4\]"):
            traced(MASK[1:])
    assert plain(tf.function(lambda: snap[MASK])()) == [12, 13]


def test_what_is_neither_a_mask_nor_row_numbers_is_refused(snap):
    for indices in ([True, 2], np.array([1.5]), np.array([np.nan]), np.array(["1"]), b"\1"):
        with pytest.raises(TypeError, match="integers or a mask"):
            snap.gather(indices)
    with pytest.raises(ValueError, match=str(2**64 - 1)):
        snap.gather(np.array([2**64 - 1], np.uint64))
    for indices in (True, np.ones([4, 1], bool)):
        with pytest.raises(ValueError):
            snap.gather(indices)
    for index in (True, np.True_, tf.constant(True), 1.0, None):
        with pytest.raises(TypeError, match="row's number"):
            snap[index]
    with pytest.raises(TypeError, match="single boolean"):
        Dataset.from_tensors(True).map(lambda flag: snap[flag])
    with pytest.raises(IndexError):
        snap[np.uint64(2**64 - 1)]


def test_arrays_of_whole_numbers_are_row_numbers(snap):
    for dtype in (np.uint64, np.float32, np.int8, object):
        assert plain(snap.gather(np.array([3, 0], dtype))) == [13, 10]
    assert plain(snap.gather(np.array([]))) == []
    assert plain(snap.gather(np.array(MASK, object))) == [12, 13]


FLAGS = {
    "shuffle": lambda snap, **flag: snap.dataset(2, **flag),
    "drop_remainder": lambda snap, **flag: snap.dataset(2, **flag),
    "with_seeds": lambda snap, **flag: snap.dataset(2, **flag),
    "ragged": lambda snap, **flag: snap.dataset(2, **flag),
    "ragged of gather": lambda snap, **flag: snap.gather([0], **flag),
    "drop_long": lambda snap, **flag: tdb.bucketed(snap, 0, 8, **flag),
    "progress of verify": lambda snap, **flag: snap.verify(**flag),
    "progress": lambda snap, **flag: tdb.materialize(Dataset.range(1), "a", **flag),
    "check_sources": lambda snap, **flag: tdb.snapshot("a", **flag),
    "shuffle_on_read": lambda snap, **flag: tdb.legacy_snapshot("a", **flag),
}


@pytest.mark.parametrize("case", FLAGS)
def test_a_flag_takes_no_text(sequences, case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = case.split()[0]
    with pytest.raises(TypeError, match=f"{name} must be True or False, not 'false'"):
        FLAGS[case](sequences, **{name: "false"})
    for value in (0, 1, None, np.True_):
        FLAGS[case](sequences, **{name: value})


def test_a_number_as_a_flag_means_what_it_does_in_an_if(snap):
    def order(shuffle):
        return rows_of(snap.dataset(shuffle=shuffle, epoch=1))

    assert order(1) == order(1000) == order(True) != order(0) == [10, 11, 12, 13]


def test_bytes_are_no_list_of_numbers(sequences, tmp_path):
    for read in (sequences.dataset, lambda columns: sequences.gather([0], columns)):
        with pytest.raises(ValueError, match="has the columns"):
            read(columns=b"\1")
    with pytest.raises(ValueError, match="has the columns"):
        tdb.bucketed(sequences, b"\0", 8)
    with pytest.raises(TypeError, match="list of lengths"):
        tdb.bucketed(sequences, 0, 100, boundaries=b"4")
    keyed = tdb.materialize(Dataset.from_tensors({b"x": 1, b"y": 2}), tmp_path)
    assert rows_of(keyed.dataset(columns=b"x")) == [{b"x": 1}]


def test_true_is_not_the_position_one(sequences):
    assert plain(sequences.gather([0], 1)) == plain(sequences.gather([0], np.int64(1))) == ([1],)
    with pytest.raises(ValueError, match="has the columns"):
        sequences.gather([0], True)


def test_positions_out_of_order_are_warned_of(sequences):
    with pytest.warns(UserWarning, match="order in which they are stored"):
        assert rows_of(sequences.dataset(columns=[2, 1]))[0] == (1, -1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        sequences.dataset(columns=[1, 2])
        sequences.dataset(columns={2, 1})
