"""Each type goes in as its tensor, and comes back as it was."""

import collections
import datetime
import decimal

import duckdb
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.tables.rows import plain, rows_in, stream
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.tables import source, types

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NOON = datetime.datetime(2020, 1, 1, 12)
TIMES = [
    *(pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns"), pa.duration("us")),
    *(pa.date32(), pa.time32("s"), pa.time64("us")),
]


def integers(name):
    return pa.type_for_alias(name), st.integers(int(np.iinfo(name).min), int(np.iinfo(name).max))


# Pairs of a type and a strategy for its values.
SCALARS = st.sampled_from(
    [
        *map(integers, INTEGERS),
        *(
            (pa.type_for_alias(f"float{n}"), st.floats(width=n, allow_nan=False))
            for n in (16, 32, 64)
        ),
        (pa.bool_(), st.booleans()),
        *((kind, st.text()) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *((kind, st.binary()) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
        (pa.binary(3), st.binary(min_size=3, max_size=3)),
        (pa.dictionary(pa.int8(), pa.string()), st.sampled_from(["low", "high", ""])),
        *((kind, st.integers(0, 80_000)) for kind in TIMES),
    ]
)


def nested(inner):
    def lists(make):
        return inner.map(lambda each: (make(each[0]), st.lists(each[1], max_size=3)))

    def fixed(each, size):
        return pa.list_(each[0], size), st.lists(each[1], min_size=size, max_size=size)

    def struct(z, a):
        return pa.struct({"z": z[0], "a": a[0]}), st.fixed_dictionaries({"z": z[1], "a": a[1]})

    kinds = map(lists, (pa.list_, pa.large_list, pa.list_view))
    return st.one_of(
        *kinds, st.builds(fixed, inner, st.integers(1, 3)), st.builds(struct, inner, inner)
    )


def as_stored(kind, value):
    """The model: text is bytes, and a list of structs is a struct of lists."""
    if pa.types.is_struct(kind):
        return {field.name: as_stored(field.type, value[field.name]) for field in kind}
    if not pa.types.is_nested(kind):
        return value.encode() if isinstance(value, str) else value
    return turned(kind.value_type, [as_stored(kind.value_type, item) for item in value])


def turned(kind, items):
    while pa.types.is_nested(kind) and not pa.types.is_struct(kind):
        kind = kind.value_type
    if not pa.types.is_struct(kind):
        return items
    return {field.name: turned(field.type, [item[field.name] for item in items]) for field in kind}


@hypothesis.settings(max_examples=150, deadline=None, derandomize=True, database=None)
@hypothesis.given(data=st.data())
def test_any_table_goes_in_and_comes_back(data, tmp_path_factory):
    kind, values = data.draw(st.recursive(SCALARS, nested, max_leaves=3))
    chunks = data.draw(st.lists(st.lists(values, max_size=6), min_size=1, max_size=3))
    whole = pa.table({"x": pa.chunked_array([pa.array(chunk, kind) for chunk in chunks])})
    skipped = data.draw(st.integers(0, min(2, len(whole))))
    table, rows = whole.slice(skipped), [row for chunk in chunks for row in chunk][skipped:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BATCH_ROWS", data.draw(st.sampled_from([2, 100])))
        snap = tdb.materialize(table, tmp_path_factory.mktemp("any"))
        back = snap.to_arrow()
    assert rows_in(snap) == [{"x": as_stored(kind, row)} for row in rows]
    back.validate(full=True)
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    "dtype", [*INTEGERS, "float16", "float32", "float64", "bool", "complex64", "bfloat16"]
)
def test_an_array_keeps_its_dtype_in_any_layout(store, dtype, tmp_path, small_batches):
    array = (np.arange(60).reshape(10, 2, 3) % 7).astype(tf.as_dtype(dtype).as_numpy_dtype)
    snap = store(array)
    assert snap.element_spec == tf.TensorSpec([2, 3], dtype)
    np.testing.assert_array_equal(snap[:].numpy(), array)

    mapped = np.memmap(tmp_path / "mapped", array.dtype, "w+", shape=array.shape)
    mapped[:] = array
    layouts = [np.asfortranarray(array), np.repeat(array, 2, 0)[::2], array[::-1].copy()[::-1]]
    layouts += [mapped, tf.constant(array), tf.Variable(array), list(array)]
    if dtype != "bfloat16":
        layouts.append(array.astype(array.dtype.newbyteorder(">")))
    assert {store(layout).path for layout in layouts} == {snap.path}


def test_text_is_the_same_in_any_array(store):
    words = ["", "zürich", "a\0b", "猫"]
    snap = store({"word": words})
    assert rows_in(snap) == [{"word": word.encode()} for word in words]
    kinds = [str, object, *([np.dtypes.StringDType()] if hasattr(np.dtypes, "StringDType") else [])]
    assert {store({"word": np.array(words, kind)}).path for kind in kinds} == {snap.path}
    assert snap.to_arrow().to_pydict() == {"word": words}
    assert store({"word": [b"\xff\0"]}).to_arrow().to_pydict() == {"word": [b"\xff\0"]}


def test_times_are_integers_in_their_own_unit(store):
    times = np.array(["1970-01-02", "2020-02-29"], "M8[D]")
    data = {"day": times, "ms": times.astype(">M8[ms]"), "wait": np.array([1, -2], "m8[h]")}
    snap = store(data)
    assert plain(snap[0]) == {"day": 1, "ms": 86_400_000, "wait": 1}
    assert snap.to_arrow().to_pylist()[1] == {
        "day": datetime.date(2020, 2, 29),
        "ms": datetime.datetime(2020, 2, 29),
        "wait": datetime.timedelta(hours=-2),
    }


def test_nests_keep_their_structure(store):
    Pair = collections.namedtuple("Pair", "x y")
    records = np.array([(1, 0.5), (2, 1.5)], [("n", ">i2"), ("f", "f4")])
    frame = pd.DataFrame({"a": ["p", "q"], "y": [True, False]})
    snap = store((Pair(range(2), {"records": records}), frame[["a"]], frame["y"], pa.array([7, 8])))
    assert type(snap[0][0]) is Pair
    assert plain(snap[1]) == ((1, {"records": {"n": 2, "f": 1.5}}), {"a": b"q"}, False, 8)
    assert snap.to_arrow(columns=[1, 3]).to_pylist()[0] == {"1": {"a": "p"}, "3": 7}


def test_rows_may_differ_in_shape(store, small_batches):
    images = [np.full((i % 3 + 1, i % 2 + 1, 3), i, np.uint8) for i in range(9)]
    ragged = tf.ragged.constant([[[1], []], [], [[2, 3]]] * 3)
    sparse = tf.sparse.from_dense(np.eye(9, 4))
    words = [["a"], [], ["b", "c"]] * 3
    snap = store({"image": images, "ragged": ragged, "sparse": sparse, "words": words})
    assert snap.element_spec["image"].shape == (None, None, 3)
    assert rows_in(snap) == [
        {
            "image": images[i].tolist(),
            "ragged": ragged.to_list()[i],
            "sparse": np.eye(9, 4)[i].tolist(),
            "words": [word.encode() for word in words[i]],
        }
        for i in range(9)
    ]
    with pytest.raises(TypeError, match=r'"sparse".*columns='):
        snap.to_arrow()
    assert snap.to_arrow("image")["image"].to_pylist() == [image.tolist() for image in images]


@pytest.mark.parametrize("order", [None, [1, 2, 0]])
def test_tensor_columns(store, order, small_batches):
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=order)
    tensors = kind.wrap_array(pa.FixedSizeListArray.from_arrays(np.arange(6 * 24), 24))
    table = pa.table({"x": tensors})
    array = np.arange(6 * 24).reshape(6, 2, 3, 4).transpose(0, *np.add(order or [0, 1, 2], 1))
    snap = store(table)
    np.testing.assert_array_equal(snap[:]["x"].numpy(), array)
    assert snap.to_arrow().equals(table)


def test_runs_and_extensions(store):
    table = pa.table(
        {"run": pc.run_end_encode(pa.array([3, 3, 4])), "id": pa.array([b"x" * 16] * 3, pa.uuid())}
    )
    snap = store(table.slice(1))
    assert plain(snap[:]) == {"run": [3, 4], "id": [b"x" * 16] * 2}
    assert snap.to_arrow().equals(table.slice(1))


def test_pandas_types_give_the_rows_of_plain_ones(store):
    frame = pd.DataFrame({"n": [1, 2], "f": [0.5, np.nan], "b": [True, False], "s": ["a", "b"]})
    frames = [
        frame.astype({"n": "Int64", "f": "Float64", "b": "boolean", "s": "string"}),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.astype({"n": "category", "s": "category"}),
        frame.astype({"n": object, "s": object}),
        frame.assign(n=np.array([1, 2], ">i8")),
        frame.set_axis([7, 3]),
        frame.set_index("s"),
        frame.set_index("s", drop=False),
        pa.Table.from_pandas(frame.set_axis([7, 3])),
        pl.from_pandas(frame),
    ]
    assert {store(each).identity for each in frames} == {store(frame).identity}


def test_categories_come_back_in_their_order(store, small_batches):
    size = pd.Categorical(["L", "S", "L"] * 3, ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"size": size, 5: pd.date_range("2024", periods=9, tz="Europe/Oslo")})
    back = store(frame).to_arrow().to_pandas()
    pd.testing.assert_frame_equal(back, frame.rename(columns=str))

    bins = store(pd.DataFrame({"bin": pd.cut([1, 9], [0, 5, 10])}))
    assert plain(bins[1]) == {"bin": {"left": 5, "right": 10}}
    assert len(bins.to_arrow()) == 2


@pytest.mark.parametrize("kept", [True, False])
def test_very_many_categories_come_back_without_the_unused(store, kept):
    unused = "x" * (types.MAX_CATEGORY_BYTES - 100 * kept)
    table = pa.table({"x": pa.DictionaryArray.from_arrays([1], [unused, "used"], ordered=True)})
    back = store(table).to_arrow()["x"].chunk(0)
    assert (len(back.dictionary), back.type.ordered) == (1 + kept, kept)


def test_chunks_may_have_more_categories_together_than_their_indices_count(store):
    kind = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array([f"{chunk} {i}" for i in range(100)], kind) for chunk in range(3)]
    table = pa.table({"x": pa.chunked_array(chunks)})
    back = store(table).to_arrow()
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


