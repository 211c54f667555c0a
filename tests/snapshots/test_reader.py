"""materialize and Snapshot."""

import collections
import fcntl
import itertools
import pickle
import pty
import struct
import sys
import termios

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.snapshots.on_disk import Counted, key_folder, rows_of, runs

Dataset = tf.data.Dataset


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return tdb.materialize(Dataset.range(103), tmp_path_factory.mktemp("numbers"))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    def record(i):
        return {"id": i, "ids": tf.range(i), "more": {"grid": tf.fill([i, 3 - i, 2], "x")}}

    return tdb.materialize(Dataset.range(4).map(record), tmp_path_factory.mktemp("records"))


def flat(dataset):
    return [row for batch in rows_of(dataset) for row in batch]


def test_materialize_and_snapshot_reuse_each_others_work(tmp_path):
    source = Counted(20)
    rows_of(source.dataset.apply(tdb.snapshot(tmp_path, key="a")))
    assert rows_of(tdb.materialize(source.dataset, tmp_path, key="a")) == [*range(20)]
    assert source.calls == 20

    squares = Dataset.range(5).map(tf.square)
    snap = tdb.materialize(squares, tmp_path / "b")
    assert tdb.materialize(squares, tmp_path / "b").path == snap.path
    assert rows_of(squares.apply(tdb.snapshot(tmp_path / "b"))) == [0, 1, 4, 9, 16]
    assert len(runs(tmp_path / "b")) == 1


def test_materialize_shows_progress_only_when_asked_or_on_a_terminal(tmp_path, capsys):
    tdb.load_ops()  # It has a message of its own if it has to compile.
    capsys.readouterr()
    tdb.materialize(Dataset.range(77), tmp_path / "quiet")
    assert capsys.readouterr().err == ""
    tdb.materialize(Dataset.range(77), tmp_path / "loud", progress=True)
    assert "77/77" in capsys.readouterr().err
    tdb.materialize(Dataset.range(77), tmp_path / "loud", progress=True)
    assert capsys.readouterr().err == ""


def test_writing_and_verifying_show_a_progress_bar_on_a_terminal(tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with open(terminal, "w") as stderr, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stderr)
        tdb.materialize(Dataset.range(77), tmp_path).verify()
        print("the end", file=stderr, flush=True)
        text = b""
        while b"the end" not in text:
            text += shown.read(4096)
    assert b"Writing: 100%" in text
    assert b"Verifying: 100%" in text


def test_materialize_refuses_an_endless_dataset(tmp_path):
    with pytest.raises(ValueError, match="no end"):
        tdb.materialize(Dataset.range(2).repeat(), tmp_path)


def test_another_element_spec_under_one_name_is_an_error(tmp_path):
    tdb.materialize(Dataset.from_tensors({"a": 1}), tmp_path, key="k")
    for other in ({"a": 1.0}, {"a": [1]}, {"b": 1}, (1,)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="element spec"):
            tdb.materialize(Dataset.from_tensors(other), tmp_path, key="k")


def test_open_says_where_snapshots_are(tmp_path):
    snap = tdb.materialize(Dataset.range(2), tmp_path)
    with pytest.raises(tf.errors.NotFoundError, match=f"one level down, such as {snap.path}"):
        tdb.Snapshot.open(tmp_path)
    with pytest.raises(tf.errors.NotFoundError, match="no snapshot"):
        tdb.Snapshot.open(tmp_path / "missing")


def test_rows_are_found_by_number(numbers):
    snap = pickle.loads(pickle.dumps(tdb.Snapshot.open(numbers.path)))
    assert (len(snap), snap.element_spec) == (103, tf.TensorSpec([], tf.int64))
    assert (snap[7], snap[-1], snap[np.int32(3)], snap[tf.constant(4)]) == (7, 102, 3, 4)
    assert plain(snap[100::2]) == [100, 102]
    assert plain(snap[2::-1]) == [2, 1, 0]
    for indices in ([5, 5, 0], np.array([9, 1], np.uint8), tf.constant([3]), range(3), []):
        assert plain(snap.gather(indices)) == list(indices)


def test_rows_that_do_not_exist_are_errors(numbers):
    with pytest.raises(IndexError):
        numbers[103]
    for row in (103, -1):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"no row {row}"):
            numbers.gather([0, row])
    with pytest.raises(TypeError):
        numbers.gather([0.5])
    with pytest.raises(ValueError, match="vector"):
        numbers.gather([[0]])


