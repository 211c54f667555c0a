import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step, plain
from tf_databuf._tf_private.datasets import iterator_state, set_iterator_state

ROWS = 200
SOURCE_LENGTHS, TARGET_LENGTHS = np.random.default_rng(0).integers(1, 21, (2, ROWS))


def pairs(count=ROWS):
    def row(number, source_length, target_length):
        return {
            "row": number,
            "source": tf.fill([source_length], number + 1),
            "target": tf.fill([target_length, 2], -1.0 - tf.cast(number, tf.float32)),
        }

    columns = np.arange(ROWS), SOURCE_LENGTHS, TARGET_LENGTHS
    return tf.data.Dataset.from_tensor_slices(columns).take(count).map(row)


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return tdb.materialize(pairs(), tmp_path_factory.mktemp("snapshots"))


def rows_of(batches):
    return [batch["row"].numpy().tolist() for batch in batches]


def joined(batches):
    return [row for rows in batches for row in rows]


def save(iterator, path):
    return tf.train.Checkpoint(iterator=iterator).write(str(path))


def restored(dataset, path):
    iterator = iter(dataset)
    tf.train.Checkpoint(iterator=iterator).read(path).assert_consumed()
    return iterator


@pytest.mark.parametrize("by", ["source", ["target"], ("source", "target")])
def test_every_row_comes_once_padded_and_within_the_budget(snap, by):
    dataset = tdb.bucketed(snap, by, 100)
    batches = list(dataset)
    assert len(dataset) == len(batches)
    assert sorted(joined(rows_of(batches))) == list(range(ROWS))
    for batch in batches:
        rows = batch["row"].numpy()
        assert sum(len(rows) * batch[name].shape[1] for name in tf.nest.flatten(by)) <= 100
        in_source = np.arange(SOURCE_LENGTHS[rows].max()) < SOURCE_LENGTHS[rows, None]
        in_target = np.arange(TARGET_LENGTHS[rows].max()) < TARGET_LENGTHS[rows, None]
        np.testing.assert_array_equal(batch["source"], in_source * (rows[:, None] + 1))
        np.testing.assert_array_equal(batch["target"][..., 1], in_target * (-1 - rows[:, None]))
    assert dataset.element_spec["target"] == tf.TensorSpec([None, None, 2], tf.float32)


def test_padding_is_small_and_batches_are_full(tmp_path):
    lengths = np.random.default_rng(1).lognormal(np.log(100), 0.6, 10_000).clip(4, 512).astype(int)
    rows = tf.data.Dataset.from_tensor_slices(lengths).map(lambda n: (tf.ones([n], tf.int8), n))
    sizes = [ids.numpy().size for ids, _ in tdb.bucketed(tdb.materialize(rows, tmp_path), 0, 4096)]
    assert lengths.sum() > 0.97 * sum(sizes)
    assert sum(sizes) > 0.95 * 4096 * len(sizes)


def test_each_iterator_and_each_pass_takes_the_next_epoch(snap):
    epochs = [rows_of(tdb.bucketed(snap, "source", 100, epoch=epoch)) for epoch in range(3)]
    dataset = tdb.bucketed(snap, "source", 100)
    assert [rows_of(dataset) for _ in range(3)] == epochs
    assert rows_of(tdb.bucketed(snap, "source", 100).repeat(3)) == joined(epochs)
    looped = tdb.bucketed(snap, "source", 100, epoch=1, num_epochs=2)
    assert rows_of(looped) == rows_of(looped) == epochs[1] + epochs[2]
    assert len(looped) == 2 * len(epochs[0])
    endless = tdb.bucketed(snap, "source", 100, num_epochs=None)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY


def test_batches_differ_between_epochs_and_seeds(snap):
    first, *others = (
        set(map(frozenset, rows_of(tdb.bucketed(snap, "source", 100, seed, epoch))))
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    )
    assert all(len(first & other) < len(first) / 4 for other in others)


def test_the_order_never_changes(snap):
    batches = tdb.bucketed(snap, "source", 60, seed=7, epoch=3).take(2)
    assert rows_of(batches) == [[66, 85, 81, 110, 18], [161, 142, 101]]


