"""What stays allocated after a snapshot has been used."""

import ctypes
import gc
import statistics

import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_uint * 7),
        ("in_use", ctypes.c_uint),
        ("after", ctypes.c_uint * 2),
    )


def allocated_bytes():
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    return mallinfo().in_use


def bytes_left_by_a_call(function, calls=40):
    """The median of several rounds, since the first one fills caches."""
    rounds = []
    for _ in range(5):
        gc.collect()
        before = allocated_bytes()
        for _ in range(calls):
            function()
        gc.collect()
        rounds.append((allocated_bytes() - before) / calls)
    return statistics.median(rounds)


def test_materialize_leaves_little_more_than_any_iterator_does(tmp_path):
    def measure():
        rows = tf.data.Dataset.range(5)
        ours = bytes_left_by_a_call(lambda: tdb.materialize(rows, tmp_path, progress=False))
        return ours - bytes_left_by_a_call(lambda: list(rows))

    assert in_new_process(measure) < 2000