def test_gather_works_in_graphs(numbers):
    assert plain(tf.function(numbers.gather)(tf.constant([2, 1]))) == [2, 1]
    assert rows_of(Dataset.range(4).batch(3).map(numbers.gather)) == [[0, 1, 2], [3]]
    assert rows_of(Dataset.range(2).map(lambda i: numbers[i + 5])) == [5, 6]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        snap = tdb.Snapshot.open(numbers.path)
        batch = tf.compat.v1.data.make_one_shot_iterator(snap.dataset(2)).get_next()
        assert plain(session.run([snap.gather([8]), batch])) == [[8], [0, 1]]


@pytest.mark.parametrize("batch_size", [None, 1, 10, 103, 200])
@pytest.mark.parametrize("drop_remainder", [False, True])
def test_batches_and_cardinality_are_stocks(numbers, batch_size, drop_remainder):
    ours = numbers.dataset(batch_size, drop_remainder=drop_remainder, num_epochs=2)
    stock = Dataset.range(103)
    stock = (stock.batch(batch_size, drop_remainder) if batch_size else stock).repeat(2)
    assert (ours.element_spec, len(ours)) == (stock.element_spec, len(stock))
    assert rows_of(ours) == rows_of(stock)


def test_endless_epochs_of_nothing_end(tmp_path, numbers):
    assert numbers.dataset(num_epochs=None).cardinality() == tf.data.INFINITE_CARDINALITY
    empty = tdb.materialize(Dataset.range(0), tmp_path)
    for dataset in (
        empty.dataset(num_epochs=None),
        numbers.dataset(200, num_epochs=None, drop_remainder=True),
    ):
        assert (len(dataset), rows_of(dataset)) == (0, [])


def test_every_order_of_four_rows_is_equally_likely(tmp_path):
    snap = tdb.materialize(Dataset.range(4), tmp_path)
    (orders,) = snap.dataset(4, shuffle=True, num_epochs=4800).batch(4800)
    counts = collections.Counter(map(tuple, plain(orders)))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 0.001


def test_the_order_is_the_shared_function_of_seed_and_epoch(numbers):
    expected = plain(tdb.load_ops().databuf_permute(range(103), 103, seed=5, epoch=2))
    assert rows_of(numbers.dataset(shuffle=True, seed=5, epoch=2)) == expected
    assert flat(numbers.dataset(7, shuffle=True, seed=5, epoch=2)) == expected


def test_each_iterator_and_each_repeat_takes_the_next_epoch(numbers):
    epochs = [rows_of(numbers.dataset(103, shuffle=True, epoch=k))[0] for k in range(7)]
    assert len(set(map(tuple, epochs))) == 7
    dataset = numbers.dataset(103, shuffle=True)
    unused = iter(dataset)
    assert rows_of(dataset) + rows_of(dataset.map(tf.identity)) == epochs[:2]
    assert rows_of(dataset.repeat(3)) + rows_of(unused) == epochs[2:6]

    twice = numbers.dataset(103, shuffle=True, num_epochs=2)
    assert rows_of(twice) + rows_of(twice) == epochs[:4]
    pinned = numbers.dataset(103, shuffle=True, epoch=4, num_epochs=None).take(3)
    assert rows_of(pinned) == rows_of(pinned) == epochs[4:]


