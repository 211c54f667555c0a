"""A null is NaN, what `fill` says, or an error."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.tables.rows import plain, rows_in, stream

DAY = datetime.date(1970, 1, 3)

# A value, the row with a null, the name in the error, a fill, and what that row becomes.
CASES = {
    "int": (1, None, "x", -1, -1),
    "bool": (True, None, "x", False, False),
    "text": ("a", None, "x", "", b""),
    "bytes": (b"a", None, "x", b"\xff", b"\xff"),
    "date as a date": (DAY, None, "x", DAY, 2),
    "date as a number": (DAY, None, "x", -7, -7),
    "list": ([1, 2], None, "x", [], []),
    "list of floats": ([0.5], None, "x", [2.0], [2.0]),
    "item": ([1, 2], [3, None], r"x\[\]", 9, [3, 9]),
    "item of an item": ([[1], [2, 3]], [[], [None]], r"x\[\]\[\]", 9, [[], [9]]),
    "field": ({"y": 1}, {"y": None}, "x/y", {"y": 5}, {"y": 5}),
    "struct": ({"y": "a"}, None, "x/y", {"y": "none"}, {"y": b"none"}),
}


@pytest.mark.parametrize("form", [lambda table: table, stream], ids=["table", "stream"])
@pytest.mark.parametrize("case", CASES)
def test_a_null_names_its_column_and_row_unless_it_is_filled(
    store, tmp_path, small_batches, form, case
):
    value, null, name, fill, filled = CASES[case]
    table = pa.table({"x": [value] * 6 + [null] * 2})
    with pytest.raises(ValueError, match=rf'null (item )?in row 6\b.*fill=\{{"{name}"'):
        store(form(table))
    assert not list(tmp_path.rglob("*.snapshot*"))
    rows = rows_in(store(form(table), fill={"x": fill}))
    assert rows[6:] == [{"x": filled}] * 2
    assert rows[:6] == rows_in(store(table.slice(0, 6)))


@pytest.mark.parametrize("kind", [pa.float16(), pa.float32(), pa.float64()])
def test_a_null_float_is_nan_or_its_fill(store, kind):
    table = pa.table(
        {"x": pa.array([1.0, None]).cast(kind), "y": pa.array([[None], []], pa.list_(kind))}
    )
    snap = store(table)
    assert np.isnan([snap[1]["x"], snap[0]["y"][0]]).all()
    assert plain(store(table, fill={"x": 0.5})[:]["x"]) == [1, 0.5]


@pytest.mark.parametrize(
    ("column", "fill", "expected"),
    [
        (pd.Series([1, None], dtype="Int8"), -1, -1),
        (pd.array([1, None], dtype="Int8"), -1, -1),
        (pd.Series([True, None], dtype="boolean"), False, False),
        (pd.Series(["a", np.nan], dtype=object), "?", b"?"),
        (pd.Series(["a", None], dtype="category"), "other", b"other"),
        (pd.Series(["2024-01-01", None], dtype="datetime64[s]"), "1970-01-02", 86400),
        (np.array(["2024-01-01", "NaT"], "M8[D]"), "1970-01-02", 1),
        (np.ma.array([1, 2], mask=[0, 1]), 7, 7),
        (np.ma.array(["a", "b"], mask=[0, 1]), "?", b"?"),
        (np.array(["a", None]), "?", b"?"),
        (["a", float("nan")], "?", b"?"),
        ([1, None], 0, 0),
        (np.ma.array(["a", "b"], object, mask=[0, 1]), "?", b"?"),
        ([np.ma.array([1]), np.ma.array([2, 3], mask=[1, 0])], 7, [7, 3]),
    ],
)
def test_nulls_of_pandas_numpy_and_python(store, column, fill, expected):
    with pytest.raises(ValueError, match=r'"x" has a null in row 1\b'):
        store({"x": column})
    assert plain(store({"x": column}, fill={"x": fill})[1]) == {"x": expected}


def test_a_list_and_its_items_are_filled_apart(store):
    table = pa.table({"x": [["a", None], None], "empty": [None, None]})
    snap = store(table, fill={"x": ["none"], "x[]": "?", "empty": 0})
    assert [row["x"] for row in rows_in(snap)] == [[b"a", b"?"], [b"none"]]
    assert snap.to_arrow()["empty"].to_pylist() == [0, 0]


@pytest.mark.parametrize("data", [pa.table({"x": np.uint8([1])}), {"x": np.uint8([1])}])
@pytest.mark.parametrize("fill", [{"x": -1}, {"x": 0.5}, {"x": "a"}, {"x": [1]}, {"y": 1}, 0])
def test_a_fill_that_does_not_fit_is_refused(store, data, fill):
    with pytest.raises((TypeError, ValueError), match="fill"):
        store(data, fill=fill)


@pytest.mark.parametrize("form", [dict, pa.table, pd.DataFrame])
def test_a_fill_for_floats_replaces_nan_too(store, form):
    assert plain(store(form({"x": np.array([1, np.nan])}), fill={"x": 2})[:]) == {"x": [1, 2]}


def test_a_masked_float_is_nan(store):
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    assert np.isnan([store(masked)[1], store([masked])[0][1]]).all()
