"""What release 0.2 stored opens, and resumes to the values that its inputs imply.

Only random orders are taken from a record, the one of that release's unbroken runs.
"""

import collections
import inspect
import json
import pickle
import runpy
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.released.test_0_1_more import assert_the_job_goes_on

RELEASE = Path(__file__).with_name("0.2")
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
UNBROKEN = json.loads((RELEASE / "files/unbroken.json").read_text())
BEFORE, AFTER, STOP, NUMBERS = program.BEFORE, program.AFTER, program.STOP, program.NUMBERS
DOCUMENTS = [each.tolist() for each in program.documents(2, 12)]
lists, take = program.first.lists, program.first.take

# The program's own record is a closure, and fit names it.
pytestmark = pytest.mark.filterwarnings("error:tdb.fit", "ignore:tdb.fit. LambdaCallback")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    files = RELEASE / "files"
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files", ignore=lambda *_: ["as-0.1"]))


def metadata_of(snap):
    return json.loads(Path(snap.path, "snapshot.metadata").read_text())


def numbers_in(snap):
    rows = snap[:]
    return lists(rows["n"] if isinstance(rows, dict) else rows)


def joined(batches):
    return [item for batch in batches for item in batch]


def assert_holds_the_arrays(snap):
    snap.verify()
    found = snap.to_arrow()
    for name, column in program.arrays().items():
        assert found[name].to_pylist() == column.tolist()


# Snapshots


def test_a_dictionary_and_pages_hold_their_rows():
    snap = program.stored("encoded")
    snap.verify()
    assert set(metadata_of(snap)["features"]) == {"dictionary", "page_checksums"}
    assert lists(snap[:]) == lists(program.encoded())


def test_a_table_comes_back_with_its_types():
    assert program.stored("table").to_arrow().equals(program.table())


def test_a_named_tuple_comes_back():
    assert lists(program.stored("pairs")[5]._asdict()) == {"n": 5, "half": 2.5}


def test_merged_files_hold_their_rows():
    assert_holds_the_arrays(snap := program.stored("merged"))
    assert snap.identity == tdb.materialize(program.arrays(), "anew").identity


@pytest.mark.parametrize("path", ["snapshots", "begun"])
def test_parts_keep_their_rows_and_labels(path):
    *_, snap = (program.part(number, path) for number in (0, 2))
    assert_holds_the_arrays(snap)
    assert (snap.num_parts, snap.name, snap.metadata) == (3, "thirds", {"classes": ["no", "ja"]})


