"""Iterators over snapshots continue with exactly the next row."""

import itertools
import os
import shutil

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step, plain
from tests.snapshots.on_disk import data_files, is_finished, metadata, rows_of, runs, stored_rows

Dataset = tf.data.Dataset


def take(iterator, count):
    return [plain(element) for element in itertools.islice(iterator, count)]


def save(iterator, path):
    return tf.train.Checkpoint(iterator=iterator).write(str(path))


def restored(dataset, path):
    iterator = iter(dataset)
    tf.train.Checkpoint(iterator=iterator).read(str(path)).assert_consumed()
    return iterator


def symbolic(dataset):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    return dataset.with_options(options)


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return tdb.materialize(Dataset.range(23), tmp_path_factory.mktemp("snap"))


READERS = {
    "rows": lambda snap: snap.dataset(),
    "epochs": lambda snap: snap.dataset(5, shuffle=True, num_epochs=3, with_seeds=True),
    "repeat": lambda snap: snap.dataset(5, shuffle=True).repeat(3),
    "batch and repeat": lambda snap: snap.dataset(shuffle=True).map(tf.square).batch(9).repeat(4),
    "batch and repeat for ever": lambda snap: (
        snap.dataset(shuffle=True, num_epochs=2).batch(30).repeat().take(7)
    ),
    "as an element": lambda snap: (
        Dataset.from_tensors(snap.dataset(12, shuffle=True)).flat_map(lambda d: d).repeat(3)
    ),
    "window": lambda snap: snap.dataset(4, True, epoch=2, shuffle_window=64, num_shards=2),
    "prefetch": lambda snap: snap.dataset(5, shuffle=True).repeat(2).map(tf.square).prefetch(3),
    "symbolic": lambda snap: symbolic(snap.dataset(5, True).repeat(3).map(tf.square).prefetch(3)),
}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_resumes_at_every_step(snap, tmp_path, name):
    assert_resumes_at_every_step(lambda: iter(READERS[name](snap)), tmp_path)


def shuffled_rows():
    return Dataset.range(9).shuffle(9, seed=1).map(lambda i: (i, tf.range(i)))


PASSES = {
    "rows": lambda path: shuffled_rows().apply(tdb.snapshot(path)),
    "batches": lambda path: shuffled_rows().apply(tdb.snapshot(path, "GZIP")).padded_batch(2),
    "unknown length": lambda path: (
        Dataset.range(9).filter(lambda i: i > 3).apply(tdb.snapshot(path))
    ),
    "functions": lambda path: Dataset.range(7).apply(
        tdb.snapshot(
            path,
            shard_func=lambda i: i % 3,
            reader_func=lambda shards: shards.shuffle(3, seed=0).flat_map(lambda shard: shard),
        )
    ),
}


@pytest.mark.parametrize("name", PASSES)
def test_a_snapshot_resumes_at_every_step_of_writing_and_reading(tmp_path, name):
    """The first process has been killed, a little after it saved."""
    unbroken = rows_of(PASSES[name](tmp_path / "unbroken").repeat(2))
    for step in range(len(unbroken) + 1):
        path = tmp_path / str(step)
        iterator = iter(PASSES[name](path).repeat(2))
        take(iterator, step)
        checkpoint = save(iterator, tmp_path / "checkpoint")
        take(iterator, step % 2)
        del iterator
        assert rows_of(restored(PASSES[name](path).repeat(2), checkpoint)) == unbroken[step:]
        assert stored_rows(path) == stored_rows(tmp_path / "unbroken")
        assert len(runs(path)) == 1


def test_a_new_process_continues_a_writer_and_then_a_reader(tmp_path):
    def build():
        return Dataset.range(100).apply(tdb.snapshot(tmp_path / "s")).repeat(3)

    def advance(count):
        iterator = restored(build(), tmp_path / "c")
        rows = take(iterator, count)
        save(iterator, tmp_path / "c")
        take(iterator, 7)
        return rows

    save(iter(build()), tmp_path / "c")
    rows = [row for count in (30, 30, 90, 150) for row in in_new_process(advance, count)]
    assert rows == [*range(100)] * 3
    assert stored_rows(tmp_path / "s") == [*range(100)]


