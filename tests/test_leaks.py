"""Eager execution keeps a kernel, of about 36 KB, for each set of attributes that an op gets."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process

ROW = tf.TensorSpec([4])
CALLS = 300


def take_with_timeout(i):
    with ThreadPoolExecutor(1) as pool:  # The main thread would wait in turns of one length.
        pool.submit(tdb.Barrier([tf.int32]).take_many, 0, timeout=i).result()


def bytes_kept_by_a_call(call):
    resident = []
    for first in (1, 1 + CALLS):
        for i in range(first, first + CALLS):
            call(i)
        gc.collect()
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return (resident[1] - resident[0]) * os.sysconf("SC_PAGE_SIZE") / CALLS


@pytest.mark.parametrize(
    "call",
    [
        lambda i: tdb.DataBuffer(ROW, 100),
        lambda i: tdb.PrioritizedBuffer(ROW, i, alpha=1 / i, seed=i),
        lambda i: tdb.TrajectoryBuffer(ROW, i, 10, seed=0),
        take_with_timeout,
    ],
    ids=["unseeded", "capacity and alpha", "num_envs", "timeout"],
)
def test_ever_new_numbers_leave_nothing_behind(call):
    assert in_new_process(bytes_kept_by_a_call, call) < 5000
