"""A newcomer's mistake gets a message that shows the way."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb

Dataset = tf.data.Dataset

MISTAKES = {
    r"dataset.apply\(tdb.snapshot\(path\)\)": lambda rows, path: tdb.snapshot(rows, path),
    r"dataset.apply\(tdb.legacy_snapshot": lambda rows, path: tdb.legacy_snapshot(rows, path),
    r"the data first: tdb.materialize\(data, path": lambda rows, path: tdb.materialize(path, rows),
    "takes arrays and tables too": lambda rows, path: tdb.snapshot(path)(np.ones(3)),
    "path must be a str or an os.PathLike, not a None": lambda rows, path: tdb.snapshot(None),
    "not a Snapshot": lambda rows, path: tdb.Snapshot.open(tdb.materialize(rows, path)),
    "not a str. gather": lambda rows, path: tdb.materialize(rows, path)["column"],
    "not a list. gather": lambda rows, path: tdb.materialize(rows, path)[[0, 1]],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_an_argument_of_the_wrong_kind(tmp_path, message):
    with pytest.raises(TypeError, match=message):
        MISTAKES[message](Dataset.range(3), str(tmp_path))


def test_an_index_without_its_count(tmp_path):
    with pytest.raises(ValueError, match="With num_parts=1, part"):
        tdb.materialize(Dataset.range(3), tmp_path, part=1)
    with pytest.raises(ValueError, match="With num_shards=1, shard_index"):
        tdb.materialize(Dataset.range(3), tmp_path).dataset(2, shard_index=1)


def test_opening_stock_data_points_to_the_import_and_not_to_deleting_it(tmp_path):
    saved, stock = tmp_path / "saved", tmp_path / "stock"
    Dataset.range(3).save(str(saved))
    list(Dataset.range(3).snapshot(str(stock)))
    for path in (saved, stock, *stock.iterdir()):
        with pytest.raises(tf.errors.NotFoundError, match=r"stock .* tdb.import_snapshot"):
            tdb.Snapshot.open(path)
    tdb.materialize(Dataset.range(3), stock)
    with pytest.raises(tf.errors.NotFoundError, match="one level down"):
        tdb.Snapshot.open(stock)


def test_opening_a_folder_of_other_files(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.jpg")).touch()
    with pytest.raises(tf.errors.NotFoundError, match="no snapshot"):
        tdb.Snapshot.open(tmp_path)
