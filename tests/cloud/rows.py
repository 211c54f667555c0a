"""What the tests store, and programs that use it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process

EVERY_STORE = pytest.mark.parametrize("store", ["s3", "gs", "az"], indirect=True)
# For gs:// there is only an S3 server that takes no token, and tf.io.gfile would ask Google itself.
TWO_STORES = pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
BLOCK_ROWS = 64


def write_blocks(url, blocks=6, first=0):
    """Blocks of 1 MiB. Every value of a row is its number."""
    ids = np.arange(first, first + BLOCK_ROWS * blocks)
    return tdb.materialize(np.repeat(ids[:, None], 2048, 1), url, compression=None, key="k")


def write_one_file(url, blocks, before_block=lambda number: None):
    """The rows of `write_blocks`, whose own first files are smaller than a part of an upload."""

    def make():
        for number in range(blocks):
            before_block(number)
            yield np.repeat(np.arange(BLOCK_ROWS)[:, None] + number * BLOCK_ROWS, 2048, 1)

    spec = tf.TensorSpec([BLOCK_ROWS, 2048], tf.int64)
    rows = tf.data.Dataset.from_generator(make, output_signature=spec).unbatch()
    for _ in rows.apply(tdb.snapshot(url, None, shard_func=lambda _: 0, key="k")).batch(BLOCK_ROWS):
        pass
    return tdb.Snapshot.open(f"{url}/k")


def ids_in(batches):
    arrays = [np.asarray(batch) for batch in batches]
    assert all((batch == batch[:, :1]).all() for batch in arrays)
    return [row for batch in arrays for row in batch[:, 0].tolist()]


def read_ids(path, **arguments):
    """With a reader of its own, which has nothing in memory."""
    return ids_in(tdb.Snapshot.open(path).dataset(32, **arguments))


def row_bytes_fetched(store):
    """Since the last call."""
    requests, store.requests = store.requests, []
    return sum(request.received for request in requests if request.reads_rows)


def start_program(text, *arguments):
    """A real interpreter, which takes the environment and ends as a user's does."""
    return subprocess.Popen(
        [sys.executable, "-c", f"import sys, tf_databuf as tdb\n{text}", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def apart_from_the_proxy(store, work):
    """Older TensorFlow, such as 2.16, reads a checkpoint with the GIL that the proxy needs."""
    environment = store.environment
    return in_new_process(lambda: os.environ.update(environment) or work())
