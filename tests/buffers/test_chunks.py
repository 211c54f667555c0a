"""Saves through `Checkpointer` and `fit` that write only the rows that are new."""

import contextlib
import copy
import errno
import resource
import shutil
import threading
import uuid
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buffers import episodes
from tests.buffers.rows import SPEC, ids_of, rows
from tests.buffers.test_actors import free_address
from tests.processes import DEADLINE_SECONDS, in_new_process
from tests.resuming import plain
from tests.training.runs import Listener, assert_resumes_from_every_save
from tests.training.test_checkpointer_background import full_disk
from tf_databuf.buffers import chunk_files, chunk_plan, frozen

KILOBYTE = tf.TensorSpec([125], tf.int64)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(frozen, "MIN_BYTES", 1)
    monkeypatch.setattr(chunk_plan, "MIN_CHUNK_BYTES", 900)


def kilobytes(first, count):
    return np.repeat(np.arange(first, first + count)[:, None], 125, axis=1)


def filled(count):
    buffer = tdb.DataBuffer(KILOBYTE, count, seed=0)
    buffer.add_batch(kilobytes(0, count))
    return buffer


def sizes(folder):
    return {file: file.stat().st_size for file in folder.rglob("*") if file.is_file()}


def chunks(folder):
    return set(folder.glob("buffer-chunks/*"))


def state(buffer):
    twin = copy.deepcopy(buffer)
    draws = twin.get_windows(9, 3, pad="start") if twin.count_windows(1) else ()
    return plain((twin.get_all(), draws, twin.count_transitions(2, {"obs": 2})))


@contextlib.contextmanager
def before_each_chunk(action):
    write = chunk_files.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunk_files, "write", lambda *arguments: (action(), write(*arguments))[1])
        yield


@pytest.mark.parametrize("seed", range(4))
def test_every_kept_checkpoint_holds_its_moment_under_random_calls(seed, tmp_path, small_chunks):
    random, pair = np.random.default_rng(seed), episodes.Pair(3, 40, alpha=0.5)
    saver, states = tdb.Checkpointer(tmp_path, buffer=pair.buffer), {}
    for step in range(25):
        for _ in range(random.choice([0, 1, 2, 12])):
            envs = random.choice(3, 8, p=[0.6, 0.35, 0.05])
            pair.add_random(random, envs, priorities=random.random(8))
        if (action := random.random()) < 0.1:
            pair.buffer.clear()
        elif action < 0.2:
            pair.buffer.end_episodes()
        elif action < 0.4 and states:  # From here on, the same numbers name other rows.
            saver.load(list(saver.checkpoints())[-1])
        states[step] = state(pair.buffer)
        saver.save(step, blocking=False)
        pair.add_random(random, random.integers(3, size=20))

        restored = tdb.TrajectoryBuffer(episodes.SPEC, **pair.arguments)
        loader = tdb.Checkpointer(tmp_path, buffer=restored)
        kept = list(loader.checkpoints())
        assert len(kept) == min(step + 1, 3)
        for checkpoint in kept[::2]:
            assert states[loader.load(checkpoint)] == state(restored)
    named = "".join(file.read_text() for file in tmp_path.glob("*.json"))
    assert all(file.name in named for file in chunks(tmp_path))


