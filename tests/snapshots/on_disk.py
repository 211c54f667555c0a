"""Looks at snapshots as a user with a file browser would."""

import json

import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain


def visible(folder):
    """The entries of `folder` without temporary ones."""
    entries = sorted(folder.iterdir()) if folder.exists() else []
    return [entry for entry in entries if "-tmp-" not in entry.name]


def key_folder(path):
    (folder,) = visible(path)
    return folder


def runs(path):
    return [run for key in visible(path) for run in visible(key) if run.is_dir()]


def data_files(path):
    return sorted(path.rglob("*.snapshot"))


def metadata(path):
    return json.loads((key_folder(path) / "snapshot.metadata").read_text())


def is_finished(path):
    return any(path.glob("*/snapshot.metadata"))


def rows_of(dataset):
    return [plain(element) for element in dataset]


def stored_rows(path):
    """What is stored under `path`, read without any pipeline."""
    return rows_of(tdb.Snapshot.open(key_folder(path)).dataset())


class Counted:
    """range(size) that counts how many of its rows have been made. Its snapshot needs a `key`."""

    def __init__(self, size):
        self._calls = tf.Variable(0, dtype=tf.int64)
        self.dataset = tf.data.Dataset.range(size).map(self._count)

    def _count(self, row):
        self._calls.assign_add(1)
        return row

    @property
    def calls(self):
        return int(self._calls)
