"""Writers that are killed, and writers that meet."""

import itertools
import os
import random
import signal
import struct
import time

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, in_new_process, wait_until
from tests.snapshots.on_disk import (
    data_files,
    is_finished,
    key_folder,
    metadata,
    rows_of,
    runs,
    stored_rows,
)
from tests.snapshots.test_format import crc32c

Dataset = tf.data.Dataset


def save_at_every_chance():
    from tf_databuf.snapshots.writing import materializing

    materializing.SAVE_EVERY_SECONDS = 0


def dying_once_saved(path, made):
    """A slow function of a row that notes its calls, and kills the first process to have saved."""

    def work(row):
        first_life = not (path / "died").exists()
        if first_life and row > 2 and any(path.glob("s/*/*-tmp-progress")):
            (path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.03 * first_life)
        made.append(int(row))
        return row

    return work


@pytest.mark.parametrize("buffered", [False, True])
def test_a_killed_materialize_continues_where_it_had_saved(tmp_path, buffered):
    def write():
        save_at_every_chance()
        made = []
        work = dying_once_saved(tmp_path, made)
        rows = Dataset.range(500).map(
            lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False)
        )
        if buffered:
            options = tf.data.Options()
            options.experimental_symbolic_checkpoint = True
            rows = rows.batch(2).prefetch(3).unbatch().with_options(options)
        return rows_of(tdb.materialize(rows, tmp_path / "s", key="k")), sorted(made)

    with Child(write) as child:
        assert child.exit_code() == -signal.SIGKILL
    rows, made = in_new_process(write)
    assert rows == [*range(500)]
    assert made[0] > 0
    assert made == [*range(made[0], 500)]
    assert len(runs(tmp_path / "s")) == 1
    assert not list((tmp_path / "s").rglob("*-tmp-*"))


@pytest.mark.parametrize("obstacle", ["GeneratorDataset", "RandomUniform", "PyFunc", "mixture"])
def test_an_input_that_cannot_be_saved_starts_over_and_says_why(tmp_path, obstacle):
    def write():
        save_at_every_chance()
        made, notices = [], []
        work = dying_once_saved(tmp_path, made)
        if obstacle == "GeneratorDataset":
            spec = tf.TensorSpec([], tf.int64)
            rows = Dataset.from_generator(lambda: map(work, range(200)), output_signature=spec)
        elif obstacle == "mixture":
            inputs = [Dataset.range(0), Dataset.range(200)]
            rows = Dataset.choose_from_datasets(inputs, Dataset.range(2).repeat(), False)
            rows = rows.map(lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False))
        elif obstacle == "PyFunc":
            rows = Dataset.range(200).map(lambda i: tf.numpy_function(work, [i], tf.int64))
        else:
            rows = Dataset.range(200).map(lambda i: i + tf.random.uniform([], 0, 1, tf.int64))
            rows = rows.map(lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False))
        from absl import logging

        logging.warning = lambda text, *values: notices.append(text % values)
        return rows_of(tdb.materialize(rows, tmp_path / "s", key="k")), sorted(made), notices

    with Child(write) as child:
        assert child.exit_code() == -signal.SIGKILL
    rows, made, notices = in_new_process(write)
    assert rows == made == [*range(200)]
    assert "starts over" in notices[0]
    assert obstacle in notices[0]
    assert len(runs(tmp_path / "s")) == 1


@pytest.mark.parametrize(("version", "cause"), [(3, "a newer tf_databuf"), (None, "is damaged")])
def test_progress_that_cannot_be_read_is_not_continued(tmp_path, version, cause):
    def write():
        from absl import logging

        save_at_every_chance()
        made, notices = [], []
        logging.warning = lambda text, *values: notices.append(text % values)
        work = dying_once_saved(tmp_path, made)
        rows = Dataset.range(200).map(
            lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False)
        )
        return rows_of(tdb.materialize(rows, tmp_path / "s", key="k")), sorted(made), notices

    with Child(write) as child:
        assert child.exit_code() == -signal.SIGKILL
    (note,) = tmp_path.glob("s/*/*-tmp-progress")
    saved = note.read_bytes()
    assert saved[:8] == struct.pack("<II", crc32c(saved[4:]), 2)
    newer = struct.pack("<I", version or 1) + saved[8:]
    note.write_bytes(struct.pack("<I", crc32c(newer)) + newer if version else saved[:-1])
    rows, made, notices = in_new_process(write)
    assert rows == made == [*range(200)]
    assert cause in notices[0]