def test_a_saved_writer_restores_any_number_of_times_and_stores_each_row_once(tmp_path):
    path = tmp_path / "s"
    dataset = Dataset.range(60).apply(tdb.snapshot(path))
    original = iter(dataset)
    take(original, 20)
    checkpoint = save(original, tmp_path / "c")
    assert take(restored(dataset, checkpoint), 10) == [*range(20, 30)]

    copies = [original, restored(dataset, checkpoint), restored(dataset, checkpoint)]
    for row in range(20, 60):
        assert [int(next(copy)) for copy in copies] == [row] * 3
        if row == 40:
            save(copies[1], tmp_path / "later")
    assert rows_of(restored(dataset, checkpoint)) == [*range(20, 60)]
    assert rows_of(restored(dataset, tmp_path / "later")) == [*range(41, 60)]

    assert stored_rows(path) == [*range(60)]
    assert len(runs(path)) == 1
    assert len(data_files(path)) == len(metadata(path)["segments"])
    assert not list(path.rglob("*-tmp-*"))


@pytest.mark.parametrize("shard_func", [None, lambda line: tf.strings.length(line)])
def test_a_writer_that_went_on_to_finish_is_continued_from_its_snapshot(tmp_path, shard_func):
    def build():
        lines = tf.data.TextLineDataset(str(tmp_path / "lines"))
        return lines.apply(tdb.snapshot(tmp_path / "s", shard_func=shard_func)).batch(3)

    (tmp_path / "lines").write_text("".join(f"{i}\n" for i in range(14)))
    iterator = iter(build())
    take(iterator, 2)
    checkpoint, rest = save(iterator, tmp_path / "c"), rows_of(iterator)
    (tmp_path / "lines").unlink()
    iterator = restored(build(), checkpoint)
    assert take(iterator, 1) + rows_of(restored(build(), save(iterator, tmp_path / "d"))) == rest


def test_restoring_into_the_same_iterator_rewinds_it(tmp_path):
    iterator = iter(Dataset.range(10).apply(tdb.snapshot(tmp_path / "s")))
    take(iterator, 4)
    checkpoint = save(iterator, tmp_path / "c")
    take(iterator, 3)
    tf.train.Checkpoint(iterator=iterator).read(checkpoint)
    assert rows_of(iterator) == [*range(4, 10)]
    assert stored_rows(tmp_path / "s") == [*range(10)]


def test_a_saved_run_outlives_its_writer_and_the_next_ones_sweep(tmp_path):
    dataset = Dataset.range(10).apply(tdb.snapshot(tmp_path / "s"))
    iterator = iter(dataset)
    take(iterator, 4)
    checkpoint = save(iterator, tmp_path / "c")
    del iterator
    take(iter(dataset), 2)
    (run,) = runs(tmp_path / "s")
    rows_of(restored(dataset, checkpoint))
    assert metadata(tmp_path / "s")["runs"] == [run.name]


def test_a_writer_whose_run_is_gone_hands_the_rest_through_and_stores_nothing(tmp_path):
    dataset = Dataset.range(10).apply(tdb.snapshot(tmp_path / "s"))
    iterator = iter(dataset)
    take(iterator, 4)
    checkpoint = save(iterator, tmp_path / "c")
    del iterator
    data_files(tmp_path / "s")[0].unlink()
    assert rows_of(restored(dataset, checkpoint)) == [*range(4, 10)]
    assert not is_finished(tmp_path / "s")


