"""The disk cache, and how much is asked of a store."""

import os
import threading

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.cloud.rows import EVERY_STORE, ids_in, read_ids, row_bytes_fetched, write_blocks
from tests.processes import DEADLINE_SECONDS, Child

MIB = 1 << 20
ORDER = {"shuffle": True, "epoch": 0}


def entries_in(folder):
    return sorted(folder.glob("*.fetched"), key=lambda entry: -entry.stat().st_size)


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def reader_process(store, path, folder, cache_bytes=1 << 30):
    environment = store.environment | {
        "TF_DATABUF_CACHE_DIR": str(folder),
        "TF_DATABUF_CACHE_BYTES": str(cache_bytes),
    }

    def read():
        os.environ.update(environment)
        return read_ids(path, **ORDER)

    return Child(read)


@EVERY_STORE
def test_the_second_epoch_asks_for_no_rows_and_the_order_stays(store, tmp_path):
    path = write_blocks(store.url).path
    expected = read_ids(path, **ORDER)
    assert row_bytes_fetched(store) // MIB == 6
    tdb.Snapshot.open(path, cache_dir=tmp_path / "new/cache")
    assert read_ids(path, **ORDER) == expected
    assert row_bytes_fetched(store) // MIB == 6
    assert read_ids(path, **ORDER) == expected
    assert read_ids(path, shuffle=True, epoch=1) != expected
    assert row_bytes_fetched(store) == 0


def test_damaged_and_deleted_entries_alone_are_fetched_again(store, tmp_path):
    path = write_blocks(store.url).path
    tdb.configure_storage(path, cache_dir=tmp_path)
    expected = read_ids(path)
    flipped, cut, gone, swapped, whole, *_ = entries_in(tmp_path)
    flipped.write_bytes(b"\xff" + flipped.read_bytes()[1:])
    os.truncate(cut, 1000)
    gone.unlink()
    swapped.write_bytes(whole.read_bytes())
    (tmp_path / "fetched.size").write_bytes(b"damaged text")
    row_bytes_fetched(store)
    for fetched in (4, 0):
        assert read_ids(path) == expected
        assert row_bytes_fetched(store) == fetched * MIB


def test_an_object_with_new_contents_is_never_served_from_its_old_entries(store, tmp_path):
    def keys_in(folder):
        listed = store.client.list_objects_v2(Bucket=store.bucket, Prefix=f"my data/{folder}")
        return [each["Key"] for each in listed["Contents"]]

    tdb.configure_storage(store.url, cache_dir=tmp_path)
    path = write_blocks(f"{store.url}/a", 1).path
    write_blocks(f"{store.url}/b", 1, first=500)
    assert read_ids(path) == list(range(64))
    (old, _), (new, _) = keys_in("a"), keys_in("b")
    store.client.copy_object(Bucket=store.bucket, Key=old, CopySource=f"{store.bucket}/{new}")
    with pytest.raises(Exception, match="checksum"):
        read_ids(path)


@pytest.mark.parametrize(("cache_bytes", "most_blocks"), [(0, 0), (MIB, 0), (4 * MIB, 3)])
def test_it_stays_under_its_size_and_removes_only_its_own(
    cache_bytes, most_blocks, store, tmp_path
):
    path = write_blocks(store.url, 12).path
    (tmp_path / "notes.fetched").touch()
    tdb.configure_storage(path, cache_dir=tmp_path, cache_bytes=cache_bytes)
    for _ in range(2):
        assert read_ids(path) == list(range(12 * 64))
        assert bytes_in(tmp_path) <= cache_bytes
    blocks = sum(entry.stat().st_size >= MIB for entry in entries_in(tmp_path))
    assert most_blocks // 2 <= blocks <= most_blocks
    assert (tmp_path / "notes.fetched").exists()


def test_a_folder_that_cannot_be_made_costs_only_time(store, tmp_path):
    (tmp_path / "file").touch()
    tdb.configure_storage(store.url, cache_dir=tmp_path / "file/cache")
    assert read_ids(write_blocks(store.url, 1).path) == list(range(64))


def test_processes_share_what_each_fetches_after_one_was_killed_at_it(store, tmp_path):
    def hold_blocks(request):
        if request.reads_a_block:
            held.set()
            killed.wait(DEADLINE_SECONDS)
            return 503

    path = write_blocks(store.url, 8).path
    expected = read_ids(path, **ORDER)
    row_bytes_fetched(store)
    held, killed, store.rule = threading.Event(), threading.Event(), hold_blocks
    with reader_process(store, path, tmp_path):
        assert held.wait(DEADLINE_SECONDS)
    assert entries_in(tmp_path)[0].stat().st_size > MIB
    store.rule = lambda request: None
    row_bytes_fetched(store)
    with reader_process(store, path, tmp_path) as one, reader_process(store, path, tmp_path) as two:
        assert one.result() == two.result() == expected
    killed.set()
    assert row_bytes_fetched(store) // MIB == 8


def test_a_worker_fetches_its_share(store):
    path = write_blocks(store.url, 48).path
    row_bytes_fetched(store)
    for workers in (3, 8):
        read_ids(path, **ORDER, shuffle_window=24 * MIB, num_shards=workers, shard_index=1)
        assert row_bytes_fetched(store) // MIB == 48 // workers
    rows = 48 * 64 // 7
    own = tdb.Snapshot.open(path).select(range(rows, 2 * rows))
    assert sorted(ids_in(own.dataset(32, **ORDER))) == list(range(rows, 2 * rows))
    assert (
        row_bytes_fetched(store) // MIB == 8
    )  # A seventh, and the rest of the blocks at its ends.


def test_a_kept_reader_notices_a_snapshot_that_was_written_anew(store):
    snap = write_blocks(store.url, 1)
    batches = snap.dataset(32)
    assert ids_in(batches) == list(range(64))
    store.client.delete_object(Bucket=store.bucket, Key="my data/k/snapshot.metadata")
    assert ids_in(write_blocks(store.url, 1, first=100).dataset(32)) == list(range(100, 164))
    with pytest.raises(tf.errors.FailedPreconditionError, match="other rows"):
        ids_in(batches)
    with pytest.raises(tf.errors.FailedPreconditionError, match="other rows"):
        ids_in(snap.dataset(32))


def test_the_same_bytes_under_another_type_are_read_beside_a_kept_reader(store):
    def write(dtype):
        return tdb.materialize(np.zeros(8, dtype), store.url, key="k").dataset(8)

    kept = write("int32")
    assert next(iter(kept)).dtype == tf.int32
    store.client.delete_object(Bucket=store.bucket, Key="my data/k/snapshot.metadata")
    assert next(iter(write("float32"))).dtype == tf.float32


def test_opening_is_one_request_and_a_first_batch_a_few_besides_its_blocks(store):
    counts = []
    for blocks in (2, 30):
        path = write_blocks(f"{store.url}/{blocks}", blocks).path
        store.requests = []
        snap = tdb.Snapshot.open(path)
        assert len(store.requests) == 1
        snap[64]
        counts.append(len(store.requests))
    assert counts[0] == counts[1] <= 7
