"""Writing to an object store, which has no lock, no atomic rename and no exclusive create."""

import itertools
import threading
import time

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import DEADLINE_SECONDS, wait_until
from tests.s3.store import is_commit
from tf_databuf.snapshots.writing import materializing

ROWS = list(range(100))
KINDS = pytest.mark.parametrize("kind", ["snapshot", "legacy"])


def stored(url, kind, rows=None, **arguments):
    rows = tf.data.Dataset.range(100) if rows is None else rows
    if kind == "snapshot":
        return rows.apply(tdb.snapshot(url, key="custom-x"))
    return rows.apply(tdb.legacy_snapshot(url, snapshot_name="x", **arguments))


def take(rows, count=None):
    return [int(row) for row in itertools.islice(rows, count)]


def verified(url, key="custom-x"):
    snap = tdb.Snapshot.open(f"{url}/{key}")
    snap.verify()
    return snap[:].numpy().tolist()


def resume(url, kind, prefix, save_after=None):
    """Goes on from the checkpoint. Saving once more makes its files differ from another's."""
    rows = iter(stored(url, kind))
    checkpoint = tf.train.Checkpoint(rows=rows)
    checkpoint.read(prefix)
    seen = take(rows, save_after)
    checkpoint.write(f"{prefix}-{save_after}")
    return seen + take(rows)


def begin(url, kind, prefix):
    rows = iter(stored(url, kind))
    take(rows, 20)
    tf.train.Checkpoint(rows=rows).write(prefix)
    return rows


@KINDS
def test_writers_that_all_commit_at_once_leave_the_rows_of_one(kind, bucket):
    def write(url, first):
        rows = tf.data.Dataset.range(first, first + 100)
        return take(stored(url, kind, rows, pending_snapshot_expiry_seconds=0))

    together = threading.Barrier(3, timeout=DEADLINE_SECONDS)
    bucket.watch(lambda request: is_commit(request) and together.wait())
    writers = [bucket.start(write, first) for first in (0, 100, 200)]
    passes = [writer.result() for writer in writers]
    assert passes == [list(range(first, first + 100)) for first in (0, 100, 200)]
    assert not together.broken
    assert bucket.run(verified) in passes


@KINDS
def test_a_restored_writer_continues_after_the_first_ran_on(kind, bucket, tmp_path):
    def run_on(url):
        rows = begin(url, kind, prefix)
        take(rows, 30)
        tf.train.Checkpoint(rows=rows).write(f"{prefix}-later")

    prefix = str(tmp_path / "checkpoint")
    bucket.run(run_on)
    saved = bucket.names(".snapshot")[0]
    bucket.requests.clear()
    assert bucket.run(resume, kind, prefix) == ROWS[20:]
    assert bucket.run(verified) == ROWS
    assert len({name.split("/")[1] for name in bucket.names(".snapshot")}) == 1
    assert not [r for r in bucket.requests if r.path.endswith(saved) and r.method == "PUT"]
    assert not [name for name in bucket.names() if "-tmp-" in name]


@KINDS
def test_copies_of_one_writer_never_harm_each_other(kind, bucket, tmp_path):
    """One copy's commit lands late: after a second has won, and a third has lost."""

    def win_and_lose(url):
        loser = iter(stored(url, kind))
        tf.train.Checkpoint(rows=loser).read(prefix)
        return resume(url, kind, prefix, 30), take(loser)

    prefix = str(tmp_path / "checkpoint")
    bucket.run(lambda url: take(begin(url, kind, prefix), 0))
    held, release = bucket.hold_first_commit()
    late = bucket.start(resume, kind, prefix, 10)
    assert held.wait(DEADLINE_SECONDS)
    assert bucket.run(win_and_lose) == (ROWS[20:], ROWS[20:])
    release.set()
    assert late.result() == ROWS[20:]
    assert bucket.run(verified) == ROWS


