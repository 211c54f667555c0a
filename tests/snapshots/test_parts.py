"""Several processes write one snapshot, each a part."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, in_new_process, wait_until
from tf_databuf.snapshots.writing import materializing


def write(path, part, num_parts=3, on_row=None):
    """Writes rows 100 * part and on. Gives the rows it computed, and those of the snapshot."""
    computed = []

    def compute(row):
        computed.append(int(row))
        if on_row:
            on_row(row)
        return row

    rows = tf.data.Dataset.range(100 * part, 100 * part + 100)
    rows = rows.map(
        lambda row: tf.reshape(tf.numpy_function(compute, [row], tf.int64, stateful=False), [])
    )
    snap = tdb.materialize(rows, path, key="name", part=part, num_parts=num_parts)
    return sorted(computed), None if snap is None else snap[:].numpy().tolist()


def assert_only_the_snapshot_remains(folder, runs):
    *others, metadata = sorted(folder.iterdir())
    assert metadata.name == "snapshot.metadata"
    assert [entry.is_dir() for entry in others] == [True] * runs
    tdb.Snapshot.open(folder).verify()


def test_the_snapshot_appears_with_the_last_part_and_in_part_order(tmp_path):
    for part in (2, 0):
        assert in_new_process(write, tmp_path, part)[1] is None
        with pytest.raises(tf.errors.OpError, match="no finished"):
            tdb.Snapshot.open(tmp_path / "name")
    assert in_new_process(write, tmp_path, 1) == (list(range(100, 200)), list(range(300)))
    assert_only_the_snapshot_remains(tmp_path / "name", runs=3)


def test_parts_that_end_together_are_joined(tmp_path):
    def meet_at_the_end(row):
        if row % 100 == 99:
            (tmp_path / f"ready-{row}").touch()
            wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == 4, "all are at their end")

    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(Child(write, tmp_path, part, 4, meet_at_the_end))
            for part in range(4)
        ]
        snapshots = [child.result()[1] for child in children]
    assert list(range(400)) in snapshots
    assert all(rows in (None, list(range(400))) for rows in snapshots)
    assert_only_the_snapshot_remains(tmp_path / "name", runs=4)


@pytest.mark.parametrize("killed", [True, False])
def test_a_failed_part_is_redone_alone(killed, tmp_path):
    def fail(row):
        if row == 150:
            if killed:
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("a bad row")

    write(tmp_path, 0)
    with pytest.raises(AssertionError, match="code -9" if killed else "a bad row"):
        in_new_process(write, tmp_path, 1, 3, fail)
    assert write(tmp_path, 2)[1] is None

    assert write(tmp_path, 0) == write(tmp_path, 2) == ([], None)
    computed, rows = write(tmp_path, 1)
    assert set(range(150, 200)) <= set(computed) <= set(range(100, 200))
    assert write(tmp_path, 0) == ([], rows) == ([], list(range(300)))
    assert_only_the_snapshot_remains(tmp_path / "name", runs=3)


def test_a_killed_part_is_continued_by_that_part_only(tmp_path):
    def write_slowly():
        materializing.SAVE_EVERY_SECONDS = 0
        write(tmp_path, 1, 2, lambda row: time.sleep(0.2 if row < 150 else 600))

    with Child(write_slowly):
        wait_until(lambda: list(tmp_path.glob("name/*-progress")), "progress is saved")
    assert write(tmp_path, 0, 2) == (list(range(100)), None)
    computed, rows = write(tmp_path, 1, 2)
    assert computed[0] > 100
    assert rows == list(range(200))
    assert_only_the_snapshot_remains(tmp_path / "name", runs=2)


def test_parts_may_be_empty_and_differ_in_compression(tmp_path):
    for part, (count, compression) in enumerate([(0, None), (3, "GZIP"), (0, "AUTO"), (2, None)]):
        rows = tf.data.Dataset.range(count)
        snap = tdb.materialize(rows, tmp_path, compression, key="name", part=part, num_parts=4)
    assert snap[:].numpy().tolist() == [0, 1, 2, 0, 1]


def test_parts_of_another_count_are_not_mixed_in(tmp_path):
    write(tmp_path, 1, 3)
    assert write(tmp_path, 0, 2)[1] is None
    assert write(tmp_path, 1, 2) == (list(range(100, 200)), list(range(200)))


@pytest.mark.parametrize(("written", "asked"), [(2, 3), (3, 2), (1, 2)])
def test_a_finished_key_refuses_another_number_of_parts(tmp_path, written, asked):
    for part in range(written):
        write(tmp_path, part, written)
    for part in range(asked):
        with pytest.raises(ValueError, match=f"finished with num_parts={written}"):
            write(tmp_path, part, asked)
    assert write(tmp_path, 0, written) == write(tmp_path, 0, 1) == ([], [*range(100 * written)])
    assert_only_the_snapshot_remains(tmp_path / "name", runs=written)


def test_a_released_snapshot_knows_its_number_of_parts():
    stored = Path(__file__).parents[1] / "released/0.1/files/snapshots"
    counts = [tdb.Snapshot.open(stored / key).num_parts for key in ("parts", "shards", "GZIP")]
    assert counts == [2, 1, 1]


def test_a_part_of_another_spec_is_refused_and_can_be_redone(tmp_path):
    write(tmp_path, 0, 2)
    text = tf.data.Dataset.from_tensor_slices(["a"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="different element specs"):
        tdb.materialize(text, tmp_path, key="name", part=1, num_parts=2)
    assert write(tmp_path, 1, 2)[1] == list(range(200))


@pytest.mark.parametrize(
    "arguments",
    [{"num_parts": 2}, {"key": "a", "part": 2, "num_parts": 2}, {"key": "a", "num_parts": 0}],
)
def test_bad_parts_are_refused(arguments, tmp_path):
    with pytest.raises(ValueError, match=r"[Pp]art"):
        tdb.materialize(tf.data.Dataset.range(3), tmp_path, **arguments)
