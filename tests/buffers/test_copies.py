"""Pickles, copies and snapshots of buffers."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buffers import episodes
from tests.buffers.rows import SPEC, ids_of, rows
from tests.buffers.test_checkpoints import prioritized_run, trajectory_run, uniform_run
from tests.processes import in_new_process
from tests.resuming import plain

KINDS = [
    (lambda: tdb.DataBuffer(SPEC, 11), uniform_run),
    (lambda: tdb.PrioritizedBuffer(SPEC, 11), prioritized_run),
    (lambda: tdb.TrajectoryBuffer(SPEC, 8, 3, alpha=0.5), trajectory_run),
]


def advance(buffer, run):
    return [plain(output) for _, output in zip(range(5), run(buffer), strict=False)]


@pytest.mark.parametrize(("make", "run"), KINDS, ids=["uniform", "prioritized", "trajectory"])
def test_a_copy_goes_on_as_the_original_does_and_apart_from_it(make, run, tmp_path):
    buffer = make()
    advance(buffer, run)
    pickled, twin = pickle.dumps(buffer), copy.deepcopy(buffer)
    expected = advance(buffer, run)
    assert advance(twin, run) == expected
    assert in_new_process(lambda: advance(pickle.loads(pickled), run)) == expected

    revived = pickle.loads(pickled)
    path = tf.train.Checkpoint(buffer).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(revived).read(path).assert_consumed()
    assert advance(revived, run) == advance(buffer, run)


def test_a_snapshot_has_the_rows_held_and_follows_them(tmp_path):
    buffer = tdb.PrioritizedBuffer(SPEC, 5)
    assert len(buffer.save(tmp_path)) == 0
    buffer.add_batch(rows(range(8)))
    first = buffer.save(tmp_path, name="early")
    assert buffer.save(tmp_path).path == first.path
    buffer.add_batch(rows([8]))
    second = buffer.save(tmp_path)
    assert [ids_of(batch) for batch in first.dataset(batch_size=9)] == [[3, 4, 5, 6, 7]]
    assert [ids_of(batch) for batch in second.dataset(batch_size=9)] == [[4, 5, 6, 7, 8]]
    with pytest.raises(RuntimeError, match="runs eagerly"):
        tf.function(lambda: buffer.save(tmp_path))()


def test_a_snapshot_of_trajectories_can_have_their_episodes(tmp_path):
    pair, random = episodes.Pair(3, 9), np.random.default_rng(0)
    for _ in range(12):
        pair.add_random(random, random.integers(3, size=3), end_chance=0.3)
    (flat,) = pair.buffer.save(tmp_path).dataset(batch_size=99)
    assert plain(flat) == plain(pair.buffer.get_all())

    (batch,) = pair.buffer.save(tmp_path, episodes=True).dataset(batch_size=99)
    held = [step for lane in pair.model.held for step in lane]
    assert plain(batch) == {
        "step": plain(episodes.steps([step.id for step in held])),
        "env_id": [step.env for step in held],
        "is_first": [step.position == 0 for step in held],
        "is_last": [step.is_last for step in held],
        "is_terminal": [step.is_terminal for step in held],
    }