@pytest.mark.parametrize("num_envs", [1, 50])
def test_a_save_writes_little_more_than_what_is_new(num_envs, tmp_path):
    buffer = tdb.TrajectoryBuffer(KILOBYTE, num_envs, 20_000 // num_envs)
    random, saver = np.random.default_rng(0), tdb.Checkpointer(tmp_path, buffer=buffer)

    def add(count):
        envs = random.integers(num_envs, size=count)
        buffer.add_step(kilobytes(0, count), envs < 0, env_ids=envs)

    add(30_000)
    saver.save(0)
    for step in range(1, 30):
        if step == 15:  # A restored buffer shares the chunks that it was read from.
            buffer = tdb.TrajectoryBuffer(KILOBYTE, num_envs, 20_000 // num_envs)
            saver = tdb.Checkpointer(tmp_path, buffer=buffer)
            saver.load()
        before = sizes(tmp_path)
        add(200)
        saver.save(step)
        after = sizes(tmp_path)
        assert 200_000 < sum(after[file] for file in after.keys() - before) < 0.02 * 20e6
        assert sum(after.values()) < 1.15 * 20e6


def test_many_small_saves_make_few_files(tmp_path):
    buffer = filled(5000)
    saver = tdb.Checkpointer(tmp_path, max_to_keep=1, buffer=buffer)
    saver.save(0)
    first = len(chunks(tmp_path))
    for step in range(1, 40):
        buffer.add_batch(kilobytes(step, 1))
        saver.save(step)
    assert len(chunks(tmp_path)) <= first + 3


def test_a_chunk_has_a_largest_size(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_plan, "MAX_CHUNK_BYTES", 100_000)
    buffer = tdb.TrajectoryBuffer(KILOBYTE, 5000, 1)
    buffer.add_step(kilobytes(0, 5000), [False] * 5000)
    tdb.Checkpointer(tmp_path, buffer=buffer).save(0)
    assert {file.stat().st_size // 10_000 for file in chunks(tmp_path)} == {10}


@pytest.mark.parametrize(("count", "has_chunks"), [(4194, False), (4195, True)])
def test_a_plain_checkpoint_reads_what_a_checkpointer_wrote(count, has_chunks, tmp_path):
    buffer, restored = filled(count), tdb.DataBuffer(KILOBYTE, count)
    tdb.Checkpointer(tmp_path, buffer=buffer).save(1)
    assert bool(chunks(tmp_path)) == has_chunks
    tf.train.Checkpoint(buffer=restored).restore(tf.train.latest_checkpoint(tmp_path))
    assert np.array_equal(restored.get_all(), buffer.get_all())
    assert np.array_equal(restored.get_batch(9), buffer.get_batch(9))


def test_a_buffer_that_a_plain_checkpoint_restored_shares_those_chunks(tmp_path, monkeypatch):
    tdb.Checkpointer(tmp_path / "old", buffer=filled(5000)).save(1)
    folder, restored = shutil.move(tmp_path / "old", tmp_path / "new"), filled(5000)
    before = chunks(folder)
    monkeypatch.chdir(tmp_path)
    tf.train.Checkpoint(buffer=restored).restore(tf.train.latest_checkpoint("new"))
    tdb.Checkpointer(folder, buffer=restored).save(2)
    assert chunks(folder) == before


def test_a_moved_folder_loads_into_any_capacity(tmp_path):
    tdb.Checkpointer(tmp_path / "old", buffer=filled(5000)).save(1)
    folder = shutil.move(tmp_path / "old", tmp_path / "new[1]")
    for capacity in (10, 9000):
        restored = tdb.DataBuffer(KILOBYTE, capacity)
        saver = tdb.Checkpointer(folder, max_to_keep=1, buffer=restored)
        assert saver.load() == 1
        assert np.array_equal(restored.get_all(), kilobytes(0, 5000)[-capacity:])


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("how", ["at once", "later", "later by Checkpointer"])
def test_any_restore_finds_the_chunks_beside_the_checkpoint(how, carry, tmp_path):
    agent, restored = tf.Module(), tdb.DataBuffer(KILOBYTE, 5000)
    agent.buffer = filled(5000)
    saver = tdb.Checkpointer(tmp_path / "old", max_to_keep=1, agent=agent)
    saver.save(1)
    path = tf.train.latest_checkpoint(carry(tmp_path / "old", tmp_path / "new"))
    agent.buffer.add_batch(kilobytes(5000, 5000))
    saver.save(2)  # Now the first folder has none of those chunks.

    agent = tf.Module()
    if how == "at once":
        agent.buffer = restored
    if how == "later by Checkpointer":
        tdb.Checkpointer(tmp_path / "new", agent=agent).load()
    else:
        tf.train.Checkpoint(agent=agent).restore(path)
    agent.buffer = restored
    assert np.array_equal(restored.get_all(), kilobytes(0, 5000))


def test_a_checkpoint_copied_without_its_chunks_needs_the_first_folder(tmp_path):
    tdb.Checkpointer(tmp_path / "run", buffer=filled(5000)).save(1)
    shutil.copytree(tmp_path / "run", tmp_path / "best", ignore=shutil.ignore_patterns("buffer-*"))
    restored, path = tdb.DataBuffer(KILOBYTE, 5000), tf.train.latest_checkpoint(tmp_path / "best")
    tf.train.Checkpoint(buffer=restored).restore(path)
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(tf.errors.NotFoundError, match="together with the folder buffer-chunks"):
        tf.train.Checkpoint(buffer=restored).restore(path)
    assert np.array_equal(restored.get_all(), kilobytes(0, 5000))


@pytest.mark.parametrize("count", [10, 5000])
def test_a_save_that_a_restore_sets_off_holds_the_rows(count, tmp_path):
    class BacksUp(tf.train.experimental.PythonState):
        def serialize(self):
            return ""

        def deserialize(self, _):
            tdb.Checkpointer(tmp_path / "backup", buffer=filled(count)).save(1)

    checkpoint, restored = tf.train.Checkpoint(hook=BacksUp()), tdb.DataBuffer(KILOBYTE, count)
    checkpoint.restore(checkpoint.save(tmp_path / "hook"))
    assert tdb.Checkpointer(tmp_path / "backup", buffer=restored).load() == 1
    assert np.array_equal(restored.get_all(), kilobytes(0, count))


def test_a_buffer_loads_beside_a_variable_on_another_task(tmp_path):
    def saves_and_loads():
        server = tf.distribute.Server({"ps": [address := free_address()]})
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"ps": [address]}))
        with tf.device("/job:ps/task:0/device:CPU:0"):
            weight = tf.Variable(3.0)
        with tf.device("/job:localhost"):
            small, large = filled(10), filled(5000)
            saver = tdb.Checkpointer(tmp_path, weight=weight, small=small, large=large)
            saver.save(1)
            weight.assign(0.0)
            small.clear()
            large.clear()
            assert saver.load() == 1
            assert float(weight) == 3
            assert np.array_equal(small.get_all(), kilobytes(0, 10))
            assert np.array_equal(large.get_all(), kilobytes(0, 5000))
        del server

    in_new_process(saves_and_loads)


