"""What release 0.1 stored opens, and resumes to the values that its inputs imply.

Only random orders are taken from a record, the one of that release's unbroken runs.
"""

import json
import runpy
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb

RELEASE = Path(__file__).with_name("0.1")
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
UNBROKEN = json.loads((RELEASE / "files/unbroken.json").read_text())
BEFORE, AFTER = program.STEPS_BEFORE_SAVING, program.STEPS_AFTER_SAVING
NUMBERS = list(range(100, 130))
SEQUENCES = [program.sequence(i) for i in range(12)]
lists = program.lists


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))


def resumed(name):
    """The outputs from before the save, and then those of an object restored from it."""
    trackable, outputs = program.RESUMABLE[name]()
    tf.train.Checkpoint(state=trackable).read(f"checkpoints/{name}").expect_partial()
    whole = UNBROKEN[name][:BEFORE] + program.take(outputs, AFTER)
    assert whole == UNBROKEN[name]
    return whole


def joined(batches):
    return [item for batch in batches for item in batch]


@pytest.mark.parametrize(
    "name", [*map(str, program.COMPRESSIONS), "parts", "shards", "custom-legacy"]
)
def test_snapshots_hold_their_rows(name):
    snap = tdb.Snapshot.open(f"snapshots/{name}")
    snap.verify()
    assert snap.element_spec == program.rows().element_spec
    assert lists(list(snap.dataset())) == [lists(program.row(i)) for i in range(10)]


def test_a_legacy_snapshot_is_read_in_place_of_its_input():
    reading = tdb.legacy_snapshot("snapshots", mode="read", snapshot_name="legacy")
    assert [int(row["n"]) - 10**12 for row in program.rows().take(0).apply(reading)] == [*range(10)]


def test_the_same_pipeline_finds_its_snapshot():
    (stored,) = Path("keyed").iterdir()
    assert Path(tdb.materialize(program.numbers(), "keyed").path).name == stored.name


def test_a_reading_pass_resumes():
    assert joined(resumed("snapshot_reading")) == NUMBERS


def test_a_writing_pass_resumes_and_commits():
    assert joined(resumed("snapshot_writing")) == NUMBERS
    assert lists(list(tdb.Snapshot.open("snapshot_writing/numbers").dataset())) == NUMBERS


def test_a_legacy_writing_pass_resumes_and_commits():
    iterator, _ = program.legacy_writing()
    tf.train.Checkpoint(state=iterator).read("checkpoints/legacy_writing").assert_consumed()
    assert lists(list(iterator)) == NUMBERS[BEFORE:]
    assert lists(list(tdb.Snapshot.open("legacy_writing/custom-x").dataset())) == NUMBERS


def test_shuffles_resume():
    for batches in (resumed("shuffled"), [rows for rows, _ in resumed("shuffled_in_windows")]):
        assert sorted(joined(batches[:6])) == sorted(joined(batches[6:])) == NUMBERS


def test_bucketed_resumes():
    first_epoch = joined(resumed("bucketed"))[: len(SEQUENCES)]
    assert sorted(row[:1] + [n for n in row[1:] if n] for row in first_epoch) == SEQUENCES


@pytest.mark.parametrize(
    ("name", "capacity"),
    [("uniform_buffer", 5), ("prioritized_buffer", 5), ("trajectory_buffer", 8)],
)
def test_buffers_resume(name, capacity):
    for step, output in enumerate(resumed(name), 1):
        held = list(range(2 * step))[-capacity:]
        assert output["held"] == program.records(*held)
        assert set(np.ravel(output["sample"]["n"])) <= set(held)
        if name == "prioritized_buffer":  # Row n has the priority (n + 1) ** 2, and alpha is 1/2.
            assert output["ids"] == output["sample"]["n"]
            assert np.allclose(output["weights"], [(held[0] + 1) / (n + 1) for n in output["ids"]])
        if name == "trajectory_buffer":
            assert output["windows"] == sum(n % 6 != 2 for n in held[:-2])


def test_a_saved_model_carries_its_buffer():
    tdb.load_ops()
    assert lists(tf.saved_model.load("saved_model").held()) == program.records(1, 2, 3, 4, 5)


def test_a_barrier_resumes():
    taken = [output[1:] for output in resumed("barrier")]
    assert taken == [[str(n), n, f"w{n}"] for n in range(BEFORE + AFTER)]


