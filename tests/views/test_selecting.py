"""`select` and `filter`, and what any view can do."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import plain
from tests.training.runs import assert_resumes_from_every_save, make_model
from tf_databuf.views import picks, recipes

ROWS = 5000


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return tdb.materialize(np.arange(ROWS), tmp_path_factory.mktemp("numbers"), name="numbers")


def numbers(view):
    return view[:].numpy().tolist()


def test_what_plainly_means_the_same_has_one_identity(snap):
    even = np.arange(ROWS) % 2 == 0
    same = [even, even.tolist(), tf.constant(even), np.flatnonzero(even), pd.Series(even)]
    assert len({snap.select(rows).identity for rows in same}) == 1
    assert snap.filter(lambda x: x % 2 == 0).identity == snap.select(even).identity
    assert (
        snap.select(range(9, 99)).select(slice(1, 4)).identity == snap.select([10, 11, 12]).identity
    )
    assert snap.select(slice(None)).identity == snap.identity
    others = [snap.select(rows).identity for rows in ([1, 3], [3, 1], [1, 4], even, ~even)]
    assert len({snap.identity, *others}) == 6


@pytest.mark.parametrize(
    "kept", [ROWS // picks.MASK_SPARSITY, ROWS // picks.MASK_SPARSITY + 1, 4000]
)
def test_a_filter_holds_a_list_or_a_mask_whichever_is_small(snap, kept):
    chosen = np.sort(np.random.default_rng(0).choice(ROWS, kept, replace=False))
    view = snap.filter(lambda x: np.isin(x, chosen), batch_size=777)
    assert numbers(view) == chosen.tolist()
    overhead = len(pickle.dumps(snap.select([0, 2])))
    assert len(pickle.dumps(view)) - overhead <= min(8 * kept, ROWS // 8 + 640)


def test_a_sparse_mask_is_listed_in_pieces(snap):
    rows = [5, 64 * picks._WORDS_AT_ONCE - 1, 64 * picks._WORDS_AT_ONCE, 4_999_999]
    mask = np.zeros(1000 * ROWS, bool)
    mask[rows] = True
    assert numbers(tdb.concat([snap] * 1000).select(mask)) == [row % ROWS for row in rows]


def test_a_filter_whose_indices_would_pass_2_gib_goes_into_any_graph(snap, tmp_path):
    many = tdb.concat([tdb.concat([snap] * 300).select(slice(1, None))] * 200)
    mask = np.ones(len(many), bool)
    mask[7] = mask[-2] = False
    view = many.select(mask)
    assert len(view) * 8 > 2**31 and len(pickle.dumps(view)) < len(view) // 7
    batches = view.dataset(8, start=len(view) - 2)
    copied = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(batches))
    rebuilt = tf.data.experimental.from_variant(
        tf.raw_ops.DatasetFromGraph(graph_def=copied), batches.element_spec
    )
    assert plain(list(rebuilt)) == plain(list(batches)) == [[ROWS - 3, ROWS - 1]]
    assert int(tf.function(view.gather)([7])[0]) == 9


def test_ranges_splits_and_concats_of_a_billion_rows_hold_nothing_for_each(snap):
    many = tdb.concat([tdb.concat([snap] * 500).select(slice(None, None, -1))] * 400)
    part = many.select(slice(10, None)).split({"train": 0.9, "test": 0.1})["train"]
    assert len(many) == 10**9 and len(part) == 899_999_991
    assert len(pickle.dumps(part)) < 10_000
    batch, rows = next(iter(part.dataset(64, shuffle=True, with_indices=True)))
    assert plain(batch) == plain(part.gather(rows)) and max(rows) > 5 * 10**8


def test_a_view_reads_in_functions_and_in_sessions(snap):
    view = snap.select(np.arange(0, 900, 3)[::-1] ** 2 % ROWS)
    expected = numbers(view)
    assert plain(next(iter(tf.data.Dataset.range(300).batch(300).map(view.gather)))) == expected
    total = tf.function(
        lambda: view.dataset(7).reduce(np.int64(0), lambda a, b: a + tf.reduce_sum(b))
    )
    assert int(total()) == sum(expected)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = tf.compat.v1.data.make_one_shot_iterator(view.dataset(300)).get_next()
        assert session.run(batch).tolist() == expected


def test_a_checkpoint_restores_onto_the_same_view_on_other_workers(snap, tmp_path):
    def batches(path, size, seed=0, **shard):
        train = (
            tdb.Snapshot.open(path).filter(lambda x: x % 7 > 0).split({"a": 0.9, "b": None}, seed)
        )
        return iter(train["a"].dataset(size, shuffle=True, epoch=0, **shard))

    iterator = batches(snap.path, 600)
    next(iterator)
    saved = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "position"))

    def go_on(path, seed=0):
        workers = [batches(path, 200, seed, shard_index=i, num_shards=3) for i in range(3)]
        for worker in workers:
            tf.train.Checkpoint(iterator=worker).read(saved)
        return [np.concatenate(step).tolist() for step in zip(*workers, strict=True)]

    moved = tdb.materialize(np.arange(ROWS), tmp_path / "elsewhere", "GZIP")
    assert in_new_process(go_on, moved.path) == plain(list(iterator))
    with pytest.raises(tf.errors.FailedPreconditionError, match="other data"):
        go_on(snap.path, seed=1)


def test_a_snapshot_of_a_views_dataset_is_keyed_by_the_views_identity(snap, tmp_path):
    moved = tdb.materialize(np.arange(ROWS), tmp_path / "elsewhere")
    views = [snap.select([5, 1]), moved.select([5, 1]), snap.select([1, 5])]
    made = [tdb.materialize(view.dataset().map(tf.square), tmp_path / "made") for view in views]
    assert made[0].path == made[1].path != made[2].path
    assert numbers(made[2]) == [1, 25]


def test_fit_resumes_on_a_view_and_refuses_another(tmp_path):
    columns = {"x": np.arange(60, dtype="f").reshape(20, 3) / 60, "y": np.arange(20) % 2}
    pairs = tdb.materialize(columns, tmp_path).select_columns(("x", "y"))

    def data(seed=0):
        return pairs.split({"train": 10, "test": 10}, seed)["train"].dataset(4, shuffle=True)

    assert_resumes_from_every_save(make_model(), data, tmp_path / "runs", epochs=2)
    tdb.fit(make_model(), data(), tmp_path / "run", verbose=0)
    with pytest.raises(ValueError, match="other data"):
        tdb.fit(make_model(), data(seed=1), tmp_path / "run", epochs=2, verbose=0)


def test_a_view_reaches_a_loaders_workers(snap):
    class Squares(tdb.Dataset):
        def __init__(self, view):
            self.view = view

        def __len__(self):
            return len(self.view)

        def __getitem__(self, index):
            return int(self.view[index]) ** 2

    view = snap.filter(lambda x: x % 1000 == 3)
    with tdb.DataLoader(Squares(view), batch_size=5, num_workers=1) as loader:
        assert plain(list(loader)) == [[x**2 for x in numbers(view)]]


def test_a_view_keeps_its_sources_labels_and_has_no_path(snap):
    view = snap.select([3, 1])
    assert (view.name, view.path) == ("numbers", None)
    assert snap.path in repr(view) and "2 rows" in view._repr_html_()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0, ROWS], IndexError, "row 5000, but there are 5000"),
        ([-1], IndexError, "row -1"),
        (range(ROWS + 1), IndexError, "row 5000"),
        (np.ones(3, bool), ValueError, "each of the 5000 rows"),
        ([True, False], ValueError, "each of the 5000 rows"),
        ([[1]], ValueError, "a vector"),
        (3, ValueError, "a vector"),
        (np.array([0.5]), TypeError, "integers or a mask"),
        (len, TypeError, "filter takes a function"),
    ],
)
def test_select_refuses(snap, rows, error, message):
    with pytest.raises(error, match=message):
        snap.select(rows)


@pytest.mark.parametrize(
    ("predicate", "error", "message"),
    [
        (lambda x: x, TypeError, "gave int64"),
        (lambda x: None, TypeError, "gave NoneType"),
        (lambda x: x[1:] > 0, ValueError, r"\(4999,\) for 5000 rows"),
        (lambda x: True, ValueError, r"shape \(\)"),
        ("x > 0", TypeError, "a function"),
    ],
)
def test_filter_refuses(snap, predicate, error, message):
    with pytest.raises(error, match=message):
        snap.filter(predicate)


def test_a_filter_that_keeps_nothing_says_so(snap):
    with pytest.warns(UserWarning, match="kept none of the 5,000 rows"):
        assert numbers(snap.filter(lambda x: x < 0)) == []


def test_nesting_and_parts_have_limits(snap):
    view = snap.select([1, 0])
    for _ in range(recipes.MAX_DEPTH - 2):
        view = view.select([1, 0])
    assert numbers(view) == [1, 0]
    with pytest.raises(ValueError, match="save"):
        view.select([1, 0])
    wide = tdb.concat([snap] * 1022).select(slice(1, None))
    assert len(tdb.concat([wide] * 1023)) == 1023 * len(wide)
    with pytest.raises(ValueError, match="1,048,576 parts"):
        tdb.concat([wide] * 1024)
