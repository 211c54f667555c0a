"""`mix`: shares, epochs of sources, and schedules."""

import ast
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.streams.corpora import EOS, PLACES, corpus, joined, segments


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return tdb.materialize(np.arange(100_000), tmp_path_factory.mktemp("numbers"))


def sources_of(numbers, **sizes):
    """A row is 1,000 times its source's place, and its own."""
    return {
        name: numbers.select(range(1000 * i, 1000 * i + size))
        for i, (name, size) in enumerate(sizes.items())
    }


def first(mixture, rows, **options):
    return tf.nest.map_structure(np.asarray, next(iter(mixture.dataset(rows, **options))))


def largest_error(labels, due_by_row):
    counts = (labels[:, None] == np.arange(due_by_row.shape[1])).cumsum(axis=0)
    return np.abs(counts - due_by_row.cumsum(axis=0)).max()


@pytest.mark.parametrize("count", [1, 2, 3, 17, 300])
def test_each_source_is_always_within_two_rows_of_its_due(numbers, count):
    random = np.random.default_rng(count)
    sources = {f"s{i}": numbers.select(range(i, i + 9)) for i in range(count)}
    one_heavy = np.array([count, *[1] * (count - 1)])
    for weights in (np.ones(count), random.random(count) ** 6, 1.6 ** -np.arange(count), one_heavy):
        _, labels = first(
            tdb.mix(sources, dict(zip(sources, weights, strict=True))), 5000, with_sources=True
        )
        assert largest_error(labels, np.tile(weights / weights.sum(), (5000, 1))) < 2


@pytest.mark.parametrize("count", [2, 3, 8, 50, 300])
def test_the_errors_of_a_schedules_stages_do_not_add_up(numbers, count):
    random = np.random.default_rng(count)
    sources = {f"s{i}": numbers for i in range(count)}
    lengths = random.integers(1, 40, 500)
    weights = (
        random.random((500, count)) * (random.random((500, count)) < 0.8) + np.eye(count)[0] / 9
    )
    weights[250:] = np.linspace(weights[0], weights[1], 250)
    starts = lengths.cumsum() - lengths
    schedule = {
        start: dict(zip(sources, row, strict=True))
        for start, row in zip(starts, weights, strict=True)
    }
    _, labels = first(tdb.mix(sources, schedule), lengths.sum(), with_sources=True)
    due = np.repeat(weights / weights.sum(axis=1, keepdims=True), lengths, axis=0)
    assert largest_error(labels, due) < 2 and due[np.arange(len(labels)), labels].all()


@pytest.mark.parametrize("window", [0, 200])
def test_each_source_runs_through_its_own_shuffled_epochs(numbers, window):
    mixture = tdb.mix(sources_of(numbers, web=300, code=40), {"web": 3, "code": 1})
    options = {"with_seeds": True, "with_indices": True, "with_sources": True}
    rows, seeds, indices, labels = first(mixture, 2400, shuffle_window=window, **options)
    assert np.array_equal(rows, 1000 * labels + indices) and mixture.names == ("web", "code")
    assert len(np.unique(seeds, axis=0)) == 2400
    for label, size in enumerate((300, 40)):
        epochs = indices[labels == label].reshape(-1, size)
        assert (np.sort(epochs) == np.arange(size)).all()
        assert len(np.unique(epochs, axis=0)) == len(epochs)
    assert first(mixture, 8, shuffle=False).tolist() == [0, 1, 1000, 2, 3, 4, 1001, 5]


def test_only_the_shares_count_and_not_how_they_are_written(numbers):
    sources = sources_of(numbers, a=30, b=30, c=30)
    reversed_sources = dict(reversed(sources.items()))
    same = [
        tdb.mix(sources, {"a": 7, "b": 3, "c": 0}),
        tdb.mix(reversed_sources, {"c": 0.0, "b": 0.3, "a": 0.7}),
        tdb.mix(
            {"a": sources["a"], "b": sources["b"]}, {0: {"a": 7, "b": 3}, 9: {"a": 14, "b": 6}}
        ),
    ]
    assert len({tuple(first(mixture, 200)) for mixture in same}) == 1