def test_a_window_mixes_rows_of_few_blocks_from_all_over(tmp_path):
    snap = tdb.materialize(Dataset.range(6400), tmp_path, "GZIP")
    dataset = snap.dataset(640, shuffle=True, shuffle_window=640 * 8)
    first, second = rows_of(dataset), rows_of(dataset)
    assert first != second
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == [*range(6400)]
    for window in first:
        assert len({row // 80 for row in window}) == 8
        assert max(window) - min(window) > 640
        assert np.mean(np.diff(window[::8]) == 1) < 0.2


def test_the_windowed_order_never_changes(numbers):
    order = rows_of(numbers.dataset(shuffle=True, seed=1, epoch=0, shuffle_window=200))
    assert order[:12] == [5, 19, 15, 78, 98, 83, 84, 27, 6, 16, 12, 79]


def test_variable_columns_come_padded_or_ragged(records):
    (padded,) = records.dataset(4)
    (expected,) = records.dataset().padded_batch(4)
    assert plain(padded) == plain(expected) == plain(records.gather(range(4)))

    (ragged,) = records.dataset(4, ragged=True)
    assert plain(ragged) == plain(records.gather(range(4), ragged=True))
    assert plain(ragged["id"]) == [0, 1, 2, 3]
    assert plain(ragged["ids"]) == [[], [0], [0, 1], [0, 1, 2]]
    assert plain(ragged["more"]["grid"]) == [plain(row["more"]["grid"]) for row in records]
    assert ragged["more"]["grid"].shape.as_list() == [4, None, None, 2]


def test_columns_are_chosen_by_key_path_or_position(records, tmp_path):
    assert rows_of(records.dataset(4, columns=["id"])) == [{"id": [0, 1, 2, 3]}]
    assert plain(records.gather([0], columns="more/grid")).keys() == {"more"}
    with pytest.raises(ValueError, match=r"has the columns \['id', 'ids', 'more/grid'\]"):
        records.dataset(columns=["label"])
    triples = tdb.materialize(Dataset.from_tensors((1, {"a": 2, "b": 3}, 4)), tmp_path)
    assert rows_of(triples.dataset(columns=["1/b", 2])) == [({"b": 3}, 4)]


def test_columns_that_are_not_named_are_not_read(tmp_path):
    noise = np.random.default_rng(0).random((100, 1000))
    snap = tdb.materialize(Dataset.from_tensor_slices({"x": noise, "y": noise[:, 0]}), tmp_path)
    before = tdb.load_ops().databuf_bytes_loaded()
    rows_of(snap.dataset(50, columns=["y"]))
    assert 800 <= tdb.load_ops().databuf_bytes_loaded() - before < 8000


def test_seeds_follow_seed_epoch_and_row_alone(numbers):
    def seeds(**arguments):
        dataset = numbers.dataset(with_seeds=True, **{"epoch": 0, **arguments})
        pairs = dataset.unbatch() if "batch_size" in arguments else dataset
        return {row: tuple(seed) for row, seed in rows_of(pairs)}

    assert seeds() == seeds(batch_size=9, shuffle=True)
    assert len({*seeds().values(), *seeds(epoch=1).values(), *seeds(seed=1).values()}) == 3 * 103
    noise = numbers.dataset(with_seeds=True).map(
        lambda _, seed: tf.random.stateless_normal([], seed)
    )
    assert len(set(rows_of(noise))) == 103


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"shuffle": True, "shuffle_window": 200}])
@pytest.mark.parametrize(("batch_size", "num_shards"), [(10, 3), (17, 2), (1, 8)])
def test_shards_split_every_step(numbers, order, batch_size, num_shards):
    whole = rows_of(numbers.dataset(batch_size * num_shards, epoch=0, **order))
    shards = [
        rows_of(numbers.dataset(batch_size, epoch=0, shard_index=i, num_shards=num_shards, **order))
        for i in range(num_shards)
    ]
    for step, *shares in zip(whole, *shards, strict=True):
        assert sorted(itertools.chain(*shares)) == sorted(step)
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"batch_size": 2, "shuffle": True, "num_shards": 2}, ValueError, "requires `epoch`"),
        ({"num_shards": 2}, ValueError, "same number of steps"),
        ({"batch_size": 2, "shard_index": 2, "num_shards": 2}, ValueError, "shard_index"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.0}, TypeError, "batch_size"),
        ({"epoch": -1}, ValueError, "epoch"),
        ({"num_epochs": -1}, ValueError, "num_epochs"),
        ({"seed": None}, TypeError, "seed"),
        ({"shuffle_window": 100}, ValueError, "shuffle=True"),
    ],
)
def test_bad_arguments_are_named(numbers, arguments, error, text):
    with pytest.raises(error, match=text):
        numbers.dataset(**arguments)


def test_a_snapshot_that_was_replaced_is_not_read_in_the_place_of_the_old(tmp_path):
    old = tdb.materialize(Dataset.range(3), tmp_path / "a", key="k")
    dataset = old.dataset()
    tdb.materialize(Dataset.range(1, 4), tmp_path / "b", key="k")
    key_folder(tmp_path / "a").rename(tmp_path / "gone")
    key_folder(tmp_path / "b").rename(old.path)
    with pytest.raises(tf.errors.FailedPreconditionError, match="other rows"):
        rows_of(dataset)
