"""A `DataLoader` as the way in."""

import collections
import os
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.tables.rows import plain, rows_in
from tf_databuf.tables.loaders import ROWS_FOR_SPEC


class Tokenized(collections.UserDict):
    """As Hugging Face's tokenizers give."""


class Sentences:
    def __init__(self, texts, log):
        self.texts, self.log = texts, log

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        with open(self.log, "a") as log:
            print(os.getpid(), file=log)
        words = self.texts[index].split()
        return Tokenized(ids=[zlib.crc32(word.encode()) for word in words], words=words, n=index)


def test_samples_of_any_length_are_made_in_workers_once(store, tmp_path):
    texts = [" ".join(f"w{j}" for j in range(i % 9)) for i in range(3000)]
    dataset = Sentences(texts, tmp_path / "log")
    with tdb.DataLoader(dataset, batch_size=64, num_workers=2) as loader:
        snap = store(loader)
        assert (store(loader).path, loader.epoch) == (snap.path, 0)
    assert store(tdb.DataLoader(dataset, batch_size=64)).path == snap.path
    callers = (tmp_path / "log").read_text().split()
    assert (len(callers), len(set(callers) - {str(os.getpid())})) == (3000, 2)
    assert snap.to_arrow().to_pylist() == [
        {**dataset[i], "words": [word.encode() for word in texts[i].split()]} for i in range(3000)
    ]


class Noisy:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return np.random.rand(2), [index, "a"]


@pytest.mark.parametrize(
    "arguments", [{}, {"drop_last": True}, {"num_shards": 4, "shard_index": 3}]
)
def test_the_rows_are_those_of_the_present_epoch(store, arguments):
    loader = tdb.DataLoader(
        Noisy(), batch_size=2 + ("drop_last" in arguments), shuffle=True, seed=3, **arguments
    )
    for _ in range(2):
        stored = [(x, n) for x, (n, _) in rows_in(store(loader))]
        assert stored == [
            row for x, (n, _) in loader for row in zip(plain(x), plain(n), strict=True)
        ]


def test_a_collate_fn_decides_the_rows(store):
    def doubled(samples):
        return {"x": np.full((2 * len(samples), samples[-1]), 0.5)}

    snap = store(tdb.DataLoader([1, 2, 3], batch_size=2, collate_fn=doubled))
    assert [len(row["x"]) for row in snap] == [2, 2, 2, 2, 3, 3]


def test_generators(store):
    loader = tdb.DataLoader.from_generator(2, use_multiprocess=False)
    loader.set_sample_generator(lambda: ([i] * i for i in range(5)), batch_size=2)
    assert rows_in(store(loader)) == [[i] * i for i in range(5)]
    loader = tdb.DataLoader.from_generator(2).set_batch_generator(lambda: [np.eye(2), np.eye(2)])
    assert rows_in(store(loader)) == np.eye(2).tolist() * 2


@pytest.mark.parametrize("first_other", [ROWS_FOR_SPEC - 1, ROWS_FOR_SPEC])
def test_a_size_or_type_that_shows_late_starts_the_writing_over(
    store, caplog, tmp_path, first_other
):
    samples = [{"x": [1, 2], "y": []}] * first_other + [{"x": [3], "y": ["a"]}]
    snap = store(tdb.DataLoader(samples, batch_size=256))
    assert snap.element_spec == {
        "x": tf.TensorSpec([None], tf.int64),
        "y": tf.TensorSpec([None], tf.string),
    }
    assert rows_in(snap)[-2:] == [{"x": [1, 2], "y": []}, {"x": [3], "y": [b"a"]}]
    assert len(snap) == len(samples)
    assert ("starts over" in caplog.text) == (first_other == ROWS_FOR_SPEC)
    assert len(list(tmp_path.glob("*/*/run-*"))) == 1


class Scaled:
    def __init__(self, file, scale):
        self.file, self.scale = file, scale

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return int(self.file.read_text()) * self.scale if index == 0 else 0


def test_code_values_and_opened_files_make_the_key(store, tmp_path, capfd):
    (file := tmp_path / "number").write_text("3")
    assert rows_in(store(tdb.DataLoader(Scaled(file, 1)))) == [3, 0]
    assert rows_in(store(tdb.DataLoader(Scaled(file, 2)))) == [6, 0]
    assert "dataset.scale changed" in capfd.readouterr().err
    file.write_text("4")
    assert rows_in(store(tdb.DataLoader(Scaled(file, 2)))) == [8, 0]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (lambda: tdb.DataLoader([]), "no rows"),
        (lambda: tdb.DataLoader([[1], [[1]]]), "with 1 and with 2 dimensions"),
        (lambda: tdb.DataLoader([[1], [[1]]], batch_size=2), "same number of dimensions"),
        (lambda: tdb.DataLoader([{"a": 1}, {"b": 1}]), "differ in their columns"),
        (lambda: tdb.DataLoader([1, "a"]), "was int64 in earlier batches"),
        (lambda: tdb.DataLoader([1], collate_fn=lambda _: {"n": 1}), '"n".*is a scalar'),
        (lambda: tdb.DataLoader([1], collate_fn=lambda _: ([1], [1, 2])), "same number of rows"),
    ],
)
def test_mistakes(store, tmp_path, loader, message):
    with pytest.raises((TypeError, ValueError), match=message):
        store(loader())
    assert not list(tmp_path.rglob("*.snapshot*"))