@pytest.mark.parametrize("step", [3, 13])
def test_a_v1_saver_resumes_writing_and_reading(tmp_path, step):
    def run(count, resume):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            dataset = Dataset.range(10).apply(tdb.snapshot(tmp_path / "s")).repeat(2)
            iterator = v1.data.make_initializable_iterator(dataset)
            saver = v1.train.Saver([tf.data.experimental.make_saveable_from_iterator(iterator)])
            row = iterator.get_next()
            session.run(iterator.initializer)
            if resume:
                saver.restore(session, str(tmp_path / "c"))
            rows = [session.run(row) for _ in range(count)]
            saver.save(session, str(tmp_path / "c"))
            for _ in range(0 if resume else 4):
                session.run(row)
            return rows

    assert run(step, False) + in_new_process(run, 20 - step, True) == [*range(10)] * 2
    assert stored_rows(tmp_path / "s") == [*range(10)]


@pytest.mark.parametrize("step", [3, 503])
def test_a_snapshot_refuses_the_checkpoint_of_other_data(tmp_path, step):
    def build(first):
        return Dataset.range(first, first + 500).apply(tdb.snapshot(tmp_path / "s")).repeat(2)

    rows_of(build(1))
    iterator = iter(build(0))
    take(iterator, step)
    with pytest.raises(tf.errors.FailedPreconditionError, match="other data"):
        restored(build(1), save(iterator, tmp_path / "c"))


def test_a_reader_refuses_the_checkpoint_of_other_data_or_another_order(snap, tmp_path):
    iterator = iter(snap.dataset(2, shuffle=True))
    take(iterator, 3)
    checkpoint = save(iterator, tmp_path / "c")
    other = tdb.materialize(Dataset.range(1, 24), tmp_path / "other")
    for dataset in (other.dataset(2, True), snap.dataset(2), snap.dataset(2, True, seed=1)):
        with pytest.raises(tf.errors.FailedPreconditionError, match="other data or another order"):
            restored(dataset, checkpoint)


def test_a_reader_continues_on_the_same_rows_written_anew_elsewhere(tmp_path, monkeypatch):
    def build(path, compression):
        snap = tdb.materialize(Dataset.range(200), path, compression)
        return snap.dataset(8, shuffle=True, shuffle_window=256)

    iterator = iter(build(tmp_path / "a", None))
    take(iterator, 5)
    checkpoint, rest = save(iterator, tmp_path / "c"), rows_of(iterator)
    shutil.rmtree(tmp_path / "a")
    monkeypatch.setattr(os, "cpu_count", lambda: 5)
    assert rows_of(restored(build(tmp_path / "b", "GZIP"), checkpoint)) == rest


def test_a_readers_state_is_small_and_restoring_it_reads_nothing(tmp_path):
    snap = tdb.materialize(Dataset.range(100).map(lambda i: tf.fill([5000], i)), tmp_path / "s")
    for build in (lambda d: d, lambda d: symbolic(d.map(tf.square).prefetch(4))):
        iterator = iter(build(snap.dataset(10, shuffle=True, num_epochs=None)))
        take(iterator, 25)
        checkpoint = save(iterator, tmp_path / "c")
        assert os.path.getsize(f"{checkpoint}.data-00000-of-00001") < 1000
    del iterator
    iterator = iter(snap.dataset(10, shuffle=True))
    take(iterator, 9)
    checkpoint = save(iterator, tmp_path / "c")
    elsewhere = tdb.Snapshot.open(shutil.copytree(snap.path, tmp_path / "copy"))
    before = tdb.load_ops().databuf_bytes_loaded()
    restored(elsewhere.dataset(10, shuffle=True), checkpoint)
    assert tdb.load_ops().databuf_bytes_loaded() == before


def test_the_epoch_counter_is_saved_with_the_iterator(snap, tmp_path):
    dataset = snap.dataset(23, shuffle=True)
    rows_of(dataset)
    iterator = iter(dataset)
    rows_of(iterator)
    fresh = snap.dataset(23, shuffle=True)
    assert rows_of(restored(fresh, save(iterator, tmp_path / "c"))) == []
    assert rows_of(fresh) == rows_of(snap.dataset(23, shuffle=True, epoch=2))


