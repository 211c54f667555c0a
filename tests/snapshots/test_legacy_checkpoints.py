"""`legacy_snapshot` resumes exactly, eagerly and with a v1 Saver."""

import contextlib
import functools

import pytest
import tensorflow as tf

from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step
from tests.snapshots.legacy_runs import files_per_run, numbers, take

ROWS = list(range(200))


@contextlib.contextmanager
def eager(make, prefix):
    """Gives (rows, save, restore) for a new iterator."""
    rows = iter(make())
    checkpoint = tf.train.Checkpoint(rows=rows)
    yield rows, lambda: checkpoint.write(prefix), lambda: checkpoint.read(prefix).assert_consumed()


@contextlib.contextmanager
def with_saver(make, prefix):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        iterator = v1.data.make_initializable_iterator(make())
        following = iterator.get_next()
        saver = v1.train.Saver([tf.data.experimental.make_saveable_from_iterator(iterator)])

    def rows():
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                yield session.run(following)

    def save():
        with graph.as_default():
            saver.save(session, prefix, write_meta_graph=False)

    def restore():
        with graph.as_default():
            saver.restore(session, prefix)

    with contextlib.closing(v1.Session(graph=graph)) as session:
        session.run(iterator.initializer)
        yield rows(), save, restore


@pytest.fixture(params=[eager, with_saver])
def start(request, tmp_path):
    return functools.partial(request.param, prefix=str(tmp_path / "saved"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshots"


@pytest.mark.parametrize("ran_on", [0, 60, 180])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shard_size_bytes": 10, "num_writer_threads": 1},
        {"shard_size_bytes": 100, "num_writer_threads": 4, "compression": "GZIP"},
        {"shard_size_bytes": 100, "pending_snapshot_expiry_seconds": 0},
        {"shard_size_bytes": 100, "mode": "write"},
        {"shard_size_bytes": 100, "snapshot_name": "x"},
    ],
    ids=str,
)
def test_a_restored_writer_finishes_its_own_run(arguments, ran_on, start, path):
    make = functools.partial(numbers, path, 200, **arguments)
    with start(make) as (rows, save, _):
        assert take(rows, 20) == ROWS[:20]
        save()
        take(rows, ran_on)
    with start(make) as (rows, _, restore):
        restore()
        assert take(rows) == ROWS[20:]
    assert len(files_per_run(path)) == 1
    assert take(make(mode="read")) == ROWS


def test_a_writer_that_is_stopped_again_and_again(start, path):
    make = functools.partial(numbers, path, 200, shard_size_bytes=100)
    seen = []
    for stop, count in enumerate([0, 1, 13, 0, 100, 85, 1]):
        with start(make) as (rows, save, restore):
            if stop:
                restore()
            seen += take(rows, count)
            save()
    assert seen == take(make(mode="read")) == ROWS
    assert len(files_per_run(path)) == 1


@pytest.mark.parametrize("first_to_finish", [0, 1])
def test_the_saved_writer_may_run_on_beside_the_restored_one(first_to_finish, start, path):
    make = functools.partial(numbers, path, 200, shard_size_bytes=100)
    with start(make) as (saved, save, _), start(make) as (restored, _, restore):
        take(saved, 20)
        save()
        restore()
        pairs = [take(saved, 1) + take(restored, 1) for _ in range(50)]
        assert pairs == [[row, row] for row in ROWS[20:70]]
        for rows in (restored, saved) if first_to_finish else (saved, restored):
            assert take(rows) == ROWS[70:]
    assert len(files_per_run(path)) == 1
    assert take(make(mode="read")) == ROWS


def test_a_restored_writer_replaces_a_named_run(start, path):
    take(numbers(path, 5, snapshot_name="x"))
    make = functools.partial(numbers, path, 200, snapshot_name="x", mode="write")
    with start(make) as (rows, save, _):
        take(rows, 20)
        save()
    assert take(make(mode="read")) == ROWS[:5]
    with start(make) as (rows, _, restore):
        restore()
        assert take(rows) == ROWS[20:]
    assert files_per_run(path) == [2]
    assert take(make(mode="read")) == ROWS


def test_a_pass_that_hands_through_resumes_without_writing(start, path):
    make = functools.partial(numbers, path, 200)
    take(make(), 1)
    with start(make) as (rows, save, _):
        take(rows, 20)
        save()
    with start(make) as (rows, _, restore):
        restore()
        assert take(rows) == ROWS[20:]
    assert files_per_run(path) == [1]


@pytest.mark.parametrize("shuffle", [{}, {"shuffle_seed": 3}, {"shuffle_seed": None}], ids=str)
def test_a_reader_goes_on_at_row_100_of_the_second_epoch(shuffle, start, path):
    def make():
        arguments = {"shard_size_bytes": 100, "shuffle_on_read": bool(shuffle), **shuffle}
        return numbers(path, 200, **arguments).repeat(2)

    with start(make) as (rows, save, _):
        before = take(rows, 300)
        save()
        rest = take(rows)
    with start(make) as (rows, _, restore):
        restore()
        assert take(rows) == rest
    assert (sorted if shuffle else list)(before[200:] + rest) == ROWS
    assert len(files_per_run(path)) == 1


def test_a_reader_resumes_at_every_step(path, tmp_path):
    make = functools.partial(numbers, path, 7, shard_size_bytes=10, num_reader_threads=2)
    take(make())
    assert_resumes_at_every_step(lambda: iter(make().repeat(2)), tmp_path)


def test_a_writer_resumes_in_another_process(start, path):
    make = functools.partial(numbers, path, 200, shard_size_bytes=100)

    def begin():
        with start(make) as (rows, save, _):
            take(rows, 20)
            save()
            take(rows, 60)

    in_new_process(begin)
    with start(make) as (rows, _, restore):
        restore()
        assert take(rows) == ROWS[20:]
    assert len(files_per_run(path)) == 1
    assert take(make(mode="read")) == ROWS