def test_polars_and_duckdb_read_a_snapshot(store, small_batches):
    frame = pl.DataFrame(
        {
            "n": range(10),
            "kind": pl.Series(list("ab" * 5), dtype=pl.Enum(["b", "a"])),
            "words": [["x"] * (i % 3) for i in range(10)],
            "day": [datetime.date(2024, 1, 1 + i) for i in range(10)],
        }
    )
    snap = store(frame)
    assert pl.DataFrame(snap).equals(frame)
    assert pl.DataFrame(snap).schema == frame.schema
    assert duckdb.sql("select sum(n) from snap where kind = 'a'").fetchall() == [(20,)]
    query = duckdb.sql("select n * 2 as twice from snap order by n desc")
    assert plain(store(query)[:2]) == {"twice": [18, 16]}


def test_the_stream_out_reads_a_batch_at_a_time(store, small_batches, monkeypatch):
    snap, asked = store({"n": np.arange(10)}), []
    gather = Reader.gather
    monkeypatch.setattr(
        Reader, "gather", lambda self, rows: asked.extend(rows) or gather(self, rows)
    )
    reader = pa.RecordBatchReader.from_stream(snap)
    assert reader.read_next_batch()["n"].to_pylist() == asked == [0, 1, 2, 3]


def test_the_snapshot_of_a_dataset_is_a_table_too(store):
    rows = tf.data.Dataset.range(3).map(
        lambda i: (tf.range(i), {"text": tf.strings.as_string(i), "half": tf.cast(i, tf.bfloat16)})
    )
    assert store(rows).to_arrow().to_pylist()[2] == {"0": [0, 1], "1": {"half": 2.0, "text": b"2"}}
    assert store(tf.data.Dataset.range(2)).to_arrow().to_pydict() == {"value": [0, 1]}
    assert store(rows.take(0)).to_arrow().schema == store(rows).to_arrow().schema


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pa.table({"price": [decimal.Decimal("1.5")]}), r'"price" holds decimal.*float64'),
        (
            lambda: stream(pa.table({"a": [{"price": [decimal.Decimal(1)]}]})),
            r'"a/price" holds decimal',
        ),
        (
            lambda: pa.table({"tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))}),
            r'"tags" holds map.*list of structs',
        ),
        (lambda: pd.DataFrame({"code": [1, "a"]}), r'"code".*astype'),
        (lambda: {"code": [1, "a"]}, r'"code".*astype'),
        (lambda: {"big": [2**70]}, r'"big"'),
        (lambda: {"big": [2**63, -1]}, r'"big"'),
        (lambda: {"big": [np.uint64([1]), np.int64([1])]}, r'"big" mixes'),
        (lambda: {"x": [2.5, True]}, r'"x".*mixes booleans and numbers'),
        (lambda: pd.DataFrame({"x": [NOON.date(), NOON]}), r'"x".*mixes date and times'),
        (lambda: pd.DataFrame({"x": [NOON, 7]}), r'"x".*mixes numbers and times'),
        (lambda: pd.DataFrame({"x": [NOON, NOON.astimezone()]}), r'"x".*with a zone and times'),
        (lambda: pd.DataFrame({"x": [1]}, pd.Index([7], name="x")), r'called "x". Rename'),
        (lambda: {"wide": np.zeros(2, np.longdouble)}, r'"wide" holds float128.*astype'),
        (lambda: pa.table({"none": [None]}), r'"none" has nothing but nulls.*fill='),
        (lambda: pd.DataFrame([[1, 2]], columns=["x", "x"]), r'called "x". Rename'),
        (lambda: pd.DataFrame([[1, 2]], columns=[1, "1"]), r'called "1". Rename'),
        (lambda: stream(pa.table([[1], [2]], ["x", "x"])), r'called "x". Rename'),
        (lambda: {"x": np.zeros(2), "y": np.zeros(3)}, r'"y" has 3 and "x" has 2'),
        (lambda: {"x": np.zeros(2), "y": 5}, r'"y" is a int'),
        (lambda: [np.zeros((2, 3)), np.zeros(2)], r"tuple or a dict"),
        (lambda: {"name": ["\udc80"]}, r'"name".*no valid Unicode in row 0'),
        (lambda: "data.parquet", r"from_parquet"),
        (lambda: (row for row in [1]), r"a generator, which has no rows"),
        (lambda: {}, r"no arrays"),
        (lambda: pd.DataFrame(), r"no columns"),
        (lambda: pl.LazyFrame({"x": [1]}), r"collect"),
    ],
)
def test_what_has_no_tensor_is_refused_before_anything_is_written(store, tmp_path, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        store(make())
    assert not list(tmp_path.rglob("*.snapshot*"))


@pytest.mark.parametrize("wrap", [lambda inner: {"x": inner}, lambda inner: (inner,)])
def test_nesting_has_a_limit(store, wrap):
    data = np.arange(2)
    for _ in range(50):
        data = wrap(data)
    assert len(store(data)) == 2
    with pytest.raises(ValueError, match="50 levels"):
        store(wrap(data))


def test_a_list_of_columns_is_warned_of(store):
    with pytest.warns(UserWarning, match="stored as 2 rows"):
        store([np.zeros(20), np.zeros(20, int)])


def test_python_values_lose_nothing(store):
    snap = store({"hash": [2**63 + 1, 5], "time": [pd.Timestamp(1), pd.Timestamp(2000)]})
    assert plain(snap[:]) == {"hash": [2**63 + 1, 5], "time": [1, 2000]}