def test_saved_episodes_tell_where_they_are():
    rows, n = lists(program.stored("episodes")[:]), [*range(6), 100, 101, 102]
    assert (rows["step"]["n"], rows["env_id"]) == (n, [each // 100 for each in n])
    assert rows["is_first"] == [each % 4 == 0 for each in n]
    assert rows["is_last"] == [each % 4 == 3 for each in n]


@pytest.mark.parametrize("way", [*program.KEYED_BY_DATA, *program.KEYED_BY_CODE])
def test_each_way_in_finds_its_snapshot(way):
    (stored,) = Path("keys", way).iterdir()
    assert numbers_in(tdb.Snapshot.open(stored)) == NUMBERS
    store = (program.KEYED_BY_DATA | program.KEYED_BY_CODE)[way]
    assert numbers_in(store(f"keys/{way}")) == NUMBERS
    has_code = way in (*program.KEYED_BY_CODE, "lines")
    if not has_code or program.versions() == UNBROKEN["versions"]:  # Others may write again.
        assert [*Path("keys", way).iterdir()] == [stored]


@pytest.mark.parametrize("way", ["lines", "python-files", "declared"])
def test_a_changed_source_is_noticed(way):
    Path("text/numbers.txt").write_text("7\n")
    (program.KEYED_BY_DATA | program.KEYED_BY_CODE)[way](f"keys/{way}")
    assert len([*Path("keys", way).iterdir()]) == 2


@pytest.mark.parametrize("way", program.STOPPED)
def test_a_stopped_write_is_continued(way):
    (note,) = Path("stopped", way).glob("*/*-tmp-progress")
    snap = program.STOPPED[way]()
    assert numbers_in(snap) == NUMBERS
    assert metadata_of(snap)["runs"] == [note.name.removesuffix("-tmp-progress")]


def test_a_stopped_dataset_is_continued_under_the_tensorflow_that_began_it():
    made = []
    assert [*Path("stopped/dataset").glob("*/*-tmp-progress")]
    assert numbers_in(program.stopped_dataset(made.append)) == lists([*program.shuffled_twice()])
    is_same = program.versions()["tensorflow"] == UNBROKEN["versions"]["tensorflow"]
    assert made
    assert (len(made) < len(NUMBERS)) == is_same  # Under another it starts over.


# Positions


def resumed(name):
    """The outputs from before the save, and then those of an object restored from it."""
    trackable, outputs = program.RESUMABLE[name]()
    tf.train.Checkpoint(state=trackable).read(f"checkpoints/{name}").expect_partial()
    whole = UNBROKEN[name][:BEFORE] + take(outputs, AFTER)
    assert whole == UNBROKEN[name]
    return whole


ROWS_OF_VIEWS = {
    "range": [*range(90, 10, -7)],
    "indices": [5, 3, 3, 99, 0, 41, 8, 70],
    "filter": [*range(1, 100, 9)],
    "concat": [*range(95, 100), *range(6)],
    "columns": [*range(100)],
}


@pytest.mark.parametrize("name", program.VIEWS)
def test_views_resume(name):
    rows = numbers_in(program.VIEWS[name]())
    assert rows == ROWS_OF_VIEWS.get(name, sorted(set(rows)))
    first_epoch = joined(batch["n"] for batch in resumed(f"view-{name}"))[: len(rows)]
    assert collections.Counter(first_epoch) <= collections.Counter(rows)


def test_a_workers_share_resumes():
    whole = program.hundred().dataset(8, True, 1, epoch=1, num_epochs=None).skip(1)
    for (batch, indices), of_all in zip(resumed("share")[:-1], whole, strict=False):
        assert batch["n"] == indices == lists(of_all["n"][4:])


def test_a_symbolic_checkpoint_resumes():
    assert sorted(joined(resumed("symbolic")[:10])) == list(range(100))


@pytest.mark.parametrize("name", ["packed", "packed-whole", "packed-in-windows"])
def test_packs_resume(name):
    tokens = [token for token in np.ravel([batch["ids"] for batch in resumed(name)]) if token]
    expected = joined([*document, 1] for document in DOCUMENTS)
    assert sorted(tokens[: len(expected)]) == sorted(expected)


@pytest.mark.parametrize("name", ["mixed", "mixed-in-epochs"])
def test_mixtures_resume(name):
    is_low = np.ravel([batch["n"] for batch in resumed(name)]) < 6
    assert is_low.reshape(3, 16).sum(axis=1).tolist() == [12, 8, 8 if name == "mixed" else 12]


def test_a_mixture_of_packs_resumes():
    for batch, sources in resumed("mixed_packs"):
        assert [int(row[0] >= DOCUMENTS[6][0]) for row in batch["ids"]] == sources


def test_buckets_of_a_view_resume():
    first_epoch = joined(batch["ids"] for batch in resumed("bucketed"))[:10]
    assert sorted([token for token in row if token] for row in first_epoch) == DOCUMENTS[2:]


def test_random_map_resumes():
    if "synchronous" not in inspect.signature(tf.data.Dataset.map).parameters:
        # A TensorFlow this much older than the one that saved makes the map parallel.
        with pytest.raises(tf.errors.NotFoundError, match="saved from another pipeline"):
            resumed("random_map")
        return
    numbers, draws = zip(*resumed("random_map"), strict=True)
    assert (numbers, len(set(draws))) == ((0, 1) * 6, 12)


def test_a_loader_seeds_its_generator_objects_as_before():
    indices, draws = map(joined, zip(*resumed("loader"), strict=True))
    assert sorted(indices[:12]) == sorted(indices[12:]) == NUMBERS
    assert len(set(draws)) == 24


# Buffers


def test_trajectories_with_priorities_resume():
    for step, output in enumerate(resumed("trajectories"), 1):
        held = [*range(2 * step)][-6:] + [*range(100, 100 + step)][-6:]
        assert sorted(output["held"]["n"]) == held
        for n, later, reward, discount in zip(*output["transitions"], strict=True):
            assert later == min(n + min(step, 2), n | 3)
            assert reward == sum((n + 1 + i) / 2**i for i in range(later - n))
            assert discount == (later % 8 != 7) / 2 ** (later - n)
        scaled = output["weights"] * np.sqrt(np.add(output["transitions"][0], 1))
        assert np.allclose(scaled, scaled[0])


def test_a_rate_limit_keeps_its_balance():
    assert resumed("rate_limited")[1:] in ([2, 1] * 5 + [2], [1, 2] * 5 + [1])


def outputs_of(name):
    return take(program.BUFFERS[name]()[1], BEFORE + AFTER)


@pytest.mark.parametrize("step", [BEFORE - 1, BEFORE])
def test_buffers_resume_from_shared_chunks(step):
    checkpointer, outputs = program.in_chunks()
    saved = {each.step: each for each in checkpointer.checkpoints()}
    chunks = {n: json.loads(Path(f"{saved[n].path}.json").read_text())["chunks"] for n in saved}
    assert chunks[step].keys() & chunks[step - 1].keys()
    assert checkpointer.load(saved[step]) == step
    for name, each in outputs.items():
        assert take(each, AFTER) == outputs_of(name)[step:][:AFTER]


# Pickles


def observed(value):
    if isinstance(value, tdb.Snapshot):
        return value.identity, value.element_spec, value.to_arrow().to_pylist()
    if hasattr(value, "dataset"):
        return lists([*value.dataset(4, shuffle=True, seed=1).take(8)])
    if isinstance(value, tdb.TrajectoryBuffer):
        return lists([program.play(value) for _ in range(3)])
    is_uniform = isinstance(value, tdb.DataBuffer)
    return lists([value.get_all(), value.get_batch(9) if is_uniform else value.sample(9, 1.0)])


@pytest.mark.parametrize("name", program.PICKLED)
def test_a_pickle_is_as_good_as_a_new_object(name):
    loaded = pickle.loads(Path("pickles", name).read_bytes())
    assert observed(loaded) == observed(program.PICKLED[name]())


# Runs


@pytest.mark.parametrize("name", program.FED)
def test_a_run_goes_on(name):
    unbroken = UNBROKEN["runs"][name]
    assert program.fit(name, f"runs/{name}") == unbroken[STOP:]
    numbers = [int(step["digits"]) // 100**i % 100 for step in unbroken for i in range(4)]
    assert np.sort(np.reshape(numbers, (3, 12))).tolist() == [NUMBERS] * 3
    assert unbroken[-1]["total"] == 3 * sum(NUMBERS)


@pytest.mark.parametrize("name", program.first_fit.PIPELINES)
def test_a_run_over_a_stock_pipeline_goes_on(name, monkeypatch):
    monkeypatch.chdir("as-0.1-fit")
    assert program.first_fit.fit(name, name) == UNBROKEN["runs"][f"0.1-{name}"][STOP:]


def test_a_run_in_phases_goes_on_with_its_callbacks():
    weights, diary, steps = program.fit_in_phases("runs/phases")
    assert len(steps) == 2

    expected = np.ones(2)
    for trained in ([0, 1], [1, 1]):
        velocity = np.zeros(2)
        for rate in (0.004, 0.004, 0.002):
            for x in np.arange(6).reshape(3, 2):
                gradient = np.mean(2 * (expected.prod() - 2) * x**2) * expected[::-1] * trained
                velocity = 0.5 * velocity - rate * gradient
                expected += velocity
    assert weights == pytest.approx(expected, rel=1e-5)

    unbroken = program.Diary()
    for batch in range(9):
        unbroken.on_train_batch_end(batch)
    assert (int(diary.variable), repr(diary.entries)) == (45, repr(unbroken.entries))


@pytest.mark.parametrize("count", [1, 2])
def test_a_job_of_two_workers_goes_on(count):
    assert_the_job_goes_on("runs/workers", count)
