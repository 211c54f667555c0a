"""`pack`, against lists of documents."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.streams.corpora import EOS, PLACES, corpus, document, joined, segments

WINDOW = 4096  # Documents, at these lengths.


@pytest.mark.parametrize("seed", range(24))
def test_every_token_comes_once_an_epoch(tmp_path, seed):
    random = np.random.default_rng(seed)
    size = [1, 50, WINDOW, WINDOW + 1, 3 * WINDOW, 300][seed % 6]
    split, shuffle, eos = seed // 6 % 2 == 0, seed // 12 == 0, random.choice([None, EOS])
    length = random.integers(10, 60)
    lengths = random.integers(0, 10, size)
    lengths[0] = 3 * length + 1 if split else length - 1
    snap = corpus(tmp_path, lengths, compression=random.choice(["AUTO", "SNAPPY"]))
    window = random.choice([0, 5000]) if shuffle else None
    packed = tdb.pack(snap, length, split=split, eos=eos)
    batches = packed.dataset(500, shuffle, seed, shuffle_window=window, with_indices=True)
    documents = [document(i, n) + [eos] * (eos is not None) for i, n in enumerate(lengths)]

    for _ in range(2):
        batch, indices = joined(epoch := list(batches))
        assert len(epoch) == len(batches) and batch.keys() == packed.element_spec.keys()
        assert np.array_equal(indices < 0, batch["segment_ids"] == 0)
        order = [number for number, _ in itertools.groupby(indices[indices >= 0].tolist())]
        assert sorted(order) == [i for i, tokens in enumerate(documents) if tokens]
        assert batch["ids"][indices >= 0].tolist() == [t for i in order for t in documents[i]]
        found = [segment for row in segments(batch) for segment in row]
        if split:
            assert batch["segment_ids"][:-1].all() and (shuffle or order == sorted(order))
            assert len(found) == sum(len({*row[row >= 0]}) for row in indices)
        else:
            assert found == [documents[i] for i in order]


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(("size", "longest"), [(200, 900), (5000, 100)], ids=["few ties", "many"])
def test_each_epoch_has_other_neighbours_and_little_padding(tmp_path, split, size, longest):
    lengths = np.random.default_rng(0).integers(1, longest, size)
    batches = tdb.pack(corpus(tmp_path, lengths), 2048, split=split).dataset(
        1000, True, with_indices=True
    )
    first, second = ({frozenset(row) for row in joined(list(batches))[1]} for _ in range(2))
    assert len(first) == len(second) <= lengths.sum() // 2048 + 2
    assert len(first & second) < len(first) / 10


def test_a_window_takes_its_documents_from_all_over(tmp_path):
    packed = tdb.pack(corpus(tmp_path, np.ones(10 * WINDOW)), 500)
    _, indices = next(iter(packed.dataset(None, shuffle=True, with_indices=True)))
    assert np.bincount(indices // WINDOW).min() > 20


def test_a_long_document_is_an_error_or_truncated_or_skipped(tmp_path, capfd):
    snap = corpus(tmp_path, [2, 4, 3])

    def rows(**options):
        return segments(joined(list(tdb.pack(snap, 4, split=False, eos=EOS, **options).dataset(9))))

    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"Row 1 has 4 tokens and eos.*length=4"
    ):
        rows()
    first, last = [[*document(0, 2), EOS]], [[*document(2, 3), EOS]]
    assert rows(too_long="truncate") == [first, [document(1, 4)], last]
    assert rows(too_long="skip") == [first, last]
    assert "skips 1 of 3 documents" in capfd.readouterr().err


def test_columns_with_a_value_for_each_token_come_alongside(tmp_path):
    columns = {
        "words": [np.int16([5, 6, 7]), np.int16([]), np.int16([8])],
        "mask": [np.bool_([0, 1, 1]), np.bool_([]), np.bool_([0])],
        "boxes": [np.ones((size, 2), "f") * size for size in (3, 0, 1)],
        "url": ["a", "b", "c"],
    }
    snap = tdb.materialize(columns, tmp_path)
    (row,) = plain(list(tdb.pack(snap, 8, by="words", eos={"words": 1, "boxes": -1}).dataset()))
    assert row == {
        "words": [5, 6, 7, 1, 1, 8, 1, 0],
        "mask": [False, True, True, True, False, False, False, False],
        "boxes": [[x, x] for x in (3, 3, 3, -1, -1, 1, -1, 0)],
        "segment_ids": [1, 1, 1, 1, 2, 3, 3, 0],
        "positions": [0, 1, 2, 3, 0, 0, 1, 0],
    }
    assert {*tdb.pack(snap, 8, by="words", columns="mask").element_spec} == row.keys() - {"boxes"}
    assert len(tdb.pack(snap, 8, by="words", columns=[]).element_spec) == 3


def test_a_window_of_blocks_is_read_once(tmp_path):
    lengths = np.arange(1200) % 3 + 1  # 300 MiB, which no cache of the default size holds.
    snap = tdb.materialize(
        [np.zeros(size << 14, np.int64) + size for size in lengths], tmp_path, "SNAPPY"
    )
    loaded, stored = tdb.load_ops().databuf_bytes_loaded, snap.describe()[""]["bytes"]
    mixture = tdb.mix({"only": tdb.pack(snap, 1 << 14)}, num_rows=int(lengths.sum()))
    before = int(loaded())
    assert sum(len(batch["ids"]) for batch in mixture.dataset(16, shuffle_window=16 << 20)) == 2400
    assert stored <= int(loaded()) - before < 2 * stored


def test_a_long_compressed_document_comes_whole_across_steps_and_workers(tmp_path):
    ids = [np.arange(size) // 100 for size in (20_000, 3000)]
    packed = tdb.pack(tdb.materialize(ids, tmp_path), 1000, eos=EOS)
    workers = [packed.dataset(2, shard_index=i, num_shards=2) for i in range(2)]
    found = joined([batch for step in zip(*workers, strict=True) for batch in step])["ids"]
    assert found.ravel()[:23_002].tolist() == [*ids[0], EOS, *ids[1], EOS]


def test_views_and_rows_of_one_length_are_packed_too(tmp_path):
    fixed = tdb.materialize({"ids": np.arange(6).reshape(3, 2), "number": [0] * 3}, tmp_path)
    view = tdb.concat([fixed.select([2, 0]), corpus(tmp_path, [1, 3], first=1)])
    (batch,) = tdb.pack(view, 4).dataset(2)
    assert plain(batch["ids"]) == [[4, 5, 0, 1], [PLACES + 1, *document(2, 3)]]
    assert plain(next(iter(tdb.pack(fixed, 3).dataset()))["positions"]) == [0, 1, 0]


def test_nothing_to_pack_gives_no_rows(tmp_path):
    snap = corpus(tmp_path, [0, 0])
    for each, split in itertools.product((snap, snap.select([])), (True, False)):
        assert list(tdb.pack(each, 4, split=split).dataset(2, shuffle=True, num_epochs=None)) == []


def test_seeking_reads_no_token(tmp_path):
    snap = corpus(tmp_path, np.full(20_000, 100))
    loaded = tdb.load_ops().databuf_bytes_loaded
    before = int(loaded())
    batches = tdb.pack(snap, 100).dataset(1, num_epochs=None, start=10**12 + 15_000)
    assert int(loaded()) - before < 100_000
    assert int(next(iter(batches))["ids"][0, 0]) == 15_000 * PLACES + 1


def test_packed_orders_are_the_same_in_every_release(tmp_path):
    small, large = (corpus(tmp_path, np.arange(size) * 7 % 23) for size in (30, 3 * WINDOW))
    found = []
    for snap, split, window in [
        (small, False, 0),
        (large, True, 0),
        (large, False, 0),
        (large, True, 50_000),
    ]:
        rows = tdb.pack(snap, 32, split=split).dataset(
            None, True, 5, epoch=2, shuffle_window=window, with_indices=True, start=3
        )
        found.append(list(dict.fromkeys(plain(next(iter(rows))[1]))))
    assert found == [[27, 18, -1], [11174, 1522, 59], [308, 8200], [11066, 4548, 4538, 233]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"length": 0}, ValueError, "at least 1"),
        ({"length": 2**24 + 1}, ValueError, "at most"),
        ({"by": None}, ValueError, r"needs by= .* \['a', 'b'\]"),
        ({"by": "c"}, ValueError, "were asked for"),
        ({"by": "text"}, ValueError, '"text" cannot be packed'),
        ({"columns": "positions"}, ValueError, 'makes "positions" itself'),
        ({"eos": 300}, ValueError, "fits the uint8"),
        ({"eos": "</s>"}, ValueError, "fits the uint8"),
        ({"eos": {"b": 1}}, ValueError, "needs a value for 'a'"),
        ({"too_long": "drop", "split": False}, ValueError, '"truncate" or "skip"'),
        ({"too_long": "skip"}, ValueError, "is for split=False"),
        ({}, tf.errors.InvalidArgumentError, '"b": it has 2 values in row 0, which has 1'),
    ],
)
def test_pack_refuses(tmp_path, options, error, message):
    columns = {"a": [np.uint8([1]), np.uint8([2, 3])], "b": [[1, 2], [3]], "text": ["x", "y"]}
    snap = tdb.materialize(columns | {"positions": [0, 0]}, tmp_path)
    with pytest.raises(error, match=message):
        tdb.pack(snap, **{"length": 4, "by": "a"} | options).dataset()


def test_the_longest_rows_can_be_packed(tmp_path):
    (row,) = tdb.pack(corpus(tmp_path, [3, 5000]), 2**24, split=False).dataset()
    assert int(tf.math.count_nonzero(row["segment_ids"])) == 5003