@pytest.mark.parametrize(("steps", "lost"), [(0, False), (1, False), (2, True)])
def test_an_epoch_counter_that_a_later_stage_dropped_is_reported(
    snap, tmp_path, capfd, steps, lost
):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # It would reach the end early.
    first, fresh = (snap.dataset(shuffle=True).batch(20).with_options(options) for _ in range(2))
    iterator = iter(first)
    take(iterator, steps)
    rows_of(restored(fresh, save(iterator, tmp_path / "c")))
    rows_of(fresh)
    assert ("no epoch counter" in capfd.readouterr().err) == lost


def test_symbolic_checkpoints_work_for_a_reading_pass_and_say_why_not_for_a_writing_one(tmp_path):
    dataset = symbolic(Dataset.range(6).apply(tdb.snapshot(tmp_path / "s")).batch(2).prefetch(1))
    iterator = iter(dataset)
    next(iterator)
    with pytest.raises(tf.errors.UnimplementedError, match=r"tdb\.materialize"):
        save(iterator, tmp_path / "c")
    rows_of(iterator)
    assert_resumes_at_every_step(lambda: iter(dataset), tmp_path)


@pytest.mark.parametrize("window", [0, 160])
@pytest.mark.parametrize(("batch_size", "workers"), [(6, 2), (4, 3), (5, 2)])
@pytest.mark.parametrize(
    "wrap", [lambda d: d, lambda d: symbolic(d.prefetch(2))], ids=["bare", "symbolic"]
)
def test_four_workers_resume_as_two_or_three(tmp_path, window, batch_size, workers, wrap):
    snap = tdb.materialize(Dataset.range(100), tmp_path / "s")

    def share(size, index, count):
        order = {"shuffle": True, "epoch": 0, "shuffle_window": window}
        return wrap(snap.dataset(size, shard_index=index, num_shards=count, **order))

    def joined(shares):
        return [sorted(itertools.chain(*step)) for step in zip(*shares, strict=True)]

    old = [iter(share(3, index, 4)) for index in range(4)]
    before = joined([take(iterator, 3) for iterator in old])
    checkpoint = save(old[3], tmp_path / "c")
    new = [restored(share(batch_size, index, workers), checkpoint) for index in range(workers)]
    after = joined(map(rows_of, new))
    assert sorted(itertools.chain(*before, *after)) == [*range(100)]
    if batch_size * workers == 12:
        assert after == joined(map(rows_of, old))


def test_a_ragged_reader_restores_at_another_batch_size(tmp_path):
    snap = tdb.materialize(Dataset.range(20).map(tf.range), tmp_path / "s")
    take(iterator := iter(snap.dataset(8, ragged=True)), 1)
    rest = rows_of(restored(snap.dataset(4, ragged=True), save(iterator, tmp_path / "c")))
    assert rest == [[[*range(n)] for n in range(first, first + 4)] for first in (8, 12, 16)]


def test_a_ragged_reader_that_ran_ahead_as_in_release_0_1_restores(tmp_path):
    snap = tdb.materialize(Dataset.range(20).map(tf.range), tmp_path / "s")
    batches = snap.dataset(4, ragged=True)
    take(iterator := Dataset.__iter__(batches), 2)
    assert rows_of(restored(batches, save(iterator, tmp_path / "c"))) == rows_of(batches)[2:]


def test_buffered_batches_keep_a_checkpoint_from_another_batch_size(snap, tmp_path):
    iterator = iter(snap.dataset(2).prefetch(2))
    next(iterator)
    with pytest.raises(tf.errors.FailedPreconditionError, match="symbolic"):
        restored(snap.dataset(3).prefetch(2), save(iterator, tmp_path / "c"))
