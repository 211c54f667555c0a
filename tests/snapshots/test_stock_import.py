"""`import_snapshot`, on folders that stock TensorFlow writes."""

import collections
import multiprocessing
import os
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import snapshot_pb2
from tensorflow.python.data.experimental.ops import snapshot as stock_snapshots

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import plain

Dataset = tf.data.Dataset
Point = collections.namedtuple("Point", "y x")
INTEGER = tf.TensorSpec([], tf.int64)


def rows_of(dataset):
    return [plain(row) for row in dataset]


def sentences(count=25):
    return Dataset.range(count).map(lambda i: {"ids": tf.range(i % 4), "text": tf.as_string(i)})


def stock_snapshot(dataset, folder, **arguments):
    collections.deque(dataset.snapshot(str(folder), **arguments), maxlen=0)
    return folder


def contents(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def edit_metadata(folder, **fields):
    file = folder / "snapshot.metadata"
    record = snapshot_pb2.SnapshotMetadataRecord.FromString(file.read_bytes())
    for name, value in fields.items():
        setattr(record, name, value)
    file.write_bytes(record.SerializeToString())


@pytest.fixture
def stock(tmp_path):
    return tmp_path / "stock"


@pytest.fixture
def ours(tmp_path):
    return tmp_path / "ours"


@pytest.fixture(autouse=True)
def five_shards(monkeypatch):
    """Stock writes as on a machine with other CPUs than the one that imports."""
    monkeypatch.setattr(multiprocessing, "cpu_count", lambda: 5)


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY", "ZLIB"])
def test_a_saved_dataset_needs_no_spec(compression, stock, ours):
    dataset = sentences()
    dataset.save(str(stock), compression=compression)
    before = contents(stock)
    snap = tdb.import_snapshot(stock, ours)
    assert snap.element_spec == dataset.element_spec
    assert rows_of(tdb.Snapshot.open(snap.path)) == rows_of(dataset)
    assert contents(stock) == before


@pytest.mark.parametrize("compression", ["AUTO", None, "GZIP", "SNAPPY"])
def test_a_snapshot_keeps_its_order_and_loses_its_index(compression, stock, ours):
    dataset = sentences(23)
    stock_snapshot(dataset, stock, compression=compression)
    assert len(list(stock.rglob("*.shard"))) == 5
    before = contents(stock)
    assert rows_of(tdb.import_snapshot(stock, ours, dataset.element_spec)) == rows_of(dataset)
    assert contents(stock) == before


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
def test_the_older_transformation_is_imported_too(compression, stock, ours):
    dataset = Dataset.range(25).map(lambda i: {"ids": tf.range(i % 4 + 1), "i": i})
    write = stock_snapshots.legacy_snapshot(str(stock), compression, shard_size_bytes=100)
    rows = rows_of(dataset.apply(write))
    assert len(list(stock.rglob("*.snapshot"))) > 1
    assert rows_of(tdb.import_snapshot(stock, ours, dataset.element_spec)) == rows

    next(stock.rglob("00000001.snapshot")).unlink()
    with pytest.raises(tf.errors.DataLossError, match="missing"):
        tdb.import_snapshot(stock, ours / "again", dataset.element_spec)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_fewer_rows_than_shards(count, stock, ours):
    Dataset.range(count).save(str(stock / "saved"))
    stock_snapshot(Dataset.range(count), stock / "snapshot")
    for source in ("saved", "snapshot"):
        assert rows_of(tdb.import_snapshot(stock / source, ours, INTEGER)) == list(range(count))


@pytest.mark.parametrize("compression", [None, "SNAPPY"])
def test_rows_larger_than_stocks_buffers(compression, stock, ours):
    # The first record then has 0x088b1f bytes, so that a raw file starts as a gzip file does.
    values = np.random.default_rng(0).integers(0, 256, (2, 0x088B1F - 14), np.uint8)
    Dataset.from_tensor_slices(values).save(str(stock), compression=compression)
    if compression is None:
        assert next(stock.rglob("*.snapshot")).read_bytes().startswith(b"\x1f\x8b\x08\0")
    np.testing.assert_array_equal(tdb.import_snapshot(stock, ours)[:], values)


@pytest.mark.parametrize("saved", [True, False])
def test_nested_ragged_and_sparse_elements(saved, stock, ours):
    def element(i):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(i + 1), [i, 1])
        sparse = tf.SparseTensor([[i]], [1.5], [6])
        return {"b": (Point(i, tf.cast(i, tf.float32)), None), "a": ragged}, sparse

    def dense(dataset):
        return rows_of(dataset.map(lambda x, y: (x["a"], x["b"][0], tf.sparse.to_dense(y))))

    dataset = Dataset.range(6).map(element)
    if saved:
        dataset.save(str(stock))
    else:
        stock_snapshot(dataset, stock)
    snap = tdb.import_snapshot(stock, ours, None if saved else dataset.element_spec)
    assert snap.element_spec == dataset.element_spec
    assert dense(snap.dataset()) == dense(dataset)


