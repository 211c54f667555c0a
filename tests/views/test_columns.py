"""Adding, replacing, dropping, renaming and nesting columns."""

import collections
import datetime
import os
import pickle
import signal
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child
from tests.resuming import plain
from tf_databuf.snapshots.writing import materializing


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    columns = {
        "x": np.arange(8, dtype=np.float32).reshape(4, 2),
        "city": ["Oslo", "Köln", "Oslo", "Lima"],
        "raw": [b"a", b"\xff", b"a", b""],
        "ids": [[1], [], [2, 3], [4, 5, 6]],
    }
    return tdb.materialize(columns, tmp_path_factory.mktemp("columns"))


class Counted:
    """Notes the first row of each batch. Its key does not change with that."""

    def __init__(self):
        self.seen = []
        tdb.keyed(self, "doubled")

    def __call__(self, batch):
        self.seen.append(int(batch["x"][0]))
        return {"y": batch["x"] * 2}


FUNCTIONS = {
    "NumPy's methods": (lambda b: b["x"].sum(axis=1).astype(np.int8), [1, 5, 9, 13]),
    "TensorFlow": (lambda b: tf.reduce_max(b["x"], axis=1), [1, 3, 5, 7]),
    "a tf.function": (tf.function(lambda b: b["x"][:, 0] + 1), [1, 3, 5, 7]),
    "a tensor's methods": (lambda b: b["x"].numpy()[:, 0], [0, 2, 4, 6]),
    "a Keras layer": (lambda b: keras.layers.Rescaling(2.0)(b["x"])[:, 0], [0, 4, 8, 12]),
    "text as str": (
        lambda b: [city.upper() for city in b["city"]],
        [b"OSLO", "KÖLN".encode(), b"OSLO", b"LIMA"],
    ),
    "text in isin": (lambda b: np.isin(b["city"], ["Köln", "Lima"]), [False, True, False, True]),
    "text against bytes": (lambda b: b["city"] != b"Oslo", [False, True, False, True]),
    "bytes against text": (lambda b: b["raw"] == "a", [True, False, True, False]),
    "bytes in isin": (lambda b: np.isin(b["raw"], ["a"]), [True, False, True, False]),
    "lists that are empty at first": (
        lambda b: [["w"] * int(x // 4) for x in b["x"][:, 0]],
        [[], [], [b"w"], [b"w"]],
    ),
    "lists that are empty at last": (
        lambda b: [["w"] * int(x < 1) for x in b["x"][:, 0]],
        [[b"w"], [], [], []],
    ),
    "numbers that are whole at times": (
        lambda b: [0.5 if x == 2 else 1 for x in b["x"][:, 0]],
        [1, 0.5, 1, 1],
    ),
    "strings in TensorFlow": (lambda b: tf.strings.length(b["city"]), [4, 5, 4, 4]),
    "strings as they came": (lambda b: b["raw"], [b"a", b"\xff", b"a", b""]),
    "ragged lengths": (lambda b: b["ids"].row_lengths(), [1, 0, 2, 3]),
    "a ragged result": (lambda b: b["ids"] > 2, [[False], [], [False, True], [True] * 3]),
    "lists of arrays": (
        lambda b: [np.arange(int(x)) for x in b["x"][:, 0] / 2],
        [[], [0], [0, 1], [0, 1, 2]],
    ),
}


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_as_users_write_them(snap, tmp_path, name, batch_size):
    function, expected = FUNCTIONS[name]
    view = snap.with_columns(
        lambda batch: {"new": function(batch)}, tmp_path, batch_size=batch_size, key="k"
    )
    assert plain(view.gather(range(4), "new", ragged=True)["new"]) == expected
    assert plain(view[:]["x"]) == plain(snap[:]["x"])


def test_without_ragged_a_function_gets_padded_arrays(snap):
    assert len(snap.filter(lambda batch: (batch["ids"] > 0).sum(axis=1) > 1, ragged=False)) == 2


@pytest.mark.parametrize("rows", [1024, 1025])
def test_a_padded_batch_has_few_rows(tmp_path, rows):
    sizes, snap = [], tdb.materialize([np.arange(i % 3) for i in range(rows)], tmp_path)
    snap.filter(lambda ids: sizes.append(len(ids)) or np.ones(len(ids), bool), ragged=False)
    assert sizes == [1024, 1][: rows - 1023]


def test_text_stays_text_and_is_another_input_than_bytes(tmp_path):
    text = tdb.materialize({"t": ["É"]}, tmp_path)
    raw = tdb.materialize(tf.data.Dataset.from_tensor_slices({"t": ["É"]}), tmp_path)

    def lengths(snap):
        return plain(snap.with_columns(lambda b: {"n": [*map(len, b["t"])]}, tmp_path)[:]["n"])

    assert lengths(raw) == [2] and lengths(text) == [1]
    assert lengths(tdb.concat([raw, text])) == lengths(tdb.concat([text, raw])) == [1, 1]
    lowered = text.with_columns(lambda b: {"t": tf.strings.lower(b["t"], "utf-8")}, tmp_path)
    assert lowered.to_arrow().to_pydict() == {"t": ["é"]}


def test_times_come_as_times(tmp_path):
    days = pd.date_range("2026-01-01", periods=3)
    snap = tdb.materialize(pa.table({"at": days, "on": days.date}), tmp_path)
    later = snap.filter(lambda b: (b["at"] > pd.Timestamp("2026-01-01")) & (b["on"] == b["at"]))
    moved = later.with_columns(lambda b: {"at": b["at"] + np.timedelta64(1, "D")}, tmp_path)
    assert [each.day for each in moved.to_arrow()["at"].to_pylist()] == [3, 4]


def test_a_named_tuple_that_was_read_back_can_be_pickled(tmp_path):
    path = tdb.materialize(collections.namedtuple("Pair", "x y")([1, 2], [3, 4]), tmp_path).path
    assert pickle.loads(pickle.dumps(tdb.Snapshot.open(path).select([1])))[0].y == 4


def test_a_nested_column_gets_no_twin(tmp_path):
    snap = tdb.materialize({"s": {"a": [1]}}, tmp_path)
    with pytest.raises(ValueError, match='Two columns would be called "s/a"'):
        snap.with_columns(lambda batch: {"s/a": batch["s"]["a"]}, tmp_path)


def test_only_the_named_columns_are_read_and_only_the_new_ones_written(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(200, 224, 224, 3), dtype=np.uint8)
    snap = tdb.materialize({"image": images, "label": np.arange(200)}, tmp_path / "images")
    loaded = tdb.load_ops().databuf_bytes_loaded
    before = int(loaded())
    kept = snap.filter(lambda batch: batch["label"] % 2 == 0, columns="label")
    view = kept.with_columns(lambda b: {"weight": b["label"] / 2}, tmp_path / "added", "label")
    assert int(loaded()) - before < images[0].nbytes
    written = sum(file.stat().st_size for file in (tmp_path / "added").rglob("*") if file.is_file())
    assert written < images.nbytes / 1000
    assert view[9]["weight"] == 9 and np.array_equal(view[9]["image"], images[18])


def test_a_second_call_and_an_old_member_compute_nothing(tmp_path, capfd):
    days = [tdb.materialize({"x": np.arange(10) + 10 * day}, tmp_path) for day in range(3)]
    function = Counted()
    for members in (days[:1], days[:1], days[:2], days):
        view = tdb.concat(members).with_columns(function, tmp_path / "added")
    assert function.seen == [0, 10, 20] and plain(view[:]["y"]) == [*range(0, 60, 2)]

    assert "Writing snapshot" not in capfd.readouterr().err

    chained = Counted()
    for members in (days[:2], days):
        first = tdb.concat(members).with_columns(function, tmp_path / "added")
        first.drop_columns("x").rename_columns({"y": "x"}).with_columns(chained, tmp_path / "added")
    assert chained.seen == [0, 20, 40]


def test_another_function_other_rows_or_a_changed_file_compute_anew(snap, tmp_path):
    file = tmp_path / "factor"
    file.write_text("2")
    os.utime(file, (0, 0))

    def scaled(rows, offset):
        function = lambda b: {"y": b["x"][:, 0] * int(Path(file).read_text()) + offset}  # noqa: E731
        return plain(rows.with_columns(function, tmp_path / "added")[:]["y"])

    assert scaled(snap, 0) == [0, 4, 8, 12] and scaled(snap, 1) == [1, 5, 9, 13]
    assert scaled(snap.select([3, 2, 1, 0]), 0) == [12, 8, 4, 0]
    file.write_text("10")
    assert scaled(snap, 0) == [0, 20, 40, 60]


def test_a_killed_call_is_continued(tmp_path):
    snap = tdb.materialize({"x": np.arange(100)}, tmp_path)

    def add(dies_at):
        def function(batch):
            if batch["x"][0] == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return counted(batch)

        counted, materializing.SAVE_EVERY_SECONDS = Counted(), 0
        view = snap.with_columns(function, tmp_path, batch_size=10, key="doubled")
        return counted.seen, plain(view[:]["y"])

    with Child(add, 60) as child:
        assert child.exit_code() == -signal.SIGKILL
    with Child(add, -1) as child:
        assert child.result() == ([60, 70, 80, 90], [*range(0, 200, 2)])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda b: b["x"], TypeError, "a dict from names to columns, but gave a ndarray"),
        (lambda b: {"y": b["x"][1:]}, ValueError, "gave 1 of 'y' for 2 rows"),
        (lambda b: {"y": b["x"], "z": [1]}, ValueError, "same number of rows"),
        (lambda b: {"y": 1.0}, TypeError, "has no rows"),
        (lambda b: {}, ValueError, "no arrays"),
        (
            lambda b: {"y": b["x"] if b["x"][0, 0] else [[1, 2]] * 2},
            ValueError,
            '"y" is int64.* float32',
        ),
        (lambda b: {"yz"[int(b["x"][0, 0] > 0)]: b["x"]}, ValueError, '"y" is in the results'),
        (lambda b: {"y": b["x"].nothing}, AttributeError, "nothing"),
    ],
)
def test_with_columns_refuses(snap, tmp_path, function, error, message):
    with pytest.raises(error, match=message):
        snap.with_columns(function, tmp_path, batch_size=2)


