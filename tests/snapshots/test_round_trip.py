"""Everything that tf.data yields comes back equal, alone and in batches."""

import collections

import hypothesis
import hypothesis.extra.numpy as numpy_strategies
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import key_folder

Dataset = tf.data.Dataset
Point = collections.namedtuple("Point", "x y")
COMPRESSIONS = ["AUTO", "SNAPPY", "GZIP", None]
DTYPES = [
    *(tf.bool, tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
    *(tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128),
    *(tf.qint8, tf.quint8, tf.qint16, tf.quint16, tf.qint32),
]


class Masked(tf.experimental.ExtensionType):
    __name__ = "tests.Masked"
    values: tf.Tensor
    mask: tf.Tensor


def exact(element):
    """Compares equal only for the same structure, dtypes, shapes and bits."""

    def convert(leaf):
        if isinstance(leaf, tf.experimental.Optional):
            return ["optional", exact(leaf.get_value()) if leaf.has_value() else None]
        if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor | Masked):
            return [type(leaf).__name__, exact(tf.nest.flatten(leaf, expand_composites=True))]
        if leaf is None:
            return None
        array = np.asarray(leaf.numpy(), object if leaf.dtype == tf.string else None)
        return [
            leaf.dtype,
            leaf.shape,
            array.tolist() if leaf.dtype == tf.string else array.tobytes(),
        ]

    return tf.nest.map_structure(convert, element)


def assert_same(actual, expected):
    assert actual.element_spec == expected.element_spec
    assert [exact(element) for element in actual] == [exact(element) for element in expected]


def assert_round_trip(rows, path, batch=lambda rows: rows, **arguments):
    dataset = batch(rows.apply(tdb.snapshot(path, **arguments)))
    assert_same(dataset, batch(rows))
    assert (key_folder(path) / "snapshot.metadata").exists()
    assert_same(dataset, batch(rows))


def sparse(i):
    return tf.SparseTensor(tf.reshape(tf.range(i), [-1, 1]), tf.range(i) * 2, [i + 1])


def optional(i):
    empty = tf.experimental.Optional.empty(tf.TensorSpec([], tf.int64))
    return tf.cond(i % 2 == 0, lambda: tf.experimental.Optional.from_value(i), lambda: empty)


ELEMENTS = {
    "nests": lambda i: (Point(i, {"b": -i, "a": (i, i)}), {3: i, 1: i + 1}, ()),
    "unknown dimensions": lambda i: tf.fill([i, 2, 5 - i], i),
    "unknown rank": lambda i: tf.fill(tf.fill([i], tf.cast(2, tf.int64)), "x"),
    "empty": lambda i: (tf.zeros([0]), tf.zeros([3, 0], tf.string), tf.zeros([0, i])),
    "strings": lambda i: tf.constant([b"", b"\0\xff\n", b"\xc3" * 999, b"a", b"b"])[i:],
    "ragged": lambda i: tf.ragged.range(tf.range(i)),
    "ragged strings": lambda i: tf.strings.bytes_split(tf.fill([i], "abc")),
    "sparse": sparse,
    "none": lambda i: {"nothing": None, "i": i},
    "optional": lambda i: (i, optional(i)),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_every_kind_of_element_comes_back(tmp_path, name):
    rows = Dataset.range(5).map(ELEMENTS[name])
    assert_round_trip(rows, tmp_path)
    assert_same(tdb.Snapshot.open(key_folder(tmp_path)).dataset(), rows)


def test_an_extension_type_comes_back_and_opens_as_its_components(tmp_path):
    rows = Dataset.range(3).map(lambda i: Masked(tf.range(i), i > 0))
    assert_round_trip(rows, tmp_path)
    assert_same(tdb.materialize(rows, tmp_path).dataset(), rows)
    assert len(tdb.Snapshot.open(key_folder(tmp_path))[2]) == 2


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_dtype_comes_back_bit_for_bit(tmp_path, compression):
    def column(dtype, highest):
        bits = np.random.default_rng(0).integers(0, highest, (6, 3 * dtype.size), np.uint8, True)
        return tf.constant(
            (bits % 2 if dtype == tf.bool else bits).view(dtype.as_numpy_dtype), dtype
        )

    columns = tuple(column(dtype, highest) for dtype in DTYPES for highest in (0, 255))
    assert_round_trip(Dataset.from_tensor_slices(columns), tmp_path, compression=compression)


@hypothesis.settings(max_examples=40, deadline=None, derandomize=True, database=None)
@hypothesis.given(st.data(), st.sampled_from(COMPRESSIONS))
def test_integers_of_any_range_come_back(tmp_path_factory, data, compression):
    dtype = data.draw(
        numpy_strategies.integer_dtypes(endianness="=")
        | numpy_strategies.unsigned_integer_dtypes(endianness="=")
    )
    values = data.draw(numpy_strategies.arrays(dtype, numpy_strategies.array_shapes(min_side=0)))
    snap = tdb.materialize(
        Dataset.from_tensor_slices(values), tmp_path_factory.mktemp("s"), compression
    )
    assert exact(snap[:]) == exact(tf.constant(values))


@pytest.mark.parametrize("compression", ["AUTO", "SNAPPY"])
def test_an_element_of_300_megabytes_comes_back(tmp_path, compression):
    rows = Dataset.from_tensors(75_000_000).map(tf.range)
    snap = tdb.materialize(rows, tmp_path, compression)
    assert tf.reduce_all(snap[0] == tf.range(75_000_000))


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows.window(2),
        lambda rows: rows.map(lambda i: {"nested": (i, Dataset.range(i))}),
    ],
)
def test_datasets_as_elements_are_refused_when_built(tmp_path, build):
    with pytest.raises(TypeError, match="datasets as elements"):
        build(Dataset.range(4)).apply(tdb.snapshot(tmp_path))