def test_shards_of_a_shard_func_take_turns(stock, ours, caplog):
    dataset = Dataset.range(40).map(lambda i: (i, -i))
    stock_snapshot(dataset, stock, shard_func=lambda i, _: i % 12 * 10**7)
    assert rows_of(tdb.import_snapshot(stock, ours, dataset.element_spec)) == rows_of(dataset)
    assert "does not record the order" in caplog.text


def test_a_snapshot_that_was_checkpointed_while_written(stock, ours, tmp_path):
    iterator = iter(Dataset.range(30).snapshot(str(stock)))
    for row in iterator:
        if int(row) in (1, 2, 3, 17):
            tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
    del iterator
    assert len(list(stock.rglob("*.snapshot"))) > 5
    assert rows_of(tdb.import_snapshot(stock, ours, INTEGER)) == list(range(30))


@pytest.mark.parametrize("shard_func", [None, lambda i: i % 3])
@pytest.mark.parametrize("known_length", [True, False])
def test_a_save_with_a_file_for_each_checkpoint(shard_func, known_length, stock, ours, tmp_path):
    dataset = Dataset.range(12) if known_length else Dataset.range(12).filter(lambda i: True)
    checkpoints = {"directory": str(tmp_path / "checkpoints"), "max_to_keep": 1}
    options = tf.data.Options()
    options.autotune.enabled = False  # It would read ahead of the checkpoints.
    dataset.with_options(options).save(str(stock), None, shard_func, checkpoints)
    assert len(list(stock.rglob("*.snapshot"))) == 12
    assert rows_of(tdb.import_snapshot(stock, ours)) == list(range(12))


def test_a_second_import_reuses_the_first_even_after_a_move(stock, ours, tmp_path):
    Dataset.range(5).save(str(stock))
    first = tdb.import_snapshot(stock, ours)
    before = contents(ours)
    assert tdb.import_snapshot(stock.rename(tmp_path / "moved"), ours).path == first.path
    assert contents(ours) == before


def test_another_source_in_the_same_place_is_imported_anew(stock, ours):
    Dataset.range(5).save(str(stock))
    first = tdb.import_snapshot(stock, ours)
    Dataset.range(10, 15).save(str(stock))
    assert rows_of(tdb.import_snapshot(stock, ours)) == [10, 11, 12, 13, 14]
    assert rows_of(first) == [0, 1, 2, 3, 4]
    assert rows_of(tdb.import_snapshot(stock, ours, {"n": INTEGER}))[0] == {"n": 10}


def test_the_result_may_stand_beside_its_source_but_not_in_it(stock):
    (folder,) = stock_snapshot(Dataset.range(5), stock).iterdir()
    before = contents(folder)
    for _ in range(2):
        assert len(tdb.import_snapshot(stock, stock, INTEGER)) == 5
    with pytest.raises(ValueError, match="within the source"):
        tdb.import_snapshot(stock, folder / "ours", INTEGER)
    assert contents(folder) == before


def test_the_compression_and_the_progress_bar_are_chosen(stock, ours, capsys):
    Dataset.from_tensors(tf.fill([1000], 0.5)).repeat(50).save(str(stock))
    tdb.import_snapshot(stock, ours, compression="GZIP", progress=True)
    assert "50/50" in capsys.readouterr().err
    assert sum(file.stat().st_size for file in ours.rglob("*.snapshot")) < 20_000


def test_a_missing_spec_is_asked_for_with_the_dtypes_found(stock, ours):
    stock_snapshot(sentences(), stock)
    found = r"Pass element_spec.*\(int64, int64, string\).*\[\(\), \(0,\), \(\)\].*index"
    with pytest.raises(ValueError, match=found):
        tdb.import_snapshot(stock, ours)
    assert not ours.exists()


