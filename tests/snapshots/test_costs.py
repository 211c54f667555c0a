"""Work grows in step with the job. It is counted, and never timed."""

import cProfile
import pstats

import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import data_files

Dataset = tf.data.Dataset


def bytes_loaded_by(dataset):
    before = tdb.load_ops().databuf_bytes_loaded()
    for _ in dataset:
        pass
    return int(tdb.load_ops().databuf_bytes_loaded() - before)


def stored_bytes(path):
    return sum(file.stat().st_size for file in data_files(path))


def test_a_worker_reads_at_most_the_whole_once_under_a_window(tmp_path):
    """The window is larger than the cache that any reader has, and leaves a large remainder."""
    rows = Dataset.range(680).map(lambda _: tf.zeros([16, 1 << 16], tf.uint8)).unbatch()
    path = tdb.materialize(rows, tmp_path, "SNAPPY").path
    for workers, window in ((7, 400 << 20), (8, 400 << 20), (16, 700 << 20)):
        order = {"shuffle": True, "epoch": 0, "shuffle_window": window}
        share = tdb.Snapshot.open(path).dataset(8, num_shards=workers, **order)
        assert 0 < bytes_loaded_by(share) <= stored_bytes(tmp_path)
        del share


def test_choosing_columns_takes_calls_in_proportion(tmp_path):
    def calls(count):
        names = [f"c{i}" for i in range(count)]
        spec = dict.fromkeys(names, tf.TensorSpec([None], tf.float64))
        rows = Dataset.from_generator(lambda: iter(()), output_signature=spec)
        snap = tdb.materialize(rows, tmp_path, key=str(count))
        with cProfile.Profile() as profile:
            snap.dataset(2, columns=names)
            snap.gather([], columns=names, ragged=True)
        return pstats.Stats(profile).total_calls

    assert calls(200) < 4.2 * calls(50)
