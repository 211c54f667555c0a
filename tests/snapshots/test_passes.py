"""When tdb.snapshot writes, when it reads, and what it leaves on disk."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.snapshots.on_disk import (
    Counted,
    data_files,
    is_finished,
    key_folder,
    rows_of,
    runs,
    stored_rows,
    visible,
)

Dataset = tf.data.Dataset


def failing_at(bad, size):
    return Dataset.range(size).map(lambda i: i + 0 * (1 // (i - bad)))


def test_repeat_writes_once_and_then_reads(tmp_path):
    source = Counted(50)
    assert (
        rows_of(source.dataset.apply(tdb.snapshot(tmp_path, key="k")).repeat(3)) == [*range(50)] * 3
    )
    assert source.calls == 50


def test_another_process_reads_after_the_sources_are_gone(tmp_path):
    text = tmp_path / "lines.txt"
    text.write_text("a\nb\nc\n")

    def read():
        return rows_of(tf.data.TextLineDataset([str(text)]).apply(tdb.snapshot(tmp_path / "s")))

    assert read() == [b"a", b"b", b"c"]
    text.unlink()
    assert in_new_process(read) == [b"a", b"b", b"c"]


def test_an_iterator_decides_at_its_first_element(tmp_path):
    source = Counted(10)
    dataset = source.dataset.apply(tdb.snapshot(tmp_path / "s", key="k"))
    early, prefetching = iter(dataset), iter(dataset.map(tf.identity))
    assert not (tmp_path / "s").exists()
    rows_of(dataset)
    assert rows_of(early) == rows_of(prefetching) == [*range(10)]
    assert source.calls == 10


@pytest.mark.parametrize(
    ("batch", "steps"),
    [
        (lambda rows: rows, 10),
        (lambda rows: rows.batch(4), 3),
        (lambda rows: rows.batch(4, drop_remainder=True), 2),
    ],
)
def test_a_pass_of_known_length_is_complete_with_its_last_element(tmp_path, batch, steps):
    iterator = iter(batch(Dataset.range(10).apply(tdb.snapshot(tmp_path))))
    for _ in range(steps):
        assert not is_finished(tmp_path)
        next(iterator)
    assert stored_rows(tmp_path) == [*range(10)]


def test_a_pass_of_unknown_length_is_complete_at_its_end(tmp_path):
    iterator = iter(Dataset.range(3).filter(lambda _: True).apply(tdb.snapshot(tmp_path)))
    assert [int(next(iterator)) for _ in range(3)] == [0, 1, 2]
    assert not is_finished(tmp_path)
    assert rows_of(iterator) == []
    assert stored_rows(tmp_path) == [0, 1, 2]


def test_a_dropped_pass_leaves_nothing(tmp_path):
    dataset = Dataset.range(100).apply(tdb.snapshot(tmp_path))
    assert rows_of(dataset.take(99)) == [*range(99)]
    assert list(tmp_path.iterdir()) == []
    assert rows_of(dataset) == [*range(100)]


def test_a_pass_whose_input_raises_is_not_stored(tmp_path):
    dataset = failing_at(5, 10).apply(tdb.snapshot(tmp_path))
    with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
        rows_of(dataset)
    assert rows_of(dataset.ignore_errors()) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert not is_finished(tmp_path)


def test_errors_that_are_ignored_before_the_snapshot_are_part_of_its_input(tmp_path):
    rows_of(failing_at(1, 3).ignore_errors().apply(tdb.snapshot(tmp_path)))
    assert stored_rows(tmp_path) == [0, 2]


@pytest.mark.parametrize("key", [None, "name"])
def test_an_input_that_each_worker_would_shard_by_hint_is_refused(tmp_path, key):
    hint = tf.data.experimental.SHARD_HINT
    with pytest.raises(tf.errors.InvalidArgumentError, match="SHARD_HINT"):
        Dataset.range(6).shard(hint, hint).map(tf.square).apply(tdb.snapshot(tmp_path, key=key))
    assert rows_of(Dataset.range(6).shard(2, 1).apply(tdb.snapshot(tmp_path, key=key))) == [1, 3, 5]


@pytest.mark.parametrize("asserted", [3, 7])
def test_a_wrong_cardinality_is_not_stored(tmp_path, asserted):
    rows = Dataset.range(5).filter(lambda _: True)
    rows = rows.apply(tf.data.experimental.assert_cardinality(asserted))
    with pytest.raises(tf.errors.FailedPreconditionError, match="expected to contain"):
        rows_of(rows.apply(tdb.snapshot(tmp_path)))
    assert not is_finished(tmp_path)


@pytest.mark.parametrize(
    ("size", "shard_func", "shards"),
    [
        (1000, None, os.cpu_count()),
        (1, None, os.cpu_count()),
        (0, None, 0),
        (1000, lambda i: i % 7 * 1000 - 3, 7),
        (1000, lambda _: 0, 1),
        (0, lambda _: 0, 0),
    ],
)
def test_layout_on_disk(tmp_path, size, shard_func, shards):
    dataset = Dataset.range(size).apply(tdb.snapshot(tmp_path, shard_func=shard_func))
    assert rows_of(dataset.batch(500).repeat(2).unbatch()) == [*range(size)] * 2
    run, metadata = sorted(key_folder(tmp_path).iterdir())
    assert metadata.name == "snapshot.metadata"
    assert [shard.name for shard in sorted(run.iterdir())] == [
        f"{i:08d}.shard" for i in range(shards)
    ]


def test_the_order_depends_on_no_cpu_count(tmp_path, monkeypatch):
    for cpus in (7, 3):
        monkeypatch.setattr(os, "cpu_count", lambda cpus=cpus: cpus)
        assert rows_of(Dataset.range(100).apply(tdb.snapshot(tmp_path))) == [*range(100)]
    (run,) = runs(tmp_path)
    assert len(visible(run)) == len(data_files(run)) == 7


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8, tf.int32, tf.uint64])
def test_shard_func_gets_a_tuple_unpacked_and_returns_any_integer(tmp_path, dtype):
    rows = Dataset.range(9).map(lambda i: (i, {"twice": 2 * i}))
    by_rest = tdb.snapshot(tmp_path, shard_func=lambda _, rest: tf.cast(rest["twice"] % 3, dtype))
    assert rows_of(rows.apply(by_rest).repeat(2)) == rows_of(rows) * 2
    assert len(visible(runs(tmp_path)[0])) == 3


def by_branch(i):
    return tf.cond(i > 3, lambda: 1, lambda: 0)


def by_loop(i):
    return tf.while_loop(lambda rest: rest >= 2, lambda rest: [rest - 2], [i])[0]


@pytest.mark.parametrize("shard_func", [by_branch, by_loop, tf.function(by_branch)])
def test_shard_func_and_reader_func_may_branch_and_loop(tmp_path, shard_func):
    def read(shards):
        skipped = tf.cond(shards.cardinality() > 5, lambda: 1, lambda: 0)
        return shards.skip(tf.cast(skipped, tf.int64)).flat_map(lambda shard: shard)

    dataset = Dataset.range(8).apply(tdb.snapshot(tmp_path, "AUTO", read, shard_func))
    assert rows_of(dataset) == [*range(8)]
    assert rows_of(dataset) == sorted(range(8), key=lambda i: int(shard_func(tf.constant(i))))


def test_reader_func_gets_the_shards_in_the_order_of_their_values(tmp_path):
    scale = tf.constant(1, tf.int64)
    snapshot = tdb.snapshot(
        tmp_path,
        shard_func=lambda i: -(i % 3) * scale,
        reader_func=lambda shards: shards.flat_map(lambda shard: shard).map(lambda i: i * scale),
    )
    dataset = Dataset.range(8).apply(snapshot)
    assert rows_of(dataset) == [*range(8)]
    assert rows_of(dataset) == [2, 5, 1, 4, 7, 0, 3, 6]
    assert rows_of(dataset.batch(5)) == [[2, 5, 1, 4, 7], [0, 3, 6]]


def test_reader_func_can_interleave_the_default_shards(tmp_path):
    def interleave(shards):
        return shards.shuffle(8).interleave(tf.identity, cycle_length=4, num_parallel_calls=4)

    dataset = Dataset.range(100).apply(tdb.snapshot(tmp_path, reader_func=interleave))
    rows_of(dataset)
    assert sorted(rows_of(dataset)) == [*range(100)]


@pytest.mark.parametrize(
    "functions",
    [
        {"shard_func": lambda i: tf.cast(i, tf.float32)},
        {"shard_func": lambda i: tf.stack([i, i])},
        {"shard_func": lambda i: (i, i)},
        {"shard_func": lambda i: i > 0},
        {"shard_func": lambda _: "a"},
        {"shard_func": lambda _: None},
        {"shard_func": lambda _: np.float32(0)},
        {"shard_func": 3},
        {"reader_func": lambda _: 1},
        {"reader_func": lambda _: None},
        {"reader_func": lambda shards: shards},
        {"reader_func": lambda _: Dataset.from_tensors("a")},
    ],
)
def test_a_function_that_returns_something_else_is_a_type_error(tmp_path, functions):
    with pytest.raises(TypeError, match=next(iter(functions))):
        Dataset.range(3).apply(tdb.snapshot(tmp_path, **functions))


@pytest.mark.parametrize("compression", ["ZLIB", "gzip", "", "NONE", 1, ["GZIP"]])
def test_an_unknown_compression_is_a_value_error(tmp_path, compression):
    with pytest.raises(ValueError, match="compression"):
        tdb.snapshot(tmp_path, compression=compression)


@pytest.mark.parametrize("key", ["", ".", "..", "../x", "a/b", "a-tmp-b", "a\0", "x" * 300])
def test_a_key_must_name_one_folder(tmp_path, key):
    with pytest.raises(ValueError, match="key names a folder"):
        tdb.snapshot(tmp_path, key=key)


def test_compression_governs_writing_only(tmp_path):
    source = Counted(10)
    for compression in ("GZIP", None, "SNAPPY", "AUTO"):
        assert rows_of(source.dataset.apply(tdb.snapshot(tmp_path, compression, key="k"))) == [
            *range(10)
        ]
    assert source.calls == 10


def test_each_compression_stores_what_it_promises(tmp_path):
    def size(values, compression):
        folder = tmp_path / f"{len(visible(tmp_path))}"
        snap = tdb.materialize(Dataset.from_tensor_slices(values), folder, compression)
        np.testing.assert_array_equal(snap[:], values)
        return sum(file.stat().st_size for file in data_files(folder)) / values.nbytes

    small_integers = np.arange(20_000) % 200
    assert size(small_integers, None) >= 1
    assert 0.125 <= size(small_integers, "AUTO") < 0.135  # Narrowed, and still addressable.
    assert size(small_integers, "SNAPPY") < 0.03
    assert size(small_integers, "GZIP") < 0.03
    assert size(np.zeros((50, 2000), np.float32), "AUTO") < 0.1
    assert size(np.random.default_rng(0).random((50, 2000)), "AUTO") >= 1


def test_a_snapshot_of_a_snapshot_has_a_key_of_its_own(tmp_path):
    dataset = Dataset.range(10).apply(tdb.snapshot(tmp_path)).apply(tdb.snapshot(tmp_path))
    assert rows_of(dataset.repeat(2)) == [*range(10)] * 2
    assert len(list(tmp_path.glob("*/snapshot.metadata"))) == 2


def test_rewrites_and_nesting_keep_the_key(tmp_path):
    dataset = (
        Dataset.range(20).shuffle(20, seed=1).repeat(2).map(tf.square).apply(tdb.snapshot(tmp_path))
    )
    written = rows_of(Dataset.from_tensors(dataset).flat_map(lambda inner: inner))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    assert rows_of(dataset) == rows_of(dataset.with_options(options)) == written
    assert rows_of(dataset.prefetch(2).map(tf.identity).batch(7).unbatch()) == written
    assert sorted(rows_of(dataset.shuffle(9).repeat(2))) == sorted(written * 2)
    assert len(runs(tmp_path)) == 1


def test_cardinality_is_the_inputs(tmp_path):
    for rows in (
        Dataset.range(7),
        Dataset.range(7).repeat(),
        Dataset.range(7).filter(lambda _: True),
    ):
        dataset = rows.apply(tdb.snapshot(tmp_path))
        assert dataset.cardinality() == rows.cardinality()
        for drop in (False, True):
            assert dataset.batch(2, drop).cardinality() == rows.batch(2, drop).cardinality()


def test_it_works_inside_tf_function_under_the_same_key(tmp_path):
    def build(path):
        return Dataset.range(10).map(tf.square).apply(tdb.snapshot(path))

    @tf.function
    def total(path):
        result = tf.constant(0, tf.int64)
        for batch in build(path).batch(3):
            result += tf.reduce_sum(batch)
        return result

    assert total(tf.constant(str(tmp_path))) == total(tf.constant(str(tmp_path))) == 285
    assert sum(rows_of(build(tmp_path))) == 285
    assert len(runs(tmp_path)) == 1


def test_it_works_in_a_v1_session_and_from_an_imported_meta_graph(tmp_path):
    v1 = tf.compat.v1

    def build():
        rows = v1.data.Dataset.range(6).map(lambda i: i + 1)
        snapshot = tdb.snapshot(
            tmp_path / "s",
            shard_func=lambda i: i // 4,
            reader_func=lambda shards: shards.flat_map(lambda shard: shard),
        )
        return rows.apply(snapshot)

    with tf.Graph().as_default():
        tf.identity(v1.data.make_one_shot_iterator(build().repeat(2)).get_next(), "row")
        v1.train.export_meta_graph(str(tmp_path / "graph.meta"))

    def run_imported():
        tdb.load_ops()
        with tf.Graph().as_default(), v1.Session() as session:
            v1.train.import_meta_graph(str(tmp_path / "graph.meta"))
            return [session.run("row:0") for _ in range(12)]

    assert in_new_process(run_imported) == [1, 2, 3, 4, 5, 6] * 2
    assert rows_of(build()) == [1, 2, 3, 4, 5, 6]
    assert len(runs(tmp_path / "s")) == 1
