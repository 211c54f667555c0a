"""`split`: at random, by a column's hash, and stratified."""

import pickle

import numpy as np
import pytest
import scipy.stats

import tf_databuf as tdb


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("splits")


def table(folder, size, first=0):
    rows = np.arange(first, first + size)
    columns = {"row": rows, "user": rows * 7919 % 1000, "label": (rows**2 % 7).astype(np.int32)}
    return tdb.materialize(columns | {"name": [f"ü{user}" for user in columns["user"]]}, folder)


def rows_in(parts, column="row"):
    return {
        name: part.gather(range(len(part)), column)[column].numpy() for name, part in parts.items()
    }


@pytest.mark.parametrize("stratify", [None, "label"])
@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1000, 70_001])
def test_parts_are_disjoint_complete_in_order_and_of_exact_sizes(folder, size, stratify):
    snap, random = table(folder, 70_001).select(range(size)), np.random.default_rng(size)
    for seed in range(4):
        ends = np.sort(random.integers(size + 1, size=seed + 1))
        counts = dict(enumerate(np.diff([0, *ends, size])))
        parts = rows_in(snap.split(counts, seed, stratify=stratify))
        assert {name: len(rows) for name, rows in parts.items()} == counts
        assert all((np.diff(rows) > 0).all() for rows in parts.values())
        assert np.array_equal(np.sort(np.concatenate([*parts.values()])), np.arange(size))


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [
        ({"train": 0.9, "test": 0.1}, [900, 100]),
        ({"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}, [333, 334, 333]),
        ({"train": None, "test": 0.25}, [750, 250]),
        ({"train": None, "test": 7}, [993, 7]),
        ({"train": 1.0, "test": 0}, [1000, 0]),
    ],
)
def test_fractions_counts_and_the_rest(folder, parts, sizes):
    split = table(folder, 1000).split(parts)
    assert [*split] == [*parts] and [len(part) for part in split.values()] == sizes


def test_every_row_is_as_likely_to_be_held_out(folder):
    snap, held = table(folder, 150), np.zeros(150)
    for seed in range(300):
        held[rows_in({0: snap.split({"train": 139, "test": 11}, seed)["test"]})[0]] += 1
    assert scipy.stats.chisquare(held).pvalue > 0.001


@pytest.mark.parametrize("way", [{}, {"by": "user"}, {"stratify": "label"}])
def test_the_seed_counts_and_the_order_of_the_dict_does_not(folder, way):
    snap = table(folder, 1000)
    first, swapped = {"train": 0.9, "test": 0.1}, {"test": 0.1, "train": 0.9}
    calls = [(first, 0), (swapped, 0), (first, 1)]
    tests = [set(rows_in(snap.split(parts, seed, **way))["test"]) for parts, seed in calls]
    assert tests[0] == tests[1] and len(tests[0] & tests[2]) < 30


@pytest.mark.parametrize("by", ["user", "name", ["user", "label"]])
def test_a_group_is_in_one_part_and_stays_there_when_rows_are_appended(folder, by):
    old, fractions = table(folder, 70_001), {"train": 0.8, "validation": 0.1, "test": 0.1}
    before = rows_in(old.split(fractions, by=by))
    after = rows_in(tdb.concat([old, table(folder, 5000, first=70_001)]).split(fractions, by=by))
    assert sum(map(len, after.values())) == 75_001
    groups = []
    for name, rows in after.items():
        assert np.array_equal(rows[rows <= 70_000], before[name])
        assert abs(len(rows) / 75_001 - fractions[name]) < 0.04
        groups.append(set(rows * 7919 % 1000 * 7 + (rows**2 % 7 if len(by) == 2 else 0)))
    assert sum(map(len, groups)) == len(set.union(*groups))


def test_a_groups_part_does_not_depend_on_how_its_number_is_stored(folder):
    found = set()
    for dtype in (np.int16, np.uint32, np.int64, np.float32, np.float64):
        snap = tdb.materialize({"user": np.arange(300).astype(dtype)}, folder)
        found.add(tuple(rows_in(snap.split({"a": 0.5, "b": 0.5}, by="user"), "user")["a"]))
    assert len(found) == 1


def test_a_part_is_split_again_by_another_hash(folder):
    fractions = {"a": 0.8, "b": 0.2}
    first = pickle.loads(pickle.dumps(table(folder, 70_001).split(fractions, by="name")["a"]))
    again = first.drop_columns("label").split(fractions, by="name")
    assert abs(len(again["b"]) / len(first) - 0.2) < 0.04
    with pytest.warns(UserWarning, match="another seed"):
        first.save(folder).split(fractions, by="name")


def test_each_class_keeps_its_share(folder):
    snap, fractions = table(folder, 70_001), {"train": 0.7, "validation": 0.2, "test": 0.1}
    whole = np.bincount(snap[:]["label"])
    for name, labels in rows_in(snap.split(fractions, stratify="label"), "label").items():
        assert np.abs(np.bincount(labels) - whole * fractions[name]).max() < 2


def test_splits_are_the_same_in_every_release(folder):
    snap, parts = table(folder, 200), {"train": 0.9, "validation": 0.07, "test": 0.03}
    ways = [{}, {"by": "user"}, {"by": "name"}, {"stratify": "label"}]
    assert [rows_in(snap.split(parts, 5, **way))["test"].tolist() for way in ways] == [
        [31, 67, 119, 131, 147, 193],
        [113, 155, 171, 199],
        [44, 67, 105, 109, 127, 176, 181],
        [62, 103, 109, 133, 139, 198],
    ]
    assert snap.split(parts, 5)["test"].identity == "view-26aa2391e2acee15bb1592e5"


@pytest.mark.parametrize(
    ("parts", "options", "error", "message"),
    [
        ({"a": 0.9, "b": 0.2}, {}, ValueError, "add up to 1, but give 1.1"),
        ({"a": 90, "b": 10}, {}, ValueError, "add up to the 1,000 rows, but give 100"),
        ({"a": None, "b": None}, {}, ValueError, "One of them may be None"),
        ({"a": 1.5, "b": -0.5}, {}, ValueError, "from 0 to 1"),
        ({"a": float("nan"), "b": 0.5}, {}, ValueError, "from 0 to 1"),
        ({"a": "half"}, {}, TypeError, "must be a number"),
        ({}, {}, ValueError, "from 1 to 1024 parts"),
        (dict.fromkeys(range(1025), 0), {}, ValueError, "from 1 to 1024 parts"),
        ([0.9, 0.1], {}, TypeError, "takes a dict"),
        ({"a": 900, "b": 100}, {"by": "user"}, ValueError, "fractions, not counts"),
        ({"a": 1.0}, {"by": "users"}, ValueError, r"\['users'\] were asked for"),
        ({"a": 1.0}, {"by": "user", "stratify": "label"}, ValueError, "not both"),
    ],
)
def test_split_refuses(folder, parts, options, error, message):
    with pytest.raises(error, match=message):
        table(folder, 1000).split(parts, **options)


def test_a_column_of_varying_shape_makes_no_groups(folder):
    with pytest.raises(ValueError, match=r'"ids" is int64\[\?\]'):
        tdb.materialize({"ids": [[1], [2, 3]]}, folder).split({"a": 1.0}, by="ids")
