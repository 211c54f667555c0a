"""Whatever a newer release has stored is refused, with the remedy."""

import contextlib

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buckets.pairs import buckets_for, in_memory, numbered_data, sizes_for
from tf_databuf.buckets import (
    ParallelDataSet,
    PreparedData,
    ShardedParallelSampleIter,
    Vocabulary,
    prepare,
    records,
)


def refused():
    return pytest.raises(ValueError, match=r"version 2, so a newer tf_databuf wrote it.*Upgrade")


@contextlib.contextmanager
def newer_release():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "FORMAT_VERSION", 2)
        yield


def test_a_newer_prepared_folder_is_refused_in_each_part(tmp_path):
    text = tmp_path / "text"
    text.write_text("one two")
    with newer_release():
        data = prepare(text, text, tmp_path / "prepared")
    with refused():
        PreparedData.open(data.path)
    with refused():
        Vocabulary.load(data.path / "vocabulary.source.json")
    with refused():
        ParallelDataSet.load(data.shard_paths[0])


def test_a_newer_shard_is_refused_whatever_else_it_holds(tmp_path):
    rows = tf.data.Dataset.from_tensors({"bucket_shard_version": 2}).repeat(3)
    path = tdb.materialize(rows, tmp_path).path
    with refused():
        ShardedParallelSampleIter([path], buckets_for([1]), 2, sizes_for([1], 2))
    with pytest.raises(FileExistsError):
        numbered_data([1]).save(path)


def test_a_newer_state_is_refused_and_changes_nothing(tmp_path):
    iterator = in_memory(numbered_data([6]))
    checkpoint = tf.train.Checkpoint(data=iterator)
    with newer_release():
        iterator.save_state(tmp_path / "state")
        path = checkpoint.write(str(tmp_path / "checkpoint"))
    iterator.next()
    with refused():
        iterator.load_state(tmp_path / "state")
    with refused():
        checkpoint.read(path)
    assert len(list(iterator)) == 2