def test_a_mixture_is_endless_unless_it_has_num_rows(numbers):
    sources = sources_of(numbers, a=30, b=30)
    endless = tdb.mix(sources).dataset(4, shard_index=1, num_shards=2)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY and endless.element_spec.shape == [
        4
    ]
    finite = tdb.mix(sources, num_rows=10).dataset(4)
    once, again = plain(list(finite)), plain(list(finite))
    assert (
        np.concatenate(once).tolist() == first(tdb.mix(sources), 10).tolist() and len(finite) == 3
    )
    assert again != once


def test_each_epoch_of_a_finite_mixture_has_the_whole_schedule(numbers):
    sources, schedule = sources_of(numbers, a=30, b=30), {0: {"a": 1}, 50: {"b": 1}}
    summary = tdb.mix(sources, schedule, num_rows=100).summary(1010)
    assert (summary["a"]["rows"], summary["b"]["rows"]) == (510, 500)
    with pytest.raises(ValueError, match="row 50 would never come"):
        tdb.mix(sources, schedule, num_rows=50)


def test_packed_streams_and_stored_rows_mix_by_tokens(tmp_path):
    long, short = corpus(tmp_path, [50] * 20), corpus(tmp_path, [3] * 100, first=100)
    stored = tdb.materialize(tdb.pack(corpus(tmp_path, [4] * 8, first=500), 16).dataset(), tmp_path)
    sources = {
        "long": tdb.pack(long, 16, eos=EOS),
        "short": tdb.pack(short, 16, split=False, eos=-2),
        "stored": stored,
    }
    mixture = tdb.mix(sources, {"long": 2, "short": 1, "stored": 1})
    batch, indices, labels = joined(
        list(mixture.dataset(7, with_indices=True, with_sources=True).take(8))
    )
    assert np.bincount(labels).tolist() == [28, 14, 14] and len(segments(batch)) == 56
    for label, (number, eos) in enumerate([(0, EOS), (100, -2)]):
        ids, documents = batch["ids"][labels == label], indices[labels == label]
        assert {*ids[ids < 0]} == {eos} and (ids // PLACES - number == documents)[ids > 0].all()
    assert np.array_equal(batch["ids"][labels == 2], stored.gather(indices[labels == 2, 0])["ids"])
    assert plain(next(iter(mixture.dataset()))["ids"]) == batch["ids"][0].tolist()

    summary = mixture.summary(1000)
    assert summary["short"] == {"rows": 250, "share": 0.25, "epochs": 10}
    assert repr(summary).splitlines()[1].split() == ["long", "500", "50.00%", "7.81"]


def test_rows_of_varying_shape_come_padded_or_ragged(tmp_path):
    mixture = tdb.mix({"a": corpus(tmp_path, [1]), "b": corpus(tmp_path, [2])})
    assert first(mixture, 2)["ids"].shape == (2, 2)
    batch, _ = next(iter(mixture.dataset(2, columns="ids", ragged=True, with_sources=True)))
    assert sorted(plain(batch)["ids"]) == [[1], [1, 2]]


def restored(mixture, saved, batch_size=10, **options):
    iterator = iter(mixture.dataset(batch_size, with_sources=True, **options))
    if saved:
        tf.train.Checkpoint(iterator=iterator).read(saved)
    return iterator


def test_weights_change_and_a_source_joins_by_the_stage_that_the_refusal_names(numbers, tmp_path):
    sources = sources_of(numbers, web=300, code=200, art=50)
    old, two = {"web": 3, "code": 1}, {name: sources[name] for name in ("web", "code")}
    iterator = restored(tdb.mix(two, old), None)
    before = [next(iterator)[0] for _ in range(7)]
    saved = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "position"))

    with pytest.raises(tf.errors.FailedPreconditionError, match="code 25%, web 75%") as refusal:
        restored(tdb.mix(sources, {"web": 1, "code": 1, "art": 0.5}), saved)
    stage = ast.literal_eval(re.search(r"add the stage (\{.*\}\})", refusal.value.message)[1])
    assert stage == {70: {"web": 1, "code": 1, "art": 0.5}}
    mixture = tdb.mix(sources, {0: old} | stage)
    after, _ = next(restored(mixture, saved, 500))
    rows = np.concatenate([*before, after])
    assert np.array_equal(rows, first(mixture, 570))
    assert np.array_equal(
        rows[rows < 1000], first(tdb.mix({"web": sources["web"]}), (rows < 1000).sum())
    )

    for rewritten, options in [
        (tdb.mix(two, {0: old, 69: {"web": 1}}), {}),
        (tdb.mix(two | {"code": sources["art"]}, old), {}),
        (tdb.mix(two, old), {"seed": 1}),
    ]:
        with pytest.raises(tf.errors.FailedPreconditionError, match="at row 70"):
            restored(rewritten, saved, **options)