def test_rows_that_are_no_dict_become_one(tmp_path):
    pairs = tdb.materialize(([1, 2], [3, 4]), tmp_path)
    assert plain(pairs.with_columns(lambda b: {"sum": b[0] + b[1]}, tmp_path)[1]) == {
        "0": 2,
        "1": 4,
        "sum": 6,
    }
    assert plain(pairs.rename_columns({0: "x", 1: "y"})[0]) == {"x": 1, "y": 3}
    single = tdb.materialize([5, 6], tmp_path)
    assert plain(single.with_columns(lambda x: {"y": -x}, tmp_path)[0]) == {"value": 5, "y": -5}


def test_any_nest_can_be_made_of_the_columns(tmp_path):
    snap = tdb.materialize({"a": [1], "in": {"b": [2], "c": [3]}}, tmp_path)
    Pair = collections.namedtuple("Pair", "x y")
    wanted = [
        ("a", 1),
        (("in/c", "a", "a"), (3, 1, 1)),
        ((["a", "in/b"], "in"), ({"a": 1, "in": {"b": 2}}, {"b": 2, "c": 3})),
        ({"z": Pair("in/b", "a")}, {"z": Pair(2, 1)}),
    ]
    for columns, row in wanted:
        assert plain(next(iter(snap.select_columns(columns).dataset()))) == row
    assert plain(snap.drop_columns(["a", "in/b"])[0]) == {"in": {"c": 3}}
    renamed = snap.rename_columns({"a": "in", "in": "a", "in/b": "z"})
    assert plain(renamed[0]) == {"in": 1, "a": {"z": 2, "c": 3}}
    assert renamed.identity != snap.identity


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda snap: snap.select_columns(("x", "lable")), r"\['lable'\] were asked for"),
        (lambda snap: snap.select_columns(()), "no columns"),
        (lambda snap: snap.select_columns(("x", "ids")).select_columns("x"), "their positions"),
        (lambda snap: snap.drop_columns("y"), r"\['y'\] were asked for"),
        (lambda snap: snap.drop_columns(["x", "city", "raw", "ids"]), "leave no column"),
        (lambda snap: snap.rename_columns({"y": "z"}), r"\['y'\] were asked for"),
        (lambda snap: snap.rename_columns({"x": "city"}), "two columns the name 'city'"),
        (lambda snap: snap.filter(len, columns="y"), r"\['y'\] were asked for"),
    ],
)
def test_a_wrong_name_is_refused(snap, change, message):
    with pytest.raises(ValueError, match=message):
        change(snap)


def test_a_tables_types_follow_its_columns(tmp_path):
    table = pa.table(
        {
            "when": [datetime.datetime(2026, 1, day) for day in (1, 2)],
            "kind": pa.array(pd.Categorical(["b", "a"], categories=["b", "a", "c"])),
            "tags": [[{"word": "é", "count": 1}], []],
        }
    )
    view = tdb.materialize(table, tmp_path).rename_columns({"when": "day", "kind": "sort"})
    view = view.with_columns(lambda batch: {"upper": [s.upper() for s in batch["sort"]]}, tmp_path)
    for each in (view, view.save(tmp_path)):
        found = each.to_arrow()
        assert found["day"].equals(table["when"]) and found["sort"].equals(table["kind"])
        assert found["upper"].to_pylist() == ["B", "A"]
        assert found["tags"].to_pylist()[0] == {"word": ["é"], "count": [1]}