def test_a_url_holds_chunks_too(small_chunks):
    folder, buffer = f"ram://{uuid.uuid4().hex}/run", tdb.DataBuffer(SPEC, 99)
    for step in range(3):
        buffer.add_batch(rows(range(50 * step, 50 * step + 50)))
        tdb.Checkpointer(folder, max_to_keep=1, buffer=buffer).save(step)
    restored = tdb.DataBuffer(SPEC, 99)
    assert tdb.Checkpointer(folder, buffer=restored).load() == 2
    assert ids_of(restored.get_all()) == list(range(51, 150))


@pytest.mark.parametrize("clears", [False, True])
def test_adds_and_draws_go_on_during_a_save_and_stay_out_of_it(clears, tmp_path):
    buffer, go = filled(5000), threading.Event()
    twin, saver = copy.deepcopy(buffer), tdb.Checkpointer(tmp_path, buffer=buffer)
    with before_each_chunk(lambda: go.wait(DEADLINE_SECONDS)):
        saver.save(1, blocking=False)
        for first in range(5000, 17_000, 3000):
            buffer.add_batch(kilobytes(first, 3000))
            buffer.get_batch(5)
            if clears:
                buffer.clear()
        go.set()
        assert saver.load() == 1
    assert np.array_equal(buffer.get_all(), twin.get_all())
    assert np.array_equal(buffer.get_batch(9), twin.get_batch(9))


def test_a_save_and_a_load_hold_no_second_copy(tmp_path):
    def growth_in_megabytes():
        buffer, warm = tdb.DataBuffer(KILOBYTE, 150_000), filled(5000)
        tdb.Checkpointer(tmp_path / "warm", buffer=warm).save(0)
        for first in range(0, 150_000, 1000):
            buffer.add_batch(kilobytes(first, 1000))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        saver = tdb.Checkpointer(tmp_path / "run", buffer=buffer)
        saver.save(1)
        saving = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        buffer.clear()
        saver.load()
        assert int(buffer.current_size) == 150_000
        return (
            np.array([saving, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]) - before
        ) / 1e3

    assert max(in_new_process(growth_in_megabytes)) < 25


def test_a_load_does_not_copy_the_rows_that_it_replaces(tmp_path):
    def growth_in_megabytes():
        buffer = filled(5000)
        tdb.Checkpointer(tmp_path, buffer=buffer).save(1)
        full = tdb.DataBuffer(KILOBYTE, 150_000)
        for first in range(0, 150_000, 1000):
            full.add_batch(kilobytes(first, 1000))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        tdb.Checkpointer(tmp_path, buffer=full).load()
        assert int(full.current_size) == 5000
        return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3

    assert in_new_process(growth_in_megabytes) < 50


