import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buffers.rows import SPEC, ids_of, rows
from tests.processes import in_new_process, wait_until
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain


def save(buffer, folder):
    return tf.train.Checkpoint(data_buffer=buffer).save(str(folder / "ckpt"))


def restore(buffer, path):
    tf.train.Checkpoint(data_buffer=buffer).restore(path).assert_consumed()
    return buffer


def next_rows(buffer, count):
    first = max(ids_of(buffer.get_all()), default=-1) + 1
    return rows(range(first, first + count))


def uniform_run(buffer):
    while True:
        buffer.add_batch(next_rows(buffer, 3))
        yield buffer.get_batch(6), buffer.get_all()


def prioritized_run(buffer):
    while True:
        buffer.add_batch(next_rows(buffer, 3))
        batch, ids, weights = buffer.sample(6, 0.5)
        buffer.update_priorities(ids, (ids % 5).numpy() * 0.7)
        yield batch, ids, weights


def trajectory_run(buffer):
    while True:
        step = next_rows(buffer, 8)
        buffer.add_step(step, step["id"] % 3 == 0)
        yield buffer.get_windows(2, 2) if buffer.count_windows(2) else ()


@pytest.mark.parametrize(
    ("make", "run"),
    [
        (lambda: tdb.DataBuffer(SPEC, 11, seed=1), uniform_run),
        (lambda: tdb.PrioritizedBuffer(SPEC, 11, seed=1), prioritized_run),
        (lambda: tdb.TrajectoryBuffer(SPEC, 8, 5, seed=1), trajectory_run),
    ],
    ids=["uniform", "prioritized", "trajectory"],
)
def test_a_run_resumes_exactly_at_every_step(make, run, tmp_path):
    assert_resumes_at_every_step(make, tmp_path, steps=10, outputs=run)


def test_a_restore_replaces_the_rows_and_the_seed(tmp_path):
    original, used = tdb.DataBuffer(SPEC, 8, seed=1), tdb.DataBuffer(SPEC, 8, seed=2)
    original.add_batch(rows(range(5)))
    used.add_batch(rows(range(20, 31)))
    restore(used, save(original, tmp_path))
    assert ids_of(used.get_all()) == [0, 1, 2, 3, 4]
    assert ids_of(used.get_batch(30)) == ids_of(original.get_batch(30))


def test_a_dataset_iterator_saved_beside_its_buffer_resumes_exactly(tmp_path):
    def make():
        buffer = tdb.DataBuffer(SPEC, 8, seed=1)
        buffer.add_batch(rows(range(8)))
        return tf.train.Checkpoint(buffer=buffer, batches=iter(buffer.as_dataset(5)))

    assert_resumes_at_every_step(make, tmp_path, steps=3, outputs=lambda state: state.batches)


@pytest.mark.parametrize("capacity", [3, 8, 20])
def test_another_capacity_keeps_the_newest_rows_with_their_ids(capacity, tmp_path):
    original = tdb.PrioritizedBuffer(SPEC, 8, alpha=0.5)
    for ids in np.arange(12).reshape(2, 6):
        original.add_batch(rows(ids), priorities=ids)
    buffer = restore(tdb.PrioritizedBuffer(SPEC, capacity, alpha=1), save(original, tmp_path))
    assert ids_of(buffer.get_all()) == list(range(4, 12))[-capacity:]
    buffer.add_batch(rows([12]), priorities=[12])
    held = list(range(4, 13))[-capacity:]
    batch, ids, weights = buffer.sample(500, beta=1)
    assert ids_of(batch) == plain(ids)
    assert set(plain(ids)) == set(held)
    np.testing.assert_allclose(weights, held[0] / ids.numpy(), rtol=1e-6)