@pytest.mark.parametrize("shard_func", [None, lambda _: tf.constant(0, tf.int64)])
@pytest.mark.parametrize(
    ("row", "shape"),
    [
        (lambda i: i, []),
        (lambda i: tf.fill([i // 6, 2], 0.5), [None, 2]),
        (lambda i: tf.ones(tf.ones([i], tf.int64)), None),
    ],
)
def test_the_spec_of_a_single_tensor_is_worked_out(row, shape, shard_func, stock, ours):
    dataset = Dataset.range(7).map(row)
    snap = tdb.import_snapshot(stock_snapshot(dataset, stock, shard_func=shard_func), ours)
    assert snap.element_spec == tf.TensorSpec(shape, dataset.element_spec.dtype)
    assert rows_of(snap) == rows_of(dataset)
    assert tdb.import_snapshot(stock, ours).path == snap.path


def test_a_first_int64_that_is_no_index_is_not_dropped(stock, ours):
    stock_snapshot(Dataset.range(7).map(lambda i: (2 * i, i)), stock, shard_func=lambda i, _: i % 2)
    with pytest.raises(ValueError, match="Pass element_spec"):
        tdb.import_snapshot(stock, ours)


def test_a_spec_that_does_not_fit_is_refused(stock, ours):
    Dataset.range(5).map(lambda i: (i, i)).save(str(stock))
    for spec in (tf.TensorSpec([], tf.float32), INTEGER):
        with pytest.raises(ValueError, match=r"do not fit.*\(int64, int64\)"):
            tdb.import_snapshot(stock, ours, spec)
    with pytest.raises(TypeError, match="element_spec"):
        tdb.import_snapshot(stock, ours, (tf.int64, tf.int64))
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        tdb.import_snapshot(stock, ours, (INTEGER, tf.TensorSpec([2], tf.int64)))
    assert not list(ours.rglob("snapshot.metadata"))


def test_a_pickle_in_place_of_the_spec_is_not_loaded(stock, ours, tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    Dataset.range(5).save(str(stock))
    (stock / "dataset_spec.pb").write_bytes(pickle.dumps(Marks()))
    assert rows_of(tdb.import_snapshot(stock, ours)) == [0, 1, 2, 3, 4]
    assert not (tmp_path / "loaded").exists()


def test_what_is_not_one_finished_stock_snapshot_is_refused(stock, ours):
    with pytest.raises(tf.errors.NotFoundError, match="no folder"):
        tdb.import_snapshot(stock, ours)
    own = tdb.materialize(Dataset.range(3), stock)
    for source in (stock, own.path):
        with pytest.raises(ValueError, match="holds nothing that Dataset"):
            tdb.import_snapshot(source, ours)

    next(iter(Dataset.range(4).snapshot(str(stock))))
    with pytest.raises(ValueError, match="never finished"):
        tdb.import_snapshot(stock, ours, INTEGER)
    stock_snapshot(Dataset.range(5), stock)
    assert len(tdb.import_snapshot(stock, ours, INTEGER)) == 5
    stock_snapshot(Dataset.range(6), stock)
    with pytest.raises(ValueError, match="several snapshots"):
        tdb.import_snapshot(stock, ours, INTEGER)


@pytest.mark.parametrize("version", [0, 3])
def test_other_versions_are_refused(version, stock, ours):
    Dataset.range(5).save(str(stock))
    edit_metadata(stock, version=version)
    with pytest.raises(ValueError, match=f"version {version}"):
        tdb.import_snapshot(stock, ours)


def flip_a_byte(shard):
    (file,) = shard.iterdir()
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.write_bytes(data)


def cut_short(shard):
    (file,) = shard.iterdir()
    os.truncate(file, file.stat().st_size // 2)


def empty(shard):
    next(shard.iterdir()).unlink()


def lose_the_run(shard):
    shutil.rmtree(shard.parent)


@pytest.mark.parametrize("harm", [flip_a_byte, cut_short, empty, shutil.rmtree, lose_the_run])
@pytest.mark.parametrize("saved", [True, False])
def test_a_damaged_source_is_an_error_and_leaves_no_snapshot(harm, saved, stock, ours):
    if saved:
        Dataset.range(50).save(str(stock), shard_func=lambda i: i % 5)
    else:
        stock_snapshot(Dataset.range(50), stock)
    harm(next(stock.rglob("00000002.shard")))
    with pytest.raises(tf.errors.DataLossError, match=f"{stock}.* is damaged"):
        tdb.import_snapshot(stock, ours, INTEGER)
    assert not list(ours.rglob("snapshot.metadata"))


def test_snapshot_leaves_stock_data_alone_and_mentions_the_import_once(stock, tmp_path):
    def write_twice():
        log = os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 2)
        return [rows_of(Dataset.range(n).apply(tdb.snapshot(stock))) for n in (5, 2)]

    (folder,) = stock_snapshot(Dataset.range(5), stock).iterdir()
    before = contents(folder)
    assert in_new_process(write_twice) == [[0, 1, 2, 3, 4], [0, 1]]
    assert (tmp_path / "log").read_text().count("tdb.import_snapshot") == 1
    assert contents(folder) == before
