"""After a failed read, a reader is where it was."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain
from tests.snapshots.on_disk import data_files, key_folder, rows_of

Dataset = tf.data.Dataset
ROWS = 60


def rows():
    return Dataset.range(ROWS).map(lambda i: {"id": i, "ids": tf.fill([3], i)})


def stored(path, **options):
    """Three files of 20 rows each."""
    return rows().apply(tdb.snapshot(path, shard_func=lambda row: row["id"] // 20, **options))


def snap(path):
    return tdb.Snapshot.open(key_folder(path))


def one_by_one(shards):
    return shards.flat_map(lambda shard: shard)


READERS = {
    "dataset": lambda path: snap(path).dataset(7),
    "single rows": lambda path: snap(path).dataset(),
    "snapshot": lambda path: stored(path).batch(7),
    "reader_func": lambda path: stored(path, reader_func=one_by_one).batch(7),
    "bucketed": lambda path: tdb.bucketed(snap(path), "ids", 6, epoch=0),
}


class Damaged:
    """A reader whose second file is cut short, and what it gives while it is whole."""

    def __init__(self, path, reader):
        rows_of(stored(path))
        self.dataset = READERS[reader](path)
        self.whole = rows_of(self.dataset)
        self._file = data_files(path)[1]
        self._contents = self._file.read_bytes()
        os.truncate(self._file, len(self._contents) // 2)

    def repair(self):
        self._file.write_bytes(self._contents)


def until_damage(iterator):
    seen = []
    with pytest.raises(tf.errors.DataLossError):
        while True:
            seen.append(plain(next(iterator)))
    return seen


def ids_in(elements):
    return [int(i) for element in elements for i in np.ravel(element["id"])]


@pytest.mark.parametrize("reader", READERS)
def test_a_retry_gives_the_batch_that_failed(tmp_path, reader):
    damaged = Damaged(tmp_path, reader)
    iterator = iter(damaged.dataset)
    seen = until_damage(iterator)
    for _ in range(98):
        assert until_damage(iterator) == []
    damaged.repair()
    assert seen + rows_of(iterator) == damaged.whole


@pytest.mark.parametrize("reader", READERS)
def test_a_checkpoint_after_a_failure_has_the_batch_that_failed(tmp_path, reader):
    damaged = Damaged(tmp_path / "data", reader)
    iterator = iter(damaged.dataset)
    seen = until_damage(iterator)
    path = tf.train.Checkpoint(iterator=iterator).write(tmp_path / "saved")
    damaged.repair()
    restored = iter(damaged.dataset)
    tf.train.Checkpoint(iterator=restored).read(path)
    assert seen + rows_of(restored) == damaged.whole


@pytest.mark.parametrize("reader", READERS)
def test_ignore_errors_gives_the_rest_and_ends(tmp_path, reader):
    damaged = Damaged(tmp_path, reader)
    seen = ids_in(rows_of(damaged.dataset.ignore_errors().prefetch(1)))
    intact = [batch for batch in damaged.whole if all(i // 20 != 1 for i in ids_in([batch]))]
    assert len(seen) == len(set(seen))
    assert set(seen) <= {*range(20), *range(40, ROWS)}
    if reader != "reader_func":  # Its batches are made of what is left.
        assert seen == ids_in(intact)
    assert len(seen) >= len(ids_in(intact)) > 0


def test_a_loop_that_skips_damage_by_hand_ends(tmp_path):
    iterator, seen, errors = iter(Damaged(tmp_path, "dataset").dataset), [], 0
    while True:
        try:
            seen.append(next(iterator))
        except tf.errors.DataLossError:
            errors += 1
        except StopIteration:
            break
    assert ids_in(seen) == [*range(14), *range(42, ROWS)]
    assert errors == 4 * 100


def test_rows_that_do_not_make_a_batch_fail_once_as_in_stock(tmp_path):
    uneven = Dataset.range(6).map(lambda i: tf.zeros([1 + tf.cast(i == 1, tf.int32)]))
    rows_of(uneven.apply(tdb.snapshot(tmp_path)))
    for batch in (lambda data: data.batch(2), lambda data: data.padded_batch(2, [1])):
        iterator = iter(batch(uneven.apply(tdb.snapshot(tmp_path))))
        with pytest.raises((tf.errors.InvalidArgumentError, tf.errors.DataLossError)):
            next(iterator)
        assert rows_of(iterator) == [[[0.0], [0.0]]] * 2


@pytest.mark.parametrize("size", [400, 5000])  # Files of less than a page, and of several.
def test_a_file_that_shrinks_anywhere_gives_no_wrong_row(tmp_path, size):
    values = np.random.default_rng(0).random(size, np.float32) + 1
    snapshot = tdb.materialize(Dataset.from_tensor_slices(values), tmp_path, None)
    file = data_files(tmp_path)[0]
    contents = file.read_bytes()
    cuts = np.linspace(0, len(contents) - 100, 12, dtype=int).tolist()
    for cut in [*cuts, *range(4096, len(contents) - 100, 4096)]:
        iterator = iter(snapshot.dataset(size // 8, num_epochs=1))
        seen = [next(iterator).numpy().tolist()]
        os.truncate(file, cut)
        seen += until_damage(iterator)
        assert np.concatenate(seen).tolist() == values[: len(seen) * size // 8].tolist()
        file.write_bytes(contents)
        assert np.concatenate(seen + rows_of(iterator)).tolist() == values.tolist()