def test_a_shorter_trajectory_buffer_keeps_the_episode_ends(tmp_path):
    original = tdb.TrajectoryBuffer(SPEC, num_envs=2, max_length=8)
    for step in range(6):
        original.add_step(rows([2 * step, 2 * step + 1]), [step == 3, step == 4])
    buffer = restore(tdb.TrajectoryBuffer(SPEC, 2, max_length=3), save(original, tmp_path))
    assert set(map(tuple, ids_of(buffer.get_windows(50, 2)))) == {(8, 10), (7, 9)}
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"for 2 env.* for 3 env"):
        restore(tdb.TrajectoryBuffer(SPEC, 3, max_length=8), save(original, tmp_path))


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("DataBuffer", {**SPEC, "obs": tf.TensorSpec([3, 2])}),
        ("DataBuffer", {**SPEC, "obs": tf.TensorSpec([2, 3], tf.int32)}),
        ("DataBuffer", {**SPEC, "more": SPEC["id"]}),
        ("DataBuffer", {"id": SPEC["id"]}),
        ("DataBuffer", {"id": SPEC["id"], "info": SPEC["info"], "renamed": SPEC["obs"]}),
        ("PrioritizedBuffer", SPEC),
    ],
)
def test_another_spec_is_an_error_that_shows_both(kind, spec, tmp_path):
    path = save(getattr(tdb, kind)(spec, 8), tmp_path)
    buffer = tdb.DataBuffer(SPEC, 8)
    buffer.add_batch(rows([1]))
    message = rf'holds a {kind} of .* this is a DataBuffer of .*"obs": float \(2, 3\)'
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        restore(buffer, path)
    assert ids_of(buffer.get_all()) == [1]


def test_a_save_during_adds_holds_one_moment(tmp_path):
    buffer, stop = tdb.PrioritizedBuffer(SPEC, 50, alpha=1), threading.Event()
    buffer.add_batch(rows(range(50)), np.arange(50))

    def write():
        first = 50
        while not stop.is_set():
            buffer.add_batch(rows(range(first, first + 7)), np.arange(first, first + 7))
            first += 7

    def save_after_an_add(folder):
        before = ids_of(buffer.get_all())
        wait_until(lambda: writer.done() or ids_of(buffer.get_all()) != before, "rows are added")
        return save(buffer, folder)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            paths = [save_after_an_add(tmp_path / str(i)) for i in range(6)]
        finally:
            stop.set()
    writer.result()
    oldest = set()
    for path in paths:
        restored = restore(tdb.PrioritizedBuffer(SPEC, 50, alpha=1), path)
        held = ids_of(restored.get_all())
        assert held[0] % 7 == 0 and held == list(range(held[0], held[0] + 50))
        batch, ids, weights = restored.sample(50, beta=1)
        assert ids_of(batch) == plain(ids)
        np.testing.assert_allclose(weights, max(held[0], 1) / ids.numpy(), rtol=1e-6)
        oldest.add(held[0])
    assert len(oldest) == len(paths)


def test_an_asynchronous_save_holds_the_rows_of_its_call(tmp_path, monkeypatch):
    def advance(buffer):
        return plain(next(uniform_run(buffer)))

    assert_saves_asynchronously(lambda: tdb.DataBuffer(SPEC, 8), tmp_path, monkeypatch, advance)


def test_a_checkpointer_falls_back_to_the_last_sound_buffer(tmp_path):
    buffer = tdb.DataBuffer(SPEC, 8)
    checkpointer = tdb.Checkpointer(tmp_path, buffer=buffer)
    assert checkpointer.load() == -1
    for step in (10, 20):
        buffer.add_batch(rows([step]))
        checkpointer.save(step)

    def load():
        restored = tdb.DataBuffer(SPEC, 8)
        return tdb.Checkpointer(tmp_path, buffer=restored).load(), ids_of(restored.get_all())

    assert load() == (20, [10, 20])
    (newest,) = tmp_path.glob("step-20-*.data-*")
    newest.write_bytes(newest.read_bytes().replace(b"row\x0020", b"row\x0021"))
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert load() == (10, [10])


def test_checkpoint_size_follows_the_rows_held(tmp_path):
    buffer = tdb.PrioritizedBuffer(tf.TensorSpec([250]), capacity=10**12)
    buffer.add_batch(tf.zeros([100, 250]))
    save(buffer, tmp_path)
    assert 100_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) < 105_000


def test_resident_memory_follows_the_rows_held():
    def resident_megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6

    def measure():
        spec, megabyte = tf.TensorSpec([250]), tf.zeros([1000, 250])
        tdb.DataBuffer(spec, 1).add_batch(megabyte)
        sizes = [resident_megabytes()]
        buffer = tdb.PrioritizedBuffer(spec, capacity=10**12)
        for count in (1, 99, 0, 100):
            for _ in range(count):
                buffer.add_batch(megabyte)
            if not count:
                buffer.clear()
            sizes.append(resident_megabytes())
        del buffer
        return np.array([*sizes[1:], resident_megabytes()]) - sizes[0]

    np.testing.assert_allclose(in_new_process(measure), [1, 100, 0, 100, 0], atol=15)
