"""`tdb.from_parquet`."""

import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tf_databuf as tdb
from tests.tables.rows import plain


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, **columns):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    pq.write_table(pa.table(columns), name)


def stored(files, path="snapshots", **arguments):
    return plain(tdb.from_parquet(files, path, **arguments)[:])


def test_files_come_by_name_and_a_list_keeps_its_order(tmp_path):
    for n, name in [(2, "b[1].parquet"), (1, "a/z"), (3, "c.parquet"), (9, "_temporary/x.parquet")]:
        put(f"data/{name}", n=[n])
    for name in ("_SUCCESS", ".c.parquet.crc"):
        (tmp_path / "data" / name).write_text("")
    assert stored("data") == stored(tmp_path / "data") == {"n": [1, 2, 3]}
    assert stored("data/**/*.parquet") == {"n": [2, 3]}
    assert stored("data/b[1].parquet") == {"n": [2]}
    assert stored(["data/c.parquet", "data/a", "data/c.parquet"]) == {"n": [3, 1, 3]}
    assert stored(["data/a", "data/c.parquet"]) == {"n": [1, 3]}


@pytest.mark.parametrize("path", ["data/snapshots", "data"])
def test_the_snapshots_may_lie_among_the_files(path):
    put("data/a.parquet", n=[1])
    assert tdb.from_parquet("data", path).path == tdb.from_parquet("data", path).path


def test_hive_partitions_are_columns():
    frame = pd.DataFrame(
        {"year": [2024, 2023, 2024], "city": ["São/Paulo", "Oslo", None], "n": [1, 2, 3]}
    )
    frame.to_parquet("run=7/data", partition_cols=["year", "city"])
    with pytest.raises(ValueError, match='"city" has a null in row 2'):
        stored("run=7/data")
    expected = {
        "n": [2, 1, 3],
        "year": [2023, 2024, 2024],
        "city": [b"Oslo", "São/Paulo".encode(), b"?"],
    }
    assert stored("run=7/data", fill={"city": "?"}) == expected
    assert stored("run=7/data/*/*/*.parquet", fill={"city": "?"}) == expected
    assert stored("run=7/data", columns="year") == {"year": expected["year"]}


def test_a_changed_added_or_removed_file_writes_again():
    put("data/a.parquet", n=[1])
    first = tdb.from_parquet("data", "snapshots").path
    os.utime("data/a.parquet", (1, 1))
    assert tdb.from_parquet("data", "snapshots").path == first
    put("data/a.parquet", n=[2])
    assert stored("data") == stored("data", key="named") == {"n": [2]}
    put("data/b.parquet", n=[3])
    assert stored("data") == stored("data", key="named") == {"n": [2, 3]}
    os.remove("data/a.parquet")
    assert stored("data") == {"n": [3]}


def test_columns_and_fill_are_part_of_the_key():
    put("a.parquet", n=[1, None], m=[5, 6], price=pa.array([1, 2], pa.decimal128(5, 2)))
    assert stored("a.parquet", columns=["m"]) == {"m": [5, 6]}
    for fill in (0, 7):
        assert stored("a.parquet", columns=["n"], fill={"n": fill}) == {"n": [1, fill]}
    with pytest.raises(TypeError, match='"price" holds decimal'):
        stored("a.parquet")
    with pytest.raises(ValueError, match=r"no columns \['x'\].*\['n', 'm', 'price'\]"):
        stored("a.parquet", columns=["x"])


def test_files_may_add_and_widen_columns():
    put("data/a.parquet", n=pa.array([1], pa.int8()))
    put("data/b.parquet", new=["x"], n=[1000])
    put("data/c.parquet", n=pa.array([], pa.int8()))
    assert stored("data", fill={"new": ""}) == {"n": [1, 1000], "new": [b"", b"x"]}
    put("data/d.parquet", n=["text"])
    with pytest.raises(ValueError, match=r"d\.parquet does not go with"):
        stored("data")


def test_a_frame_comes_back_with_its_types():
    frame = pd.DataFrame(
        {
            "when": pd.date_range("2024", periods=3, tz="UTC"),
            "size": pd.Categorical(["L", "S", "L"], ["S", "M", "L"], ordered=True),
        },
        index=[5, 1, 9],
    )
    frame.to_parquet("a.parquet")
    back = tdb.from_parquet("a.parquet", "snapshots").to_arrow().to_pandas()
    pd.testing.assert_frame_equal(back, pd.read_parquet("a.parquet").reset_index(drop=True))


def test_there_may_be_more_parts_than_rows():
    put("a.parquet", n=[1, 2])
    *_, snap = (tdb.from_parquet("a.parquet", "s", part=i, num_parts=5) for i in range(5))
    assert plain(snap[:]) == {"n": [1, 2]}


def test_mistakes_name_the_file(tmp_path):
    for files in ("missing", "missing/*.parquet"):
        with pytest.raises(FileNotFoundError, match="missing"):
            stored(files)
    with pytest.raises(ValueError, match="no files"):
        stored([])
    put("data/a.parquet", n=range(1000))
    whole = (tmp_path / "data/a.parquet").read_bytes()
    for bad in (b"", b"# Read me", whole[:-9], whole[:4] + b"\xff" * 99 + whole[103:]):
        (tmp_path / "data/b").write_bytes(bad)
        with pytest.raises(ValueError, match="data/b cannot be read as Parquet"):
            stored("data")
    assert not list(tmp_path.rglob("snapshot.metadata"))


def test_a_code_in_a_folder_stays_text():
    for code in ("00123", "123"):
        put(f"data/zip={code}/a.parquet", n=[1])
    assert stored("data")["zip"] == [b"00123", b"123"]


def test_a_named_range_of_pandas_is_a_column():
    frame = pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(10, 16, 2, name="id"))
    frame.to_parquet("a.parquet", row_group_size=2)
    *_, snap = (tdb.from_parquet("a.parquet", "s", part=i, num_parts=2) for i in range(2))
    assert snap.identity == tdb.materialize(frame, "s").identity
    assert stored("a.parquet", columns="id") == {"id": [10, 12, 14]}


def test_categories_go_with_text_and_a_lossy_widening_names_its_column():
    put("data/a.parquet", word=pa.array(["a"]).dictionary_encode(), n=[2**60 + 1])
    put("data/b.parquet", word=["b"], n=[0.5])
    assert stored("data", columns="word") == {"word": [b"a", b"b"]}
    with pytest.raises(ValueError, match=r'"n" of .*a\.parquet does not fit double'):
        stored("data")
