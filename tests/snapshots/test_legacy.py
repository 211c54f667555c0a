"""`legacy_snapshot`: its files and its arguments."""

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.snapshots.legacy_runs import Counting, files_per_run, key_folder, numbers, take

COMPRESSIONS = [tdb.COMPRESSION_NONE, tdb.COMPRESSION_GZIP, tdb.COMPRESSION_SNAPPY]
HUNDRED = list(range(100))
NUMBERS = [
    "shard_size_bytes",
    "pending_snapshot_expiry_seconds",
    "num_reader_threads",
    "reader_buffer_size",
    "num_writer_threads",
    "writer_buffer_size",
    "shuffle_seed",
]


def file_sizes(path):
    return [file.stat().st_size for file in sorted(path.rglob("*.snapshot"))]


def test_the_constants_are_stocks():
    assert COMPRESSIONS == [None, "GZIP", "SNAPPY"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_second_pass_reads_what_the_first_wrote(compression, tmp_path):
    source = Counting()
    dataset = source.dataset(tmp_path, compression=compression)
    assert take(dataset.repeat(3)) == HUNDRED * 3
    assert source.computed == 100
    assert files_per_run(tmp_path) == [1]


def test_the_result_is_an_ordinary_snapshot(tmp_path):
    rows = tf.data.Dataset.range(9).map(lambda i: {"ids": tf.range(i), "text": tf.as_string(i)})
    dataset = rows.apply(tdb.legacy_snapshot(tmp_path, shard_size_bytes=50))
    expected = [plain(batch) for batch in rows.padded_batch(4)]
    assert [plain(batch) for batch in dataset.padded_batch(4).repeat(2)] == expected * 2
    snap = tdb.Snapshot.open(key_folder(tmp_path))
    snap.verify()
    assert plain(snap[3]) == {"ids": [0, 1, 2], "text": b"3"}


def test_an_empty_input_is_stored(tmp_path):
    assert take(numbers(tmp_path, 0)) == take(numbers(tmp_path, 0, mode="read")) == []


def test_files_exist_from_the_first_element_on_and_not_before(tmp_path):
    path = tmp_path / "snapshots"
    rows = iter(numbers(path))
    assert not path.exists()
    next(rows)
    assert files_per_run(path) == [1]
    assert "RangeDataset" in next(path.glob("*-graph.pbtxt")).read_text()


def test_the_last_row_finishes_the_snapshot(tmp_path):
    rows = iter(numbers(tmp_path))
    assert take(rows, 100) == HUNDRED
    assert take(numbers(tmp_path, mode="read")) == HUNDRED


def test_each_pipeline_has_its_own_key(tmp_path):
    for count in (5, 6, 5):
        assert take(numbers(tmp_path, count)) == list(range(count))
    assert len(list(tmp_path.glob("*/snapshot.metadata"))) == 2


def test_no_argument_but_the_name_enters_the_key(tmp_path):
    take(numbers(tmp_path))
    others = dict.fromkeys(NUMBERS, 3) | {"compression": "GZIP", "writer_path_prefix": "elsewhere"}
    assert sorted(take(numbers(tmp_path, mode="read", shuffle_on_read=True, **others))) == HUNDRED
    assert files_per_run(tmp_path) == [1]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_limit_counts_stored_bytes(compression, tmp_path):
    rows = tf.data.Dataset.from_tensors(1.0).map(lambda x: tf.fill([1024, 1024], x)).repeat(10)
    dataset = rows.apply(tdb.legacy_snapshot(tmp_path, compression, shard_size_bytes=10 << 20))
    assert [float(tf.reduce_sum(row)) for row in dataset.repeat(2)] == [2**20] * 20
    assert files_per_run(tmp_path) == [1 if compression else 4]


@pytest.mark.parametrize(("limit", "files"), [(10, 50), (100, 8), (800, 1)])
def test_a_small_limit_is_kept(limit, files, tmp_path):
    assert take(numbers(tmp_path, shard_size_bytes=limit).repeat(2)) == HUNDRED * 2
    assert files_per_run(tmp_path) == [files]
    assert all(size >= limit for size in file_sizes(tmp_path)[:-1])


def test_no_compression_stores_raw_bytes(tmp_path):
    take(numbers(tmp_path, 1000, shard_size_bytes=10_000))
    (file,) = tmp_path.rglob("*.snapshot")
    assert np.arange(1000, dtype="<i8").tobytes() in file.read_bytes()


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_threads_and_buffers_change_neither_order_nor_files(compression, tmp_path):
    sizes = []
    for threads, blocks in [(None, None), (1, 1), (2, 1), (8, 3), (1000, 10**9)]:
        path = tmp_path / str(threads)
        dataset = numbers(
            path,
            compression=compression,
            shard_size_bytes=30,
            num_writer_threads=threads,
            writer_buffer_size=blocks,
            num_reader_threads=threads,
            reader_buffer_size=blocks,
        )
        assert take(dataset.repeat(2)) == HUNDRED * 2
        sizes.append(file_sizes(path))
    assert len(sizes[0]) > 1
    assert sizes == [sizes[0]] * 5


def test_minus_one_means_the_default(tmp_path):
    defaults = dict.fromkeys(NUMBERS, -1)
    first, second = iter(numbers(tmp_path, **defaults)), iter(numbers(tmp_path, **defaults))
    assert [int(next(rows)) for _ in HUNDRED for rows in (first, second)] == sorted(HUNDRED * 2)
    assert files_per_run(tmp_path) == [1]


@pytest.mark.parametrize("name", NUMBERS)
def test_a_bad_number_is_refused_by_name(name, tmp_path):
    with pytest.raises(TypeError, match=name):
        tdb.legacy_snapshot(tmp_path, **{name: "2"})
    with pytest.raises(ValueError, match=name):
        tdb.legacy_snapshot(tmp_path, **{name: -(2**64) if name == "shuffle_seed" else -2})


def test_an_unknown_compression_is_refused(tmp_path):
    with pytest.raises(ValueError, match="compression"):
        tdb.legacy_snapshot(tmp_path, "LZ4")


def test_the_prefixes_go_before_the_path(tmp_path):
    prefixes = {"reader_path_prefix": tmp_path / "read", "writer_path_prefix": f"{tmp_path}/write"}
    source = Counting()
    dataset = source.dataset("/data", **prefixes)
    assert take(dataset.repeat(2)) == HUNDRED * 2
    assert files_per_run(tmp_path / "write/data") == [1]
    with pytest.raises(tf.errors.NotFoundError, match="read/data"):
        take(source.dataset("/data", mode="read", **prefixes))

    (tmp_path / "write").rename(tmp_path / "read")
    assert take(dataset) == HUNDRED
    assert source.computed == 200
    assert not (tmp_path / "write").exists()


@pytest.mark.parametrize("limit", [None, 100])
def test_shuffling_on_read_follows_the_seed(limit, tmp_path):
    def one_pass(seed):
        return take(
            numbers(tmp_path, shard_size_bytes=limit, shuffle_on_read=True, shuffle_seed=seed)
        )

    assert one_pass(1) == HUNDRED
    orders = [one_pass(seed) for seed in (1, 1, 0, 2, None, None)]
    assert all(sorted(order) == HUNDRED != order for order in orders)
    assert orders[0] == orders[1]
    assert len(set(map(tuple, orders))) == 5