def test_elements_that_nest_too_deeply_are_refused(tmp_path):
    element = 0
    for _ in range(60):
        element = (element,)
    with pytest.raises(ValueError, match="at most 50 levels"):
        Dataset.from_tensors(element).apply(tdb.snapshot(tmp_path))


def mixed(i):
    words = tf.strings.as_string(tf.range(i % 3))
    return {
        "id": i,
        "grid": tf.fill([i % 4, i % 3], 1.5),
        "words": words,
        "pair": tf.stack([i, -i]),
    }


BATCHINGS = {
    "batch": (lambda i: (i, tf.stack([i, i]), tf.strings.as_string(i)), lambda rows: rows.batch(3)),
    "drop_remainder": (tf.identity, lambda rows: rows.batch(3, drop_remainder=True, name="b")),
    "larger than the data": (tf.identity, lambda rows: rows.batch(99)),
    "parallel": (tf.identity, lambda rows: rows.batch(3, num_parallel_calls=2)),
    "twice": (tf.identity, lambda rows: rows.batch(2, True).batch(2)),
    "equal unknown shapes": (lambda i: tf.range(i // 4), lambda rows: rows.batch(4)),
    "composites": (lambda i: (tf.ragged.range([i]), sparse(i), None), lambda rows: rows.batch(3)),
    "padded": (mixed, lambda rows: rows.padded_batch(3)),
    "padded to shapes": (
        mixed,
        lambda rows: rows.padded_batch(
            3,
            padded_shapes={"id": [], "grid": [None, 4], "words": [2], "pair": [3]},
            padding_values={"id": np.int64(1), "grid": -1.0, "words": "<pad>", "pair": np.int64(7)},
            drop_remainder=True,
        ),
    ),
}


@pytest.mark.parametrize("name", BATCHINGS)
def test_batches_equal_stocks_while_writing_and_reading(tmp_path, name):
    element, batch = BATCHINGS[name]
    rows = Dataset.range(8).map(element)
    assert_round_trip(rows, tmp_path, batch)


@pytest.mark.parametrize("method", ["batch", "padded_batch"])
def test_batching_is_done_by_the_snapshots_own_kernel(tmp_path, method):
    batches = getattr(Dataset.range(8).apply(tdb.snapshot(tmp_path)), method)(2)
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(batches))
    ops = [node.op for node in tf.compat.v1.GraphDef.FromString(graph.numpy()).node]
    assert [op for op in ops if "Dataset" in op] == ["RangeDataset", "DatabufSnapshotDataset"]


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        (lambda rows: rows.batch(3), tf.errors.InvalidArgumentError),
        (lambda rows: rows.padded_batch(3, [1]), tf.errors.DataLossError),
    ],
)
def test_rows_that_do_not_fit_a_batch_raise_what_stock_raises(tmp_path, batch, error):
    rows = Dataset.range(3).map(tf.range)
    ours = batch(rows.apply(tdb.snapshot(tmp_path)))
    for dataset in (batch(rows), ours, ours):
        with pytest.raises(error):
            list(dataset)