def test_a_set_of_columns_gives_one_plan_whatever_its_order(snap):
    class Backwards(set):  # A set's order differs from process to process.
        def __iter__(self):
            return iter(sorted(super().__iter__(), reverse=True))

    names = ["source", "target"]
    expected = rows_of(tdb.bucketed(snap, names, 100))
    assert rows_of(tdb.bucketed(snap, Backwards(names), 100)) == expected


def test_planning_reads_no_values(tmp_path):
    rows = tf.data.Dataset.range(1, 41).map(lambda n: tf.fill([n], 1.2345))
    snap = tdb.materialize(rows, tmp_path, compression=None)
    for file in Path(snap.path).rglob("*.snapshot"):
        file.write_bytes(file.read_bytes().replace(np.float32(1.2345).tobytes(), bytes(4)))
    dataset = tdb.bucketed(snap, None, 40)
    assert len(dataset) > 20
    with pytest.raises(tf.errors.DataLossError):
        list(dataset)


def test_a_long_row_is_an_error_unless_it_is_dropped(snap):
    row = np.flatnonzero(SOURCE_LENGTHS > 18)[0]
    message = f"Row {row} has length {SOURCE_LENGTHS[row]}, which exceeds batch_tokens=18"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tdb.bucketed(snap, "source", 18)
    kept = joined(rows_of(tdb.bucketed(snap, "source", 18, drop_long=True)))
    assert sorted(kept) == np.flatnonzero(SOURCE_LENGTHS <= 18).tolist()


def test_boundaries_fix_the_shapes(snap):
    dataset = tdb.bucketed(snap, ["source", "target"], 200, boundaries=[(8, 10), 15, (24, 20)])
    last_shapes = set()
    for _ in range(3):
        batches = list(dataset)
        *shapes, last = [(*b["source"].shape, b["target"].shape[1]) for b in batches]
        assert set(shapes) == {(11, 8, 10), (6, 15, 15), (4, 24, 20)}
        assert sorted(joined(rows_of(batches))) == list(range(ROWS))
        lengths = np.concatenate([np.count_nonzero(b["source"], axis=1) for b in batches])
        assert (lengths == SOURCE_LENGTHS[joined(rows_of(batches))]).all()
        last_shapes.add(last)
    assert len(last_shapes) == 1


def test_columns_need_not_include_the_one_to_bucket_by(snap):
    batches = list(tdb.bucketed(snap, "source", 100, columns=["row"]))
    assert batches[0].keys() == {"row"}
    assert rows_of(batches) == rows_of(tdb.bucketed(snap, "source", 100))


def workers(snap, count, **options):
    return [
        tdb.bucketed(snap, "source", 100, epoch=2, shard_index=i, num_shards=count, **options)
        for i in range(count)
    ]


@pytest.mark.parametrize("count", [2, 3, 7])
def test_workers_take_the_same_number_of_steps_and_share_the_rows(snap, count):
    datasets = workers(snap, count)
    batches = [rows_of(dataset) for dataset in datasets]
    assert {len(steps) for steps in batches} == {len(dataset) for dataset in datasets}
    assert len({len(steps) for steps in batches}) == 1
    assert all(joined(batches))
    assert sorted(joined(joined(batches))) == list(range(ROWS))


@pytest.mark.parametrize("symbolic", [False, True])
def test_resumes_at_every_step(snap, tmp_path, symbolic):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = symbolic

    def make():
        dataset = tdb.bucketed(snap, "source", 500, columns=["row"])
        return iter(dataset.repeat(2).with_options(options))

    assert_resumes_at_every_step(make, tmp_path)


def test_a_small_checkpoint_resumes_in_another_process(snap, tmp_path):
    iterator = iter(tdb.bucketed(snap, "source", 100, num_epochs=2))
    for _ in range(30):
        next(iterator)
    checkpoint, path = save(iterator, tmp_path / "checkpoint"), snap.path
    (state,) = tmp_path.glob("checkpoint.data-*")
    assert state.stat().st_size < 1024

    def resume():
        dataset = tdb.bucketed(tdb.Snapshot.open(path), "source", 100, num_epochs=2)
        return plain(list(restored(dataset, checkpoint)))

    assert in_new_process(resume) == plain(list(iterator))


