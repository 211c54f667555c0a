"""A checkpoint is refused on other data, by the stage that changed, and on no other ground."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import Crash, CrashAfter, Listener, Range, train
from tf_databuf.pipelines.description import Description
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.training.feeds.passes import Passes


def table():
    x = np.arange(8)
    return tf.data.Dataset.from_tensor_slices({"x": x, "y": x + 1, "z": -x})


def parsed(key):
    spec = {key: tf.io.FixedLenFeature([], tf.int64, 0)}
    return lambda row: tf.io.parse_single_example(tf.as_string(row["x"]), spec)[key]


def branching(first, second):
    return lambda row: tf.cond(row["x"] > 2, lambda: row[first], lambda: row[second])


def nested(factor):
    return lambda row: tf.function(lambda x: x * factor)(row["x"])


CHANGES = {
    "constants": (lambda r: r["x"] * 2 + 3, lambda r: r["x"] * 3 + 2),
    "operands": (lambda r: r["x"] - r["z"], lambda r: r["z"] - r["x"]),
    "column": (lambda r: (r["x"], r["y"]), lambda r: (r["x"], r["z"])),
    "outputs": (lambda r: (r["x"], r["y"]), lambda r: (r["y"], r["x"])),
    "attribute": (lambda r: tf.cumsum([r["x"]]), lambda r: tf.cumsum([r["x"]], exclusive=True)),
    "branches": (branching("y", "z"), branching("z", "y")),
    "called function": (nested(2), nested(3)),
    "parsed feature": (parsed("label"), parsed("weight")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_another_function_is_other_data(name):
    def passes(function):
        return Passes(table().map(lambda row: row).map(function).batch(2).map(lambda *x: x[0]))

    before, after = CHANGES[name]
    saved = passes(before).prints
    assert passes(before).difference(saved) is None
    assert "of Map 2 of 3 have changed" in passes(after).difference(saved)


def test_names_and_the_order_of_independent_lines_do_not_count():
    def one(row):
        a = row["x"] * 2
        return a + tf.square(row["y"])

    def other(record):
        b = tf.square(record["y"], name="squared")
        return record["x"] * 2 + b

    assert Passes(table().map(other)).difference(Passes(table().map(one)).prints) is None


def test_a_changed_string_is_a_warning(tmp_path):
    def make(text):
        return Range(4).map(lambda x: x + tf.cast(tf.strings.length(text), tf.int64)).batch(2)

    train(Listener(), make("/old"), tmp_path, epochs=1)
    with pytest.warns(UserWarning, match="a string in the function of Map has changed"):
        assert train(Listener(), make("/new"), tmp_path, epochs=2)[1] == 2


@pytest.mark.parametrize("steps", [2, 5, 7])
def test_parallelism_and_prefetch_may_be_added_in_the_middle_of_a_pass(tmp_path, steps):
    def make(threads=None):
        rows = Range(10).shuffle(10, seed=1).map(lambda x: x * 2, threads).batch(2, False, threads)
        return rows.prefetch(threads) if threads else rows

    unbroken, _ = train(Listener(), make(), tmp_path / "unbroken")
    with pytest.raises(Crash):
        train(Listener(), make(), tmp_path / "run", [CrashAfter(steps)])
    assert train(Listener(), make(threads=2), tmp_path / "run") == (unbroken, 15 - steps)


def test_a_new_argument_of_a_reader_changes_no_fingerprint(tmp_path, monkeypatch):
    snap = tdb.materialize(Range(4), tmp_path)
    saved, describe = Passes(snap.dataset(2)).prints, Reader.description

    def with_argument(value):
        def description(self) -> Description:
            known = describe(self)
            return dataclasses.replace(known, identity={**known.identity, "start": value})

        monkeypatch.setattr(Reader, "description", description)
        return Passes(snap.dataset(2)).difference(saved)

    assert with_argument(None) is None
    assert "DatabufReader have changed" in with_argument(3)
