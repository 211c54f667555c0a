"""Whichever call fails, the error is loud or the rows are right, and nothing saved is lost."""

import errno
import itertools
import os
import shutil
import time

import pyarrow as pa
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.faults.injection import Fault, sweep
from tests.resuming import plain
from tests.snapshots.on_disk import data_files, is_finished, key_folder, rows_of, runs, stored_rows
from tests.snapshots.test_retries import READERS, one_by_one, stored

Dataset = tf.data.Dataset
ROWS = [*range(12)]
WRITING_CALLS = {"open", "write", "close", "fsync", "rename", "mkdir", "list", "stat", "flock"}


def kinds_of(faults):
    return {fault.struck for fault in faults}


def reset(folder, original=None):
    shutil.rmtree(folder, ignore_errors=True)
    if original is not None:
        shutil.copytree(original, folder)


def forget(path):
    """Has the snapshot opened anew. touch() would not, twice within a tick of the clock."""
    metadata = key_folder(path) / "snapshot.metadata"
    os.utime(metadata, (0, metadata.stat().st_mtime - 1))


def draw_on(iterator, seen):
    for element in iterator:
        seen.append(plain(element))


@pytest.mark.parametrize(
    ("way", "stride"), [("snapshot", 1), ("legacy_snapshot", 3), ("materialize", 5), ("parts", 9)]
)
def test_writing(with_shim, tmp_path, way, stride):
    def check():
        rows, folder = Dataset.range(12), tmp_path / "s"
        halves = [Dataset.range(6), Dataset.range(6, 12)]
        passes = {
            "snapshot": rows.apply(tdb.snapshot(folder, key="k")),
            "legacy_snapshot": rows.apply(
                tdb.legacy_snapshot(folder, snapshot_name="k", pending_snapshot_expiry_seconds=0)
            ),
        }

        def write():
            if way == "materialize":
                assert len(tdb.materialize(rows, folder, key="k")) == len(ROWS)
            elif way == "parts":
                for part, half in enumerate(halves):
                    snap = tdb.materialize(half, folder, key="k", part=part, num_parts=2)
                assert len(snap) == len(ROWS)
            else:
                assert rows_of(passes[way]) == ROWS

        def trial(fault):
            reset(folder)
            with fault.caught_under(folder):
                write()
            assert fault.error or is_finished(folder)
            write()
            assert rows_of(tdb.Snapshot.open(next(folder.glob("*/"))).dataset(12)) == [ROWS]

        return sweep(trial, stride, misleading_too=False)

    kinds = kinds_of(with_shim(check))
    assert kinds >= WRITING_CALLS if stride == 1 else len(kinds) >= 4


@pytest.mark.parametrize("way", ["table", "stream"])
def test_writing_a_table_and_labelling_it(with_shim, tmp_path, way):
    def check():
        from tf_databuf.snapshots.writing import materializing
        from tf_databuf.tables import source

        materializing.SAVE_EVERY_SECONDS, source.BATCH_ROWS = 0, 8
        table, folder = pa.table({"n": ROWS}), tmp_path / "s"

        def write(name):
            snap = tdb.materialize(
                table if way == "table" else table.to_reader(), folder, name=name
            )
            assert (len(snap), snap.name) == (len(ROWS), name)
            return snap

        def trial(fault):
            reset(folder)
            with fault.caught_under(folder):
                write("first")
                write("second")
            assert write("second").to_arrow() == table

        return sweep(trial, misleading_too=False)

    assert kinds_of(with_shim(check)) >= WRITING_CALLS


def test_a_whole_snapshot_out_of_reach_is_not_one_that_lacks_parts(with_shim, tmp_path):
    def check():
        def write(part):
            return tdb.materialize(Dataset.range(6), tmp_path, key="k", part=part, num_parts=2)

        def trial(fault):
            with fault.caught_under(tmp_path):
                assert len(write(1)) == 12

        assert write(0) is None and len(write(1)) == 12
        return sweep(trial)

    assert "stat" in kinds_of(with_shim(check))


class Stopped:
    """A materialize that has saved, and then failed. It saves again as it is continued."""

    def __init__(self, path):
        from tf_databuf.snapshots.writing import materializing

        materializing.SAVE_EVERY_SECONDS = 0
        self.folder, self.original = path / "s", path / "original"
        self.made, self.slow, self.last = [], {2, 3}, 5
        self._rows = Dataset.range(12).map(
            lambda i: tf.numpy_function(self._make, [i], tf.int64, stateful=False)
        )
        with pytest.raises(tf.errors.UnknownError, match="stopped"):
            self.write()
        self.folder.rename(self.original)
        self.slow, self.last = set(), len(ROWS)

    def _make(self, row):
        if row > self.last:
            raise RuntimeError("stopped")
        time.sleep(0.101 * (row in self.slow))  # It reports, and may save, ten times a second.
        self.made.append(int(row))
        return row

    def write(self):
        return tdb.materialize(self._rows, self.folder, key="k")


@pytest.mark.parametrize("saves_again", [False, True])
def test_a_continued_materialize_keeps_its_progress(with_shim, tmp_path, saves_again):
    def check():
        stopped = Stopped(tmp_path)
        stopped.slow = {6, 7} if saves_again else set()

        def trial(fault):
            reset(stopped.folder, stopped.original)
            stopped.made.clear()
            fault.kinds = "write close rename" if saves_again else ""
            with fault.caught_under(stopped.folder):
                stopped.write()
            assert rows_of(stopped.write()) == ROWS
            assert min(stopped.made) > 0

        return sweep(trial, misleading_too=False)

    assert kinds_of(with_shim(check)) >= {"write", "close", "rename"}