def test_a_checkpoint_is_small_for_any_number_of_sources(numbers, tmp_path):
    for count in (3, 300):
        iterator = restored(tdb.mix({f"source {i}": numbers for i in range(count)}), None)
        next(iterator)
        tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / f"{count}-"))
        size = sum(file.stat().st_size for file in tmp_path.glob(f"{count}-*"))
        assert size < 1024 + 100 * count, size


def test_mixed_orders_are_the_same_in_every_release(numbers):
    sources = sources_of(numbers, web=300, code=200, art=50)
    mixture = tdb.mix(
        sources, {0: {"web": 3, "code": 1}, 1001: {"web": 0.5, "code": 0.3, "art": 0.2}}
    )
    assert first(mixture, 12, seed=5, start=996).tolist() == [
        215,
        166,
        1072,
        134,
        73,
        1190,
        71,
        2040,
        78,
        1027,
        200,
        1129,
    ]


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({"a": -1, "b": 1}, ValueError, "weight of 'a' must be a number from 0"),
        ({"a": float("nan"), "b": 1}, ValueError, "weight of 'a'"),
        ({"a": float("inf"), "b": 1}, ValueError, "finite"),
        ({"a": 0, "b": 0}, ValueError, "all 0"),
        ({"a": 1, "b": 1, "c": 1}, ValueError, "name 'c'"),
        ({"a": 1}, ValueError, "'b' has no weight"),
        ({5: {"a": 1, "b": 1}}, ValueError, "start at row 0"),
        ({0: {"a": 1, "b": 1}, 5: {"a": 0}}, ValueError, "from row 5 are all 0"),
        ({0: {"a": 1, "b": 1}, 5: 1}, TypeError, "from row 5 must be a dict"),
        ([1, 2], TypeError, "must be a dict"),
    ],
)
def test_bad_weights_are_refused(numbers, weights, error, message):
    with pytest.raises(error, match=message):
        tdb.mix({"a": numbers, "b": numbers}, weights)


def test_bad_sources_are_refused(numbers, tmp_path):
    snap, blank = corpus(tmp_path, [3]), corpus(tmp_path, [0])
    for sources, error, message in [
        ([numbers], TypeError, "by name"),
        ({}, ValueError, "from 1 to"),
        ({"a": numbers.dataset()}, TypeError, "takes snapshots"),
        ({"a": numbers.select([])}, ValueError, "'a' has no rows"),
        ({"a": tdb.pack(blank, 4)}, tf.errors.InvalidArgumentError, '"a" has no rows'),
        (
            {"a": snap, "b": snap.drop_columns("number")},
            ValueError,
            "\"number\" is in the source 'a'",
        ),
        ({"a": tdb.pack(snap, 4), "b": snap}, ValueError, "'b' is not. Pack it"),
        ({"a": tdb.pack(snap, 4), "b": tdb.pack(snap, 5)}, ValueError, "one length"),
        (
            {"a": tdb.pack(snap, 2, split=False)},
            tf.errors.InvalidArgumentError,
            'Source "a": Row 0',
        ),
    ]:
        with pytest.raises(error, match=message):
            tdb.mix(sources).dataset(2)
