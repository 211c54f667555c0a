"""Reading snapshots from an object store."""

import collections
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain


def write_blocks(url, blocks=12):
    """Rows of 16 KiB, so 64 in a block."""
    rows = tf.data.Dataset.range(64 * blocks).map(lambda i: (i, tf.fill([2047], i)))
    return tdb.materialize(rows, url, compression=None, key="k")


def read_ids(url, **arguments):
    dataset = tdb.Snapshot.open(f"{url}/k").dataset(batch_size=16, **arguments)
    return [row for batch in dataset for row in batch[0].numpy().tolist()]


def is_data_read(request):
    return request.method == "GET" and request.path.endswith(".snapshot")


def test_a_round_trip_imports_tensorflow_io_when_it_is_needed(bucket, tmp_path):
    def round_trip(url):
        rows = tf.data.Dataset.range(50).map(lambda i: {"ids": tf.range(i), "s": tf.as_string(i)})
        expected = [plain(row) for row in rows]
        tdb.materialize(rows, tmp_path)
        assert "tensorflow_io" not in sys.modules
        assert [plain(row) for row in rows.apply(tdb.snapshot(url)).repeat(2)] == expected * 2
        snap = tdb.Snapshot.open(tdb.materialize(rows, url).path)
        snap.verify()
        assert plain(snap[7]) == expected[7]
        assert len(tdb.materialize(rows.take(0), url)) == 0

    bucket.run(round_trip)
    assert len(bucket.names("/snapshot.metadata")) == 2
    assert bucket.names() == sorted(bucket.names(".metadata") + bucket.names(".snapshot"))
    uploads = collections.Counter(r.path for r in bucket.requests if r.method == "PUT")
    assert set(uploads.values()) == {1}
    assert len(uploads) == len(bucket.names())


def test_a_snapshot_can_be_copied_to_a_disk(bucket, tmp_path):
    bucket.run(lambda url: len(write_blocks(url, 1)))
    for name in bucket.names():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bucket.get(name))
    assert read_ids(tmp_path) == list(range(64))


def test_stock_data_is_imported_within_the_store(bucket, tmp_path):
    tf.data.Dataset.range(20).save(str(tmp_path), compression="GZIP")
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        bucket.put(f"stock/{file.relative_to(tmp_path)}", file.read_bytes())
    rows = bucket.run(lambda url: plain(tdb.import_snapshot(f"{url}/stock", url)[:]))
    assert rows == list(range(20))


@pytest.mark.parametrize("shuffle", [False, True])
def test_whole_blocks_are_read_once_each_and_in_parallel(shuffle, bucket):
    bucket.run(lambda url: len(write_blocks(url)))
    bucket.requests.clear()
    blocks, together = [], threading.Barrier(2, timeout=60)

    def hold_two_blocks(request):
        if is_data_read(request):
            first, last = map(int, request.range.removeprefix("bytes=").split("-"))
            if last - first > 500_000:
                blocks.append(request)
                if request in blocks[1:3]:
                    together.wait()

    bucket.watch(hold_two_blocks)
    ids = bucket.run(lambda url: read_ids(url, shuffle=shuffle))
    assert sorted(ids) == list(range(64 * 12))
    assert (ids != sorted(ids)) == shuffle
    assert not together.broken, "a block was not asked for until the one before had arrived"
    assert len(blocks) == len(set(blocks)) == 12
    indexes = len(bucket.names(".snapshot"))
    assert sum(map(is_data_read, bucket.requests)) == 12 + indexes


def test_the_shuffle_defaults_to_a_window_of_256_mib(bucket):
    def orders(url):
        rows = tf.data.Dataset.range(1200).map(lambda i: (i, tf.zeros([1 << 16])))
        snap = tdb.materialize(rows, url, compression="SNAPPY")
        seeds = {"batch_size": 1200, "shuffle": True, "epoch": 0, "columns": 0}
        return [
            plain(next(iter(snap.dataset(shuffle_window=window, **seeds))))[0]
            for window in (None, 256 << 20, 0)
        ]

    default, windowed, full = bucket.run(orders)
    assert default == windowed != full
    assert sorted(default) == list(range(1200))


def test_a_shuffled_reader_resumes_in_another_process(bucket, tmp_path):
    def read(url, resume):
        batches = iter(write_blocks(url, 3).dataset(16, shuffle=True, columns=0))
        checkpoint = tf.train.Checkpoint(batches=batches)
        if resume:
            checkpoint.read(str(tmp_path / "checkpoint"))
        else:
            next(batches)
            checkpoint.write(str(tmp_path / "checkpoint"))
        return [plain(batch) for batch in batches]

    rest = bucket.run(read, False)
    assert np.shape(rest) == (11, 1, 16)
    assert bucket.run(read, True) == rest


def test_damage_is_an_error_that_names_the_file(bucket):
    def write(url):
        for key in messages:
            tdb.materialize(tf.data.Dataset.from_tensors(tf.range(1000)), url, None, key)

    def read(url):
        for key, message in messages.items():
            with pytest.raises(tf.errors.DataLossError, match=f"{url}/{key}.*{message}"):
                list(tdb.Snapshot.open(f"{url}/{key}"))

    messages = {
        "cut": r"00000000\.snapshot has 100 bytes",
        "flipped": r"00000000\.snapshot fails its checksum",
        "gone": r"00000000\.snapshot is missing",
        "metadata": r"snapshot\.metadata",
    }
    bucket.run(write)
    cut, flipped, gone, _ = bucket.names(".snapshot")
    bucket.put(cut, bucket.get(cut)[:100])
    bucket.put(flipped, b"\xff" + bucket.get(flipped)[1:])
    bucket.delete(gone)
    bucket.put("metadata/snapshot.metadata", bucket.get("metadata/snapshot.metadata")[:50])
    bucket.run(read)


def test_a_missing_snapshot_or_bucket_is_an_error(bucket):
    def use(url):
        with pytest.raises(tf.errors.NotFoundError, match="no snapshot"):
            tdb.Snapshot.open(url)
        with pytest.raises(tf.errors.OpError, match="s3://no-such-bucket/data"):
            tdb.materialize(tf.data.Dataset.range(3), "s3://no-such-bucket/data")

    bucket.run(use)