@pytest.mark.parametrize(("before", "after"), [(4, 3), (4, 1), (3, 8)])
def test_resumes_on_another_number_of_workers(snap, tmp_path, before, after):
    iterators, seen = [iter(dataset) for dataset in workers(snap, before)], []
    resumed = workers(snap, after)
    for step in zip(*iterators, strict=True):
        seen += joined(rows_of(step))
        checkpoint = save(iterators[-1], tmp_path / "checkpoint")
        rest = [rows_of(restored(dataset, checkpoint)) for dataset in resumed]
        assert len({len(steps) for steps in rest}) == 1
        assert sorted(seen + joined(joined(rest))) == list(range(ROWS))


def test_a_checkpoint_of_another_plan_or_snapshot_is_refused(snap, tmp_path):
    iterator = iter(tdb.bucketed(snap, "source", 100))
    next(iterator)
    checkpoint = save(iterator, tmp_path / "checkpoint")
    for other in (
        tdb.bucketed(snap, "source", 101),
        tdb.bucketed(snap, "target", 100),
        tdb.bucketed(snap, "source", 100, seed=1),
        tdb.bucketed(snap, "source", 100, boundaries=[20], columns=["source"]),
        tdb.bucketed(tdb.materialize(pairs(ROWS - 1), tmp_path / "other"), "source", 100),
    ):
        with pytest.raises(tf.errors.FailedPreconditionError):
            restored(other, checkpoint)


def test_a_checkpoint_of_a_newer_release_is_refused(snap):
    dataset = tdb.bucketed(snap, "source", 100, epoch=3)
    saved = iter(dataset)
    next(saved)
    state = tf.io.serialize_tensor(iterator_state(saved)).numpy()
    # The values are compressed, but their names are not: the epoch is to pass for the version.
    swapped = {b"@@version@@": b"@@epoch@@", b"@@epoch@@": b"@@version@@"}
    newer = re.sub(b"|".join(swapped), lambda name: swapped[name[0]], state)
    with pytest.raises(tf.errors.UnimplementedError, match="version 3, so a newer tf_databuf"):
        set_iterator_state(iter(dataset), tf.io.parse_tensor(newer, tf.variant))


def test_an_empty_snapshot_gives_no_batch(tmp_path):
    empty = tdb.materialize(pairs(0), tmp_path)
    assert list(tdb.bucketed(empty, "source", 10, num_epochs=None)) == []


