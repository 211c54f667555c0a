"""`legacy_snapshot`: who writes, who reads, and named snapshots."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, wait_until
from tests.snapshots.legacy_runs import Counting, files_per_run, key_folder, numbers, take

HUNDRED = list(range(100))
NAMED_OR_NOT = pytest.mark.parametrize("name", [None, "x"])


@NAMED_OR_NOT
def test_of_two_iterators_in_turn_one_writes_and_one_passes_through(name, tmp_path):
    first, second = (iter(numbers(tmp_path, snapshot_name=name)) for _ in range(2))
    for row in HUNDRED:
        assert int(next(first)) == int(next(second)) == row
        assert files_per_run(tmp_path) == [1]
    assert take(numbers(tmp_path, snapshot_name=name, mode="read")) == HUNDRED


def test_a_pending_run_keeps_others_from_writing_until_it_expires(tmp_path):
    take(numbers(tmp_path), 50)
    begun = time.time()
    wait_until(lambda: time.time() > begun + 1, "the run is a second old")
    for expiry in (None, 900):
        assert take(numbers(tmp_path, pending_snapshot_expiry_seconds=expiry)) == HUNDRED
        assert files_per_run(tmp_path) == [1]
    with pytest.raises(tf.errors.NotFoundError):
        take(numbers(tmp_path, mode="read"))

    assert take(numbers(tmp_path, pending_snapshot_expiry_seconds=1)) == HUNDRED
    assert files_per_run(tmp_path) == [1, 1]
    assert take(numbers(tmp_path, mode="read")) == HUNDRED


@NAMED_OR_NOT
def test_an_overtaken_writer_still_yields_every_row(name, tmp_path):
    path = tmp_path / "snapshots"
    dataset = numbers(path, snapshot_name=name, pending_snapshot_expiry_seconds=0)
    slow = iter(dataset)
    assert take(slow, 50) == HUNDRED[:50]
    assert take(dataset) == HUNDRED
    tf.train.Checkpoint(rows=slow).write(str(tmp_path / "checkpoint"))
    assert take(slow) == HUNDRED[50:]
    assert len(files_per_run(path)) == (1 if name else 2)
    assert take(numbers(path, snapshot_name=name, mode="read")) == HUNDRED


def test_write_mode_adds_a_run_at_every_pass(tmp_path):
    assert take(numbers(tmp_path, 10, mode="write").repeat(10)) == list(range(10)) * 10
    assert files_per_run(tmp_path) == [1] * 10


def test_the_newest_finished_run_is_read_and_no_pending_one_hides_it(tmp_path):
    def noise(mode):
        rows = tf.data.Dataset.range(5).map(lambda _: tf.random.uniform([], 0, 2**60, tf.int64))
        return rows.apply(tdb.legacy_snapshot(tmp_path, mode=mode))

    older, newer = take(noise("write")), take(noise("write"))
    assert older != newer
    pending = iter(noise("write"))
    newest = take(pending, 2)
    assert take(noise("read")) == take(noise("auto")) == newer
    newest += take(pending)
    assert take(noise("read")) == newest
    assert files_per_run(tmp_path) == [1, 1, 1]


def test_write_mode_replaces_damaged_metadata(tmp_path):
    take(numbers(tmp_path))
    (key_folder(tmp_path) / "snapshot.metadata").write_text("{")
    with pytest.raises(tf.errors.DataLossError):
        take(numbers(tmp_path))
    assert take(numbers(tmp_path, mode="write")) == take(numbers(tmp_path, mode="read")) == HUNDRED


def test_read_mode_without_a_snapshot_is_not_found(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="no finished snapshot"):
        take(numbers(tmp_path, mode="read"))
    assert not list(tmp_path.iterdir())


def test_passthrough_neither_writes_nor_reads(tmp_path):
    source = Counting()
    assert take(source.dataset(tmp_path, mode="passthrough")) == HUNDRED
    assert not list(tmp_path.iterdir())
    take(source.dataset(tmp_path))
    assert take(source.dataset(tmp_path, mode="passthrough")) == HUNDRED
    assert source.computed == 300


@pytest.mark.parametrize("mode", ["AUTO", "append", "", 1])
def test_any_other_mode_is_refused(mode, tmp_path):
    with pytest.raises(ValueError, match="mode"):
        tdb.legacy_snapshot(tmp_path, mode=mode)


@pytest.mark.parametrize("name", ["x", "tmp-1", "données 1"])
def test_a_name_is_the_key_and_its_run_is_custom(name, tmp_path):
    assert take(numbers(tmp_path, snapshot_name=name)) == HUNDRED
    assert files_per_run(tmp_path) == [1]
    assert (tmp_path / f"custom-{name}/custom").is_dir()
    assert take(numbers(tmp_path, 3, snapshot_name=name)) == HUNDRED


def test_a_named_run_is_replaced_only_by_a_complete_one(tmp_path):
    stored = numbers(tmp_path, snapshot_name="x", mode="read")
    take(numbers(tmp_path, snapshot_name="x", shard_size_bytes=100))
    take(numbers(tmp_path, 8, snapshot_name="x", mode="write"), 4)
    again = iter(numbers(tmp_path, 7, snapshot_name="x", mode="write"))
    take(again, 6)
    assert take(stored) == HUNDRED
    next(again)
    assert take(stored) == list(range(7))
    assert files_per_run(tmp_path) == [1]
    assert (tmp_path / "custom-x/custom").is_dir()


def test_a_renamed_snapshot_is_read_by_its_new_name(tmp_path):
    take(numbers(tmp_path, snapshot_name="x", mode="write").repeat(2))
    (tmp_path / "custom-x").rename(tmp_path / "custom-y")
    assert take(numbers(tmp_path, 0, snapshot_name="y", mode="read")) == HUNDRED


@pytest.mark.parametrize("name", ["x/../../outside", "/outside", "..", "a\0b", "x" * 300, 5])
def test_a_name_cannot_lead_outside_the_path(name, tmp_path):
    with pytest.raises((ValueError, TypeError), match="snapshot_name"):
        tdb.legacy_snapshot(tmp_path, snapshot_name=name)


@NAMED_OR_NOT
@pytest.mark.parametrize("mode", ["auto", "write"])
def test_writers_that_start_together_leave_one_whole_snapshot(mode, name, tmp_path):
    start = threading.Barrier(4)

    def run(rows):
        start.wait()
        return next(rows).numpy().tolist()

    for attempt in range(10):
        path = tmp_path / str(attempt)
        dataset = numbers(path, snapshot_name=name, mode=mode, shard_size_bytes=300).batch(100)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(run, [iter(dataset) for _ in range(4)])) == [HUNDRED] * 4
        assert files_per_run(path) == [3] * (4 if mode == "write" and not name else 1)
        assert take(numbers(path, snapshot_name=name, mode="read")) == HUNDRED


@NAMED_OR_NOT
def test_nothing_temporary_outlives_a_killed_writer(name, tmp_path):
    path, saved = tmp_path / "snapshots", tmp_path / "saved"

    def dataset():
        return numbers(path, snapshot_name=name, pending_snapshot_expiry_seconds=0)

    def write_half():
        rows = iter(dataset())
        take(rows, 50)
        tf.train.Checkpoint(rows=rows).write(str(tmp_path / "checkpoint"))
        saved.touch()
        threading.Event().wait()

    with Child(write_half):
        wait_until(saved.exists, "the writer has saved")
    # What a kill in the middle of replacing these two files leaves.
    folder = key_folder(path)
    (folder / f"snapshot.metadata-tmp-{'0' * 16}").touch()
    (path / f"{folder.name}-graph.pbtxt-tmp-{'0' * 16}").touch()

    rows = iter(dataset())
    assert take(rows, 100) == HUNDRED
    assert len(files_per_run(path)) == (1 if name else 2)
