"""Pipelines whose stock iterators do not restore by themselves, and those once taken for such."""

import warnings

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.pipelines import trials
from tests.pipelines.sources import Files
from tests.pipelines.trials import Case
from tests.resuming import assert_resumes_at_every_step
from tests.training.runs import Listener, Range, train

NUMBERS = ("numbers", 40)
READER = ("reader_with_seeds", 20, 1)
HARD = {
    **{f"a buffer of {n}": ("shuffle", ("numbers", 1500), n, 1, True) for n in (500, 520, 1000)},
    "a spent shuffle": (
        "repeat",
        ("shuffle", ("take", ("shuffle", ("numbers", 900), 900, 1, True), 20), 99, 2, True),
        4,
    ),
    "an ended input": ("sample", ("numbers", 6), NUMBERS, 1, False),
    "a mixture that calls itself endless": ("oversample", ("numbers", 3), NUMBERS, 1),
    "gather in a map": ("gathered", 40, 1, 4),
    "a reader in both inputs of a zip": ("used_twice", ("repeat", READER, 4), True),
    "a reader after a concatenation": (
        "repeat",
        ("repeat", ("concatenate", NUMBERS, READER), 2),
        3,
    ),
    "a cached shuffle": ("repeat", ("cache", ("shuffle", NUMBERS, 40, 1, True)), 3),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("files"))


@pytest.mark.parametrize("trial", ["fit", "materialize", "snapshot"])
@pytest.mark.parametrize("name", HARD)
def test_every_way_resumes_exactly(files, trial, name):
    assert trials.run(Case(trial, HARD[name], stops=(100, 450, 800)), files) == trials.EXACT


def test_fit_and_a_writing_snapshot_agree_on_a_readers_epoch(files):
    stored = (
        "snapshot",
        ("sample", ("reader_with_seeds", 43, 17), ("numbers", 7), 13, False),
        None,
    )
    assert trials.run(Case("fit", stored, stops=(0, 70, 200)), files) == trials.EXACT


@pytest.mark.parametrize(
    "rows",
    [("global_shuffle", 40, 1, True), ("by_reducer", ("shuffle", NUMBERS, 40, 1, True), 30)],
    ids=lambda rows: rows[0],
)
def test_materialize_starts_over_where_a_count_is_out_of_reach(files, rows):
    assert trials.run(Case("materialize", ("repeat", rows, 4)), files) == "started over"


def test_a_pass_that_cannot_be_exact_still_ends_after_an_ended_input(files):
    mixture = ("choose", ("numbers", 7), ("reader_of_epochs", 1030, 4, True), False)
    case = Case("snapshot", ("shuffle_and_repeat", mixture, 37, 70), stops=(202, 388), steps=15)
    assert trials.run(case, files) == trials.REFUSED


def test_a_thread_that_reads_past_the_end_of_a_pass_changes_no_later_order(files):
    repeated = ("repeat", ("shuffle", ("numbers", 10), 10, 1, True), 4)
    case = Case("fit", ("take", ("prefetch", repeated, 9), 15), stops=(100, 450, 800))
    assert trials.run(case, files) == trials.EXACT


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_reader_under_two_repeats_keeps_its_epoch(tmp_path, prefetches):
    snap, options = tdb.materialize(Range(5), tmp_path), tf.data.Options()
    options.experimental_optimization.inject_prefetch = prefetches
    batches = lambda: snap.dataset(shuffle=True).batch(2).repeat(2).repeat(3)  # noqa: E731
    assert_resumes_at_every_step(lambda: iter(batches().with_options(options)), tmp_path)


def test_a_mixture_is_endless_only_if_it_has_no_end(tmp_path):
    def mixed(stops):
        rows = [Range(3).repeat(), Range(10, 20)]
        return tf.data.Dataset.sample_from_datasets(rows, seed=1, stop_on_empty_dataset=stops)

    assert tdb.materialize(mixed(True), tmp_path)[:].numpy().tolist() == [*map(int, mixed(True))]
    with pytest.raises(ValueError, match="has no end"):
        tdb.materialize(mixed(False), tmp_path)
    with pytest.raises(ValueError, match="has no end"):
        train(Listener(), mixed(False).batch(2), tmp_path / "run")


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("part", [lambda rows: rows.skip(30), lambda rows: rows.shard(2, 0)])
def test_a_split_of_a_shuffle_that_changes_is_not_stored_in_silence(tmp_path, is_ours, part):
    def shuffled(is_fixed):
        if is_ours:
            return snap.dataset(shuffle=True, epoch=0 if is_fixed else None)
        return Range(40).shuffle(40, seed=1, reshuffle_each_iteration=not is_fixed)

    snap = tdb.materialize(Range(40), tmp_path)
    with pytest.warns(UserWarning, match="share rows.*" + ("epoch=0" if is_ours else "a seed")):
        tdb.materialize(part(shuffled(is_fixed=False)), tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*share rows")
        tdb.materialize(shuffled(is_fixed=False).take(30), tmp_path)  # A sample is no split.
        rows = shuffled(is_fixed=True)
        first, second = (tdb.materialize(each, tmp_path) for each in (rows.take(30), rows.skip(30)))
    assert sorted([*first[:].numpy(), *second[:].numpy()]) == [*range(40)]


def test_a_shuffle_before_a_legacy_snapshot_is_reported_until_that_is_written(tmp_path):
    def fit(name):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tdb.fit(trials.Digester(), rows.batch(4), tmp_path / name, verbose=0)
        return any("before legacy_snapshot" in str(each.message) for each in caught)

    rows = tf.data.Dataset.range(9).shuffle(9, 1).apply(tdb.legacy_snapshot(tmp_path / "data"))
    assert fit("writes")
    assert not fit("reads")  # So asking has left no pending run.
