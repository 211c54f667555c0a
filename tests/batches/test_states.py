"""An iterator's state counts what was handed out, and fits any reader of the same order."""

import copy
import json

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.batches.readers import KINDS, ROWS, read
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_from_any_step_goes_on_the_same_into_later_passes(snap, kind):
    def make():
        return KINDS[kind](snap).batches(8, shuffle=True, seed=5, num_epochs=2)

    batches = make()
    iterator, states, first = iter(batches), [], []
    while len(states) == len(first):
        states.append(json.dumps(iterator.get_state()))
        first += read(iterator, 1)
    states.append(json.dumps(iterator.get_state()))  # It has seen the end.
    second = read(batches)
    assert first != second and max(map(len, states)) < 400
    for step, state in enumerate(states):
        batches = make()
        restored = iter(batches)
        restored.set_state(json.loads(state))
        assert restored.get_state() == json.loads(state)
        assert (read(restored), read(batches)) == (first[step:], second), step


def test_it_is_trackable(snap, tmp_path, monkeypatch):
    def make():
        return iter(snap.batches(16, shuffle=True, num_epochs=None))

    assert_resumes_at_every_step(make, tmp_path, steps=6)
    assert_saves_asynchronously(make, tmp_path, monkeypatch, lambda it: plain(next(it)))


def test_a_running_iterator_goes_back_under_the_names_of_pytorch(snap):
    iterator = iter(snap.batches(4, shuffle=True, num_epochs=None))
    next(iterator)
    state = iterator.state_dict()
    expected = read(iterator, 200)
    iterator.load_state_dict({name: np.asarray(value) for name, value in state.items()})
    assert read(iterator, 200) == expected


def test_epochs_that_were_only_read_ahead_are_not_used_up(snap):
    batches = snap.batches(ROWS, shuffle=True, num_epochs=None)
    expected = read(snap.dataset(ROWS, shuffle=True, num_epochs=4))
    assert read(batches, 3) + read(batches, 1) == expected


@pytest.mark.parametrize("kind", ["snapshot", "view", "mixture"])
@pytest.mark.parametrize(("workers", "batch_size"), [(1, 5), (2, 4), (5, 3)])
def test_a_state_restores_on_any_number_of_workers(snap, kind, workers, batch_size):
    def job(workers, batch_size):
        order = {"shuffle": True, "epoch": 0, "columns": "i", "num_shards": workers}
        source = KINDS[kind](snap)
        return [iter(source.batches(batch_size, shard_index=i, **order)) for i in range(workers)]

    def rows(steps):
        return [row for step in steps for batch in step for row in batch["i"].tolist()]

    before, after = job(3, 2), job(workers, batch_size)
    seen = rows([[next(each) for each in before] for _ in range(2)])
    assert before[0].get_state() == before[1].get_state() == before[2].get_state()
    for iterator in after:
        iterator.set_state(before[0].get_state())
    assert seen + rows(zip(*after, strict=True)) == rows(zip(*job(1, 1), strict=True))


def test_a_state_of_other_rows_or_another_order_is_refused(snap, tmp_path):
    saved = iter(snap.batches(4, shuffle=True))
    next(saved)
    others = [kind(snap) for name, kind in KINDS.items() if name != "snapshot"]
    others.append(tdb.materialize({"i": np.arange(ROWS)}, tmp_path))
    makers = [lambda other=other: other.batches(4, shuffle=True) for other in others]
    for make in [*makers, lambda: snap.batches(4), lambda: snap.batches(4, True, seed=1)]:
        iterator = iter(make())
        seen = read(iterator, 1)
        with pytest.raises(ValueError, match="other data or another order"):
            iterator.set_state(saved.get_state())
        assert seen + read(iterator) == read(make())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer tf_databuf"),
        ({"format_version": None}, "format_version"),
        ({"position": -1}, "impossible"),
        ({"epoch": 2**63 - 1}, "impossible"),
        ({"position": 2**64}, "position"),
        ({"epochs_done": "1"}, "epochs_done"),
        ({"order": object()}, "order"),
    ],
)
def test_a_damaged_state_is_refused(snap, change, message):
    iterator = iter(snap.batches(4))
    with pytest.raises(ValueError, match=message):
        iterator.set_state(iterator.get_state() | change)


def test_what_is_no_state_and_copying_are_refused(snap):
    iterator = iter(snap.batches(4))
    with pytest.raises(TypeError, match="get_state"):
        iterator.set_state(None)
    with pytest.raises(TypeError, match="get_state"):
        copy.deepcopy(iterator)


def test_a_checkpoint_of_other_rows_is_refused(snap, tmp_path):
    path = tf.train.Checkpoint(data=iter(snap.batches(4))).write(str(tmp_path / "saved"))
    with pytest.raises((ValueError, tf.errors.OpError), match="other data"):
        tf.train.Checkpoint(data=iter(snap.select(slice(9)).batches(4))).read(path)


def test_a_checkpointer_asks_for_the_iterator(snap, tmp_path):
    with pytest.raises(ValueError, match=r'"data" has no position.*Pass the iterator'):
        tdb.Checkpointer(tmp_path, data=snap.batches(4))