def test_a_restored_writer_keeps_its_run(with_shim, tmp_path):
    def check():
        folder, original = tmp_path / "s", tmp_path / "original"
        dataset = Dataset.range(12).apply(tdb.snapshot(folder, key="k"))
        first = iter(dataset)
        head = [plain(row) for row in itertools.islice(first, 5)]
        saved = tf.train.Checkpoint(iterator=first).write(tmp_path / "saved")
        del first
        run = runs(folder)[0]
        folder.rename(original)

        def finish():
            iterator = iter(dataset)
            tf.train.Checkpoint(iterator=iterator).read(saved)
            assert head + rows_of(iterator) == ROWS

        def trial(fault):
            reset(folder, original)
            with fault.caught_under(f"{folder}/"):
                finish()
            if fault.error:
                finish()
            assert stored_rows(folder) == ROWS
            assert runs(folder) == [run]

        return sweep(trial, misleading_too=False)

    assert kinds_of(with_shim(check)) >= WRITING_CALLS - {"rename"}


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("reader", ["dataset", "snapshot", "reader_func", "bucketed"])
def test_a_retry_after_a_fault_gives_the_same_batch(with_shim, tmp_path, reader, mapped):
    def check():
        rows_of(stored(tmp_path))
        dataset = READERS[reader](tmp_path)
        whole = rows_of(dataset)

        def trial(fault):
            fault.unmappable = not mapped
            iterator, seen = iter(dataset), []
            forget(tmp_path)
            for _ in range(2):
                with fault.caught_under(tmp_path):
                    draw_on(iterator, seen)
            try:
                draw_on(iterator, seen)
            except tf.errors.FailedPreconditionError as error:
                assert reader == "reader_func" and "dropped a shard" in error.message
                assert seen == whole[: len(seen)]
            else:
                assert seen == whole

        return sweep(trial)

    assert kinds_of(with_shim(check)) >= {"open", "stat", "mmap" if mapped else "read"}


@pytest.mark.parametrize("reader", ["dataset", "snapshot"])
def test_a_fault_that_lasts_skips_nothing_unless_errors_are_ignored(with_shim, tmp_path, reader):
    def check():
        rows_of(stored(tmp_path))
        dataset = READERS[reader](tmp_path)
        whole, file = rows_of(dataset), data_files(tmp_path)[1]
        forget(tmp_path)
        iterator, seen = iter(dataset), []
        with Fault(errno.EIO, kinds="open").under(file):
            for _ in range(150):
                with pytest.raises(tf.errors.UnknownError, match="Input/output error"):
                    draw_on(iterator, seen)
            assert rows_of(dataset.ignore_errors()) == whole[:2] + whole[6:]
        assert seen + rows_of(iterator) == whole

    with_shim(check)


def test_a_reader_func_reads_the_metadata_no_more_often_for_more_shards(with_shim, tmp_path):
    def reads(shards):
        folder = tmp_path / str(shards)
        store = tdb.snapshot(folder, shard_func=lambda i: i % shards, reader_func=one_by_one)
        rows_of(rows := Dataset.range(60).apply(store))
        with (counter := Fault(0, count=0, kinds="open")).under(
            key_folder(folder) / "snapshot.metadata"
        ):
            assert sorted(rows_of(rows)) == [*range(60)]
        return counter.calls

    few, many = with_shim(lambda: (reads(2), reads(60)))
    assert few == many > 0


def test_a_split_that_failed_is_read_again(with_shim, tmp_path):
    """The worker is in this process, and its client asks on after an error."""

    def check():
        rows_of(stored(tmp_path))
        service = tf.data.experimental.service
        dispatcher = service.DispatchServer()
        address = f"127.0.0.1:{dispatcher.target.rpartition(':')[2]}"
        worker = service.WorkerServer(service.WorkerConfig(address, "127.0.0.1:%port%"))
        dataset = READERS["dataset"](tmp_path).ignore_errors()
        distribute = service.distribute(
            service.ShardingPolicy.DYNAMIC, f"grpc://{address}", data_transfer_protocol="grpc"
        )
        fault = Fault(errno.EMFILE, count=2, kinds="open")
        forget(tmp_path)
        with fault.under(data_files(tmp_path)[1]):
            seen = [i for batch in rows_of(dataset.apply(distribute)) for i in batch["id"]]
        del worker
        return sorted(seen), fault.struck

    assert with_shim(check) == ([*range(60)], "open")


def test_a_stale_source_is_no_lost_race(with_shim, tmp_path):
    def check():
        (tmp_path / "source").write_text("a\nb\n")
        rows = tf.data.TextLineDataset(str(tmp_path / "source"))
        with Fault(errno.ESTALE, kinds="read").under(tmp_path / "source"):
            for parts in (1, 2):
                with pytest.raises(tf.errors.AbortedError, match="Stale"):
                    tdb.materialize(rows, tmp_path / "s", key=f"k{parts}", num_parts=parts)

    with_shim(check)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_a_mounted_bucket_works_or_is_refused_before_the_pass(with_shim, tmp_path, number):
    def check():
        made = []
        rows = Dataset.range(12).map(
            lambda i: tf.numpy_function(lambda i: made.append(i) or i, [i], tf.int64)
        )
        with Fault(number, kinds="fsync link rename").under(tmp_path):
            with pytest.raises(tf.errors.UnimplementedError, match="can be renamed"):
                tdb.materialize(rows, tmp_path, key="k")
            with pytest.raises(tf.errors.UnimplementedError, match="can be renamed"):
                next(iter(rows.apply(tdb.snapshot(tmp_path, key="k"))))
        assert made == [*tmp_path.iterdir()] == []
        with Fault(number, kinds="fsync link mmap").under(tmp_path):
            assert rows_of(tdb.materialize(rows, tmp_path, key="k")) == ROWS

    with_shim(check)