def test_a_state_saver_resumes():
    with program.state_saver() as (session, saver, _, step):
        saver.restore(session, "checkpoints/state_saver")
        options = tf.compat.v1.RunOptions(timeout_in_ms=60_000)
        outputs = [lists(session.run(step, options=options)[0]) for _ in range(3)]
    assert outputs == [[[f"0000{n}_of_00004:key"], [5], [sum(range(2 * n + 3))]] for n in (1, 2, 3)]


def test_batches_with_states_resume():
    for batch in resumed("batches_with_states"):
        for index, segment, total in zip(*batch, strict=True):
            assert total == sum(SEQUENCES[index + 2**63][: 2 * segment + 2])


def test_segments_resume():
    begun, in_row = [], {}
    for batch in resumed("segments"):
        for row, (inputs, mask) in enumerate(zip(batch["inputs"], batch["mask"], strict=True)):
            if batch["start"][row]:
                begun.append([])
                in_row[row] = begun[-1]
            in_row[row] += inputs[: sum(mask)]
    for found, sequence in zip(begun, SEQUENCES, strict=False):
        is_in_flight = any(found is each for each in in_row.values())
        assert found == sequence[: len(found) if is_in_flight else None]


def test_carried_state_resumes():
    states = [[2**step - 1, 3 * (2**step - 1)] for step in range(1, BEFORE + AFTER + 1)]
    assert resumed("carry_state") == [[state, state] for state in states]


def test_a_bucket_shard_holds_its_pairs():
    stored, expected = tdb.buckets.ParallelDataSet.load("shard-10"), program.pairs(10)
    assert lists([stored.source, stored.target]) == lists([expected.source, expected.target])


def test_a_prepared_folder_holds_its_text():
    data = tdb.buckets.PreparedData.open("prepared")
    assert (data.kept, data.num_shards) == (len(program.SOURCE), 2)
    vocabularies = data.source_vocabulary, data.target_vocabulary
    found = [
        tuple(v.decode(ids) for v, ids in zip(vocabularies, pair, strict=True))
        for batch in data.iterator(batch_size=1)
        for pair in zip(batch.source, batch.labels["target_label"], strict=True)
    ]
    assert sorted(found) == sorted(zip(program.SOURCE, program.TARGET, strict=True))


@pytest.mark.parametrize(
    ("name", "pairs"),
    [("pairs_in_memory", [*range(10, 18)]), ("pairs_in_shards", [*range(10, 18), *range(20, 28)])],
)
def test_bucket_iterators_resume(name, pairs):
    rows = joined(zip(*batch, strict=True) for batch in resumed(name))
    first_epoch = [(source, target) for source, target, weight in rows if weight][: len(pairs)]
    assert sorted(first_epoch) == [(n, n + 100) for n in pairs]

    batches, outputs = program.RESUMABLE[name]()
    batches.load_state(f"{name}.json")
    assert program.take(outputs, AFTER + 1) == UNBROKEN[name][BEFORE - 1 :]


def test_loaders_resume():
    indices = joined(indices for indices, _ in resumed("loader"))
    assert sorted(indices[:11]) == sorted(indices[11:]) == list(range(11))
    assert joined(resumed("generator_loader")) == [n % 10 for n in range(2 * (BEFORE + AFTER))]


def test_a_checkpointer_loads():
    counter = tf.Variable(0)
    checkpointer = tdb.Checkpointer("checkpointer", counter=counter)
    assert (checkpointer.load(), int(counter)) == (20, 140)
    assert [each.metadata["note"] for each in checkpointer.checkpoints()] == [
        "after 20",
        "after 10",
    ]


def test_fit_resumes():
    weight, history, steps = program.fit()
    assert steps == [1, 2, 0, 1, 2]

    expected, velocity, losses = 0.0, 0.0, []
    order = tdb.Snapshot.open("snapshots/fit").dataset(10, True, seed=1, epoch=0, num_epochs=3)
    for x, y in order.as_numpy_iterator():
        losses.append(np.mean((expected * x - y) ** 2))
        velocity = 0.5 * velocity - 1e-5 * np.mean(2 * (expected * x - y) * x)
        expected += velocity
    assert weight == pytest.approx(expected, rel=1e-5)
    assert history["loss"] == pytest.approx(np.reshape(losses, (3, 3)).mean(axis=1), rel=1e-3)