def test_a_killed_materialize_is_invisible_and_then_continued(bucket):
    def write(url, pause):
        def compute(row):
            computed.append(int(row))
            time.sleep(pause if row < 50 else pause * DEADLINE_SECONDS * 5)
            return row

        materializing.SAVE_EVERY_SECONDS, computed = 0, []
        rows = tf.data.Dataset.range(100).map(
            lambda i: tf.numpy_function(compute, [i], tf.int64, stateful=False)
        )
        tdb.materialize(rows, url, key="k")
        return sorted(computed), verified(url, "k")

    slow = bucket.start(write, 0.2)
    wait_until(lambda: any(r.path.endswith("-progress") for r in bucket.requests), "it saves")
    wait_until(lambda: bucket.names("-progress"), "progress is saved")
    slow.kill()
    assert not bucket.names("snapshot.metadata")
    computed, rows = bucket.run(write, 0)
    assert min(computed) > 0
    assert rows == ROWS
    assert not [name for name in bucket.names() if "-tmp-" in name]


def test_parts_are_joined_in_order_even_if_the_last_writer_dies_first(bucket):
    def write(url, part):
        rows = tf.data.Dataset.range(10 * part, 10 * part + 10)
        snap = tdb.materialize(rows, url, key="k", part=part, num_parts=3)
        return None if snap is None else verified(url, "k")

    def refuse_commit(request):
        if is_commit(request):
            last.kill()
            raise ConnectionError

    assert [child.result() for child in [bucket.start(write, p) for p in (2, 0)]] == [None, None]
    bucket.watch(refuse_commit)
    last = bucket.start(write, 1)
    with pytest.raises(AssertionError, match="died"):
        last.result()
    bucket.watch(lambda request: None)
    files = bucket.names(".snapshot")
    assert bucket.run(write, 0) == list(range(30))
    assert bucket.names() == [*files, "k/snapshot.metadata"]


def test_legacy_modes(bucket):
    def use(url):
        def dataset(mode):
            transformation = tdb.legacy_snapshot(url, mode=mode, shard_size_bytes=400)
            return tf.data.Dataset.range(100).apply(transformation)

        with pytest.raises(tf.errors.NotFoundError):
            take(dataset("read"))
        writer = iter(dataset("auto"))
        assert take(writer, 1) + take(dataset("auto"))[1:] == ROWS
        with pytest.raises(tf.errors.NotFoundError):
            take(dataset("read"))
        assert take(writer) == ROWS[1:]
        assert take(dataset("write")) == take(dataset("read")) == ROWS

    bucket.run(use)
    names = [name.rpartition("/")[2] for name in bucket.names()]
    assert names[0].endswith("-graph.pbtxt")
    assert names[1:] == ["00000000.snapshot", "00000001.snapshot"] * 2 + ["snapshot.metadata"]


def test_a_named_legacy_run_is_replaced_once_the_new_one_is_complete(bucket):
    def use(url):
        reader = stored(url, "legacy", mode="read")
        assert take(stored(url, "legacy")) == ROWS
        # Several times, so that some metadata has the size, and not only the time, of the last.
        for first in range(100, 600, 100):
            rows = tf.data.Dataset.range(first, first + 100)
            again = iter(stored(url, "legacy", rows, mode="write"))
            take(again, 99)
            assert take(reader) == list(range(first - 100, first))
            take(again)
        assert take(reader) == list(range(500, 600))

    bucket.run(use)
    assert len(bucket.names(".snapshot")) == 1


def test_a_pending_legacy_run_that_is_announced_late_hides_nothing(bucket):
    held, release = threading.Event(), threading.Event()

    def hold_first_upload(request):
        if request.method == "PUT" and not held.is_set():
            held.set()
            release.wait(DEADLINE_SECONDS)

    bucket.watch(hold_first_upload)
    late = bucket.start(lambda url: take(stored(url, "legacy"), 1))
    assert held.wait(DEADLINE_SECONDS)
    assert bucket.run(lambda url: take(stored(url, "legacy"))) == ROWS
    release.set()
    assert late.result() == [0]
    assert bucket.run(verified) == ROWS
