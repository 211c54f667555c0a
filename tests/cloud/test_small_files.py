"""The files that a writer's saves leave, and the chunks of a buffer."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.cloud.rows import EVERY_STORE, TWO_STORES, apart_from_the_proxy, start_program
from tests.processes import DEADLINE_SECONDS
from tf_databuf.cloud import client
from tf_databuf.snapshots.writing import materializing

SPEC = tf.TensorSpec([1024], tf.int32)


@pytest.fixture
def write_slowly(monkeypatch):
    """Saves after each row, and gives the number of files that are left."""
    monkeypatch.setattr(materializing, "SAVE_EVERY_SECONDS", 0)

    def write(url, rows):
        loader = tdb.DataLoader(tdb.ArrayDataset(rows), batch_size=1)
        snap = tdb.materialize(loader, url, compression=None)
        assert np.array_equal(np.reshape(snap[:], rows.shape), rows)
        return sum(name.endswith(".snapshot") for name in client.walk(url))

    monkeypatch.setattr("os.cpu_count", lambda: 1)
    return write


@EVERY_STORE
def test_a_slow_writer_leaves_no_file_for_each_save(store, write_slowly):
    assert write_slowly(store.url, np.arange(12)) == 1


@pytest.mark.parametrize(("row_bytes", "files"), [(1_900_000, 1), (2_200_000, 3)])
def test_only_files_below_two_mib_are_uploaded_again(row_bytes, files, store, write_slowly):
    assert write_slowly(store.url, np.ones((3, row_bytes), np.uint8)) == files


def test_no_file_is_removed_where_a_later_commit_could_name_it(store, write_slowly):
    tdb.configure_storage(store.url, storage_options={"conditional_put": "disabled"})
    assert write_slowly(store.url, np.arange(5)) == 5
    assert not any(r.method == "DELETE" and r.path.endswith(".snapshot") for r in store.requests)


def rows_from(first, count):
    return np.repeat(np.arange(first, first + count, dtype=np.int32)[:, None], 1024, 1)


def restored_rows(store):
    def restore(url=store.url):
        buffer = tdb.DataBuffer(SPEC, capacity=1100)
        tdb.Checkpointer(url, buffer=buffer).load()
        return np.asarray(buffer.get_all())

    return apart_from_the_proxy(store, restore)


@TWO_STORES
def test_chunks_travel_together_and_are_shared_and_removed(store):
    def meet(method):
        """A request for a chunk goes on once another has come."""
        both = threading.Barrier(2, action=lambda: met.append(method), timeout=DEADLINE_SECONDS)

        def rule(request):
            if request.method == method and "chunks/" in request.path and method not in met:
                with lock:
                    waiting.append(request)
                    is_early = len(waiting) <= 2
                if is_early:
                    both.wait()

        waiting, lock = [], threading.Lock()
        return rule

    met, buffer = [], tdb.DataBuffer(SPEC, capacity=1100)
    saver = tdb.Checkpointer(store.url, max_to_keep=1, buffer=buffer)
    buffer.add_batch(rows_from(0, 1100))
    store.rule = meet("PUT")
    saver.save(0, blocking=False)
    buffer.add_batch(rows_from(1100, 200))
    saver.wait()
    store.rule = meet("GET")
    assert np.array_equal(restored_rows(store), rows_from(0, 1100))
    assert met == ["PUT", "GET"]

    first = set(client.names(f"{store.url}/buffer-chunks"))
    saver.save(1)
    second = set(client.names(f"{store.url}/buffer-chunks"))
    assert len(first) / 2 < len(first & second) < len(first)
    assert np.array_equal(restored_rows(store), rows_from(200, 1100))


def test_a_save_in_flight_at_the_exit_is_finished(store):
    program = """
import numpy as np, tensorflow as tf
buffer = tdb.DataBuffer(tf.TensorSpec([1024], tf.int32), capacity=1100)
buffer.add_batch(np.repeat(np.arange(1100, dtype=np.int32)[:, None], 1024, 1))
tdb.Checkpointer(sys.argv[1], buffer=buffer).save(0, blocking=False)
"""
    with start_program(program, store.url) as child:
        errors = child.communicate(timeout=DEADLINE_SECONDS)[1]
    assert child.returncode == 0, errors
    assert np.array_equal(restored_rows(store), rows_from(0, 1100))