def test_it_runs_inside_a_function(snap):
    @tf.function
    def total():
        batches = tdb.bucketed(snap, "source", 100)
        return batches.reduce(np.int64(0), lambda sum_, batch: sum_ + tf.reduce_sum(batch["row"]))

    assert total() == sum(range(ROWS))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"by": "sauce"}, ValueError, "sauce"),
        ({"by": "row"}, ValueError, "no length"),
        ({"by": len}, TypeError, "`by` takes a column's name"),
        ({"boundaries": 20, "columns": ["row"]}, TypeError, "a list of lengths"),
        ({"by": []}, ValueError, "at least one column"),
        ({"batch_tokens": 0}, ValueError, "batch_tokens must be at least 1"),
        ({"batch_tokens": 1.5}, TypeError, "batch_tokens must be an integer"),
        ({"num_shards": 2}, ValueError, "epoch"),
        ({"shard_index": 2, "num_shards": 2, "epoch": 0}, ValueError, "shard_index"),
        ({"boundaries": [20]}, ValueError, "'target' varies in shape"),
        ({"boundaries": [(5, 5)], "columns": ["row"]}, ValueError, "one length for each"),
        ({"boundaries": [20, 10], "columns": ["row"]}, tf.errors.InvalidArgumentError, "increase"),
    ],
)
def test_bad_arguments_are_refused(snap, arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        tdb.bucketed(snap, **{"by": "source", "batch_tokens": 100, **arguments})


def test_other_columns_of_any_kind_come_along(tmp_path):
    def row(n):
        words = tf.fill([n], "word")
        return words, {"ragged": tf.ragged.range([n, 1]), "text": tf.strings.as_string(n)}

    snap = tdb.materialize(tf.data.Dataset.range(1, 4).map(row), tmp_path)
    ((words, others),) = tdb.bucketed(snap, None, 9)
    assert plain(words[2]) == [b"word", b"", b""]
    assert plain(others["ragged"][1]) == [[0, 1], [0]]
    assert plain(others["text"]) == [b"3", b"2", b"1"]


def test_a_worker_with_no_row_left_gets_an_empty_batch(tmp_path):
    single = tdb.materialize(pairs(1), tmp_path)
    for options in ({}, {"boundaries": [20], "columns": ["row", "source"]}):
        assert [rows_of(dataset) for dataset in workers(single, 2, **options)] == [[[0]], [[]]]


@pytest.mark.parametrize(
    "change",
    [
        {"folder": ["a", "b"]},
        {"batch_tokens": [1, 2]},
        {"batch_tokens": -1},
        {"num_shards": 0},
        {"num_shards": 2**62},
        {"shard_index": -1},
        {"epoch": -2},
        {"by": []},
        {"by": [0]},
        {"by": [3]},
        {"by": [-1]},
        {"by": [1] * 6},
        {"boundaries": [-5]},
        {"columns": [7]},
        {"output_types": [tf.string]},
    ],
    ids=str,
)
def test_the_op_refuses_impossible_inputs(snap, change):
    valid = {
        **{"folder": snap.path, "identity": "", "by": [1], "boundaries": [], "columns": [0]},
        **{"batch_tokens": 100, "drop_long": False, "seed": 0, "epoch": 0, "num_epochs": 1},
        **{"shard_index": 0, "num_shards": 1, "output_types": [tf.int64], "output_shapes": [None]},
    }
    tdb.load_ops().databuf_bucketed_dataset(**valid)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tdb.load_ops().databuf_bucketed_dataset(**valid | change)


@pytest.mark.parametrize("boundaries", [None, [5, 12]])
@pytest.mark.parametrize("window", [None, 2000, 10**9])
def test_windows_give_every_row_once_and_resume_and_skip(tmp_path, window, boundaries):
    rows = {"ids": [np.arange(i * 7 % 13) for i in range(300)], "row": np.arange(300)}
    snap = tdb.materialize(rows, tmp_path, "SNAPPY")

    def batches(shard_index):
        options = {"shuffle_window": window, "boundaries": boundaries, "columns": "row"}
        return tdb.bucketed(snap, "ids", 200, 1, 0, 2, shard_index, 3, **options)

    steps = assert_resumes_at_every_step(lambda: iter(batches(2)), tmp_path)
    everyones = [row for i in range(3) for batch in batches(i) for row in batch["row"].numpy()]
    assert sorted(everyones) == sorted([*range(300)] * 2) and len(steps) == len(batches(0))
    for done in range(len(steps) + 1):
        assert plain(list(batches(2).skip(done))) == steps[done:]


def test_windows_read_each_block_once_and_are_the_same_in_every_release(tmp_path):
    sizes = np.arange(1200) % 3 + 1  # 300 MiB, which no cache of the default size holds.
    rows = {"ids": [np.zeros(size << 14) for size in sizes], "row": np.arange(1200)}
    snap, loaded = tdb.materialize(rows, tmp_path, "SNAPPY"), tdb.load_ops().databuf_bytes_loaded
    before = int(loaded())
    batches = tdb.bucketed(snap, "ids", 6 << 14, seed=5, shuffle_window=16 << 20)
    order = [batch["row"].numpy().tolist() for batch in batches]
    assert int(loaded()) - before < 2 * snap.describe("ids")["ids"]["bytes"]
    assert order[:2] == [[389, 263], [544, 547, 847]]