def two_saves(folder):
    """Gives the buffer, and the one chunk that only the second save has."""
    buffer = filled(5000)
    saver = tdb.Checkpointer(folder, buffer=buffer)
    saver.save(1)
    before = chunks(folder)
    buffer.add_batch(kilobytes(5000, 50))
    saver.save(2)
    (newest,) = chunks(folder) - before
    return buffer, newest


def flip(file):
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("harm", [flip, Path.unlink, lambda file: file.write_bytes(b"")])
def test_a_damaged_chunk_falls_back_to_a_checkpoint_without_it(harm, tmp_path):
    buffer, newest = two_saves(tmp_path)
    harm(newest)
    saver = tdb.Checkpointer(tmp_path, buffer=buffer)
    with pytest.warns(RuntimeWarning, match=f"damaged.*{newest.name}"):
        assert saver.load() == 1
    assert np.array_equal(buffer.get_all(), kilobytes(0, 5000))


def test_deleting_an_old_checkpoint_or_a_chunk_harms_no_newer_one(tmp_path):
    buffer, newest = two_saves(tmp_path)
    for file in tmp_path.glob("step-1-*"):
        file.unlink()
    saver = tdb.Checkpointer(tmp_path, max_to_keep=1, buffer=buffer)
    assert saver.load() == 2
    newest.unlink()
    saver.save(3)
    buffer.clear()
    assert saver.load() == 3
    assert np.array_equal(buffer.get_all(), kilobytes(50, 5000))
    buffer.clear()
    saver.save(4)
    assert not chunks(tmp_path)


@pytest.mark.parametrize("max_to_keep", [None, 3])
def test_a_failed_save_leaves_the_earlier_ones_and_no_chunk(max_to_keep, tmp_path):
    def fail_at_the_second(calls=iter([False, True])):  # noqa: B008
        if next(calls, True):
            raise OSError(errno.ENOSPC, "the disk is full")

    buffer, _ = two_saves(tmp_path)
    saver, before = (
        tdb.Checkpointer(tmp_path, max_to_keep=max_to_keep, buffer=buffer),
        chunks(tmp_path),
    )
    buffer.add_batch(kilobytes(5050, 900))
    for failing in (before_each_chunk(fail_at_the_second), full_disk("step-3")):
        with failing, pytest.raises(OSError, match="full"):
            saver.save(3)
    left = chunks(tmp_path) - before
    saver.save(4)
    assert left and not left & chunks(tmp_path)
    assert [checkpoint.step for checkpoint in saver.checkpoints()] == [4, 2, 1]
    assert saver.load() == 4
    assert np.array_equal(buffer.get_all(), kilobytes(950, 5000))


def test_a_refused_load_leaves_a_large_buffer_as_it_was(tmp_path):
    tdb.Checkpointer(tmp_path, buffer=filled(5000), count=tf.Variable(0)).save(1)
    buffer = filled(6000)
    buffer.add_batch(kilobytes(6000, 77))
    twin = copy.deepcopy(buffer)
    with pytest.raises(ValueError, match="other objects"):
        tdb.Checkpointer(tmp_path, buffer=buffer, other=tf.Variable(0)).load()
    assert np.array_equal(buffer.get_all(), twin.get_all())
    assert np.array_equal(buffer.get_batch(9), twin.get_batch(9))
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds a DataBuffer"):
        tdb.Checkpointer(tmp_path, buffer=tdb.DataBuffer(SPEC, 5)).load()


@pytest.mark.parametrize("adds_at_start", [False, True])
def test_fit_resumes_a_buffer_from_its_chunks(adds_at_start, tmp_path, small_chunks):
    model, newest = Listener(), []

    def make_data():
        newest[:] = [tdb.DataBuffer(tf.TensorSpec([], tf.int64), capacity=300, seed=1)]
        return newest[0].as_dataset(2)

    def more():
        def add(batch=None, logs=None):
            newest[0].add_batch(np.arange(70) + 100 * int(model.count.numpy()))

        hooks = {"on_train_batch_begin": add, "on_train_begin": add if adds_at_start else None}
        return {
            "track": {"buffer": newest[0]},
            "callbacks": [keras.callbacks.LambdaCallback(**hooks)],
        }

    assert_resumes_from_every_save(model, make_data, tmp_path, more, steps_per_epoch=2)
    assert chunks(tmp_path / "run")