def test_writers_killed_at_random_moments_leave_the_snapshot_whole_or_absent(tmp_path):
    def build():
        return Dataset.range(60_000).shuffle(100, seed=3).map(lambda i: tf.fill([i % 50], i))

    def write(marker):
        save_at_every_chance()
        rows = build()
        tdb.load_ops()
        marker.touch()
        tdb.materialize(rows, tmp_path / "s")

    moments = random.Random(0)
    for attempt in range(8):
        marker = tmp_path / str(attempt)
        with Child(write, marker):
            wait_until(marker.exists, "the writer is ready")
            time.sleep(moments.uniform(0.05, 0.6))  # The moment of the kill, and no wait.
    snap = tdb.materialize(build(), tmp_path / "s")
    snap.verify()
    assert snap.identity == tdb.materialize(build(), tmp_path / "unbroken").identity
    assert len(runs(tmp_path / "s")) == 1


def test_the_next_writer_removes_a_dead_writers_run(tmp_path):
    def build():
        return Dataset.range(100).apply(tdb.snapshot(tmp_path))

    def die_writing():
        iterator = iter(build())
        rows_of(itertools.islice(iterator, 90))
        os.kill(os.getpid(), signal.SIGKILL)

    with Child(die_writing) as child:
        assert child.exit_code() == -signal.SIGKILL
    (dead,) = runs(tmp_path)
    assert rows_of(build().repeat(2)) == [*range(100)] * 2
    assert len(runs(tmp_path)) == 1
    assert not dead.exists()


def test_the_first_of_two_writers_wins_and_is_never_replaced(tmp_path):
    def writer(first):
        return iter(Dataset.range(first, first + 100).apply(tdb.snapshot(tmp_path, key="k")))

    slow, fast = writer(0), writer(500)
    assert (next(slow), next(fast)) == (0, 500)
    assert rows_of(fast) == [*range(501, 600)]
    reader, winner = writer(0), metadata(tmp_path)
    assert next(reader) == 500
    assert rows_of(slow) == [*range(1, 100)]
    del slow
    assert metadata(tmp_path) == winner
    assert rows_of(reader) == [*range(501, 600)]
    assert [bool(data_files(run)) for run in runs(tmp_path)] == [True, True]


def test_writers_in_several_processes_each_keep_a_run(tmp_path):
    def write():
        iterator = iter(Dataset.range(300).apply(tdb.snapshot(tmp_path)))
        first = int(next(iterator))
        wait_until(lambda: len(runs(tmp_path)) == 3, "all are writing")
        return [first, *rows_of(iterator)]

    with Child(write) as a, Child(write) as b, Child(write) as c:
        assert a.result() == b.result() == c.result() == [*range(300)]
    assert len(runs(tmp_path)) == 3
    assert stored_rows(tmp_path) == [*range(300)]


def test_ctrl_c_stops_materialize_and_the_next_call_continues(tmp_path):
    def interrupt_then_finish():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        save_at_every_chance()
        made = []

        def work(row):
            if "interrupted" not in made:
                time.sleep(0.03)
                if any(tmp_path.glob("*/*-tmp-progress")):
                    made.append("interrupted")
                    os.kill(os.getpid(), signal.SIGINT)
            made.append(int(row))
            return row

        rows = Dataset.range(5000).map(
            lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False)
        )
        with pytest.raises(KeyboardInterrupt) as kept:
            tdb.materialize(rows, tmp_path, key="k")
        assert not is_finished(tmp_path)
        assert kept.traceback
        tdb.materialize(rows, tmp_path, key="k")
        return made.count(0)

    assert in_new_process(interrupt_then_finish) == 1
    assert len(tdb.Snapshot.open(key_folder(tmp_path))) == 5000
