"""What the tests of `legacy_snapshot` share."""

import itertools

import tensorflow as tf

import tf_databuf as tdb


def numbers(path, count=100, **arguments):
    return tf.data.Dataset.range(count).apply(tdb.legacy_snapshot(path, **arguments))


def take(rows, count=None):
    return [int(row) for row in itertools.islice(rows, count)]


def key_folder(path):
    (folder,) = (entry for entry in path.iterdir() if entry.is_dir())
    return folder


def files_per_run(path):
    """Checks that `path` holds one key, laid out as documented and with nothing temporary."""
    folder = key_folder(path)
    assert sorted(path.iterdir()) == [folder, path / f"{folder.name}-graph.pbtxt"]
    *runs, metadata = sorted(folder.iterdir())
    assert metadata.name == "snapshot.metadata"
    counts = []
    for run in runs:
        names = sorted(file.name for file in run.iterdir())
        assert names == [f"{number:08d}.snapshot" for number in range(len(names))]
        counts.append(len(names))
    return counts


class Counting:
    """A pipeline of `range(count)` that tells how many rows it has computed."""

    def __init__(self, count=100):
        self._count, self._computed = count, tf.Variable(0)

    def dataset(self, path, **arguments):
        def compute(row):
            self._computed.assign_add(1)
            return row

        rows = tf.data.Dataset.range(self._count).map(compute)
        return rows.apply(tdb.legacy_snapshot(path, snapshot_name="x", **arguments))

    @property
    def computed(self):
        return int(self._computed)
