"""A forked child has none of its parent's threads, and waits for none of them."""

import threading

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import forked, in_new_process
from tests.snapshots.on_disk import rows_of, stored_rows
from tf_databuf.snapshots.reading import forks

Dataset = tf.data.Dataset


def blocks(count):
    """Rows of one block each, which start with their number."""
    return Dataset.range(count).map(lambda i: tf.fill([1 << 17], i))


def numbers(rows):
    return [int(row.numpy().flat[0]) for row in rows]


def without_threads(dataset):
    """The autotuner's thread may hold one of TensorFlow's locks at the fork."""
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    return iter(dataset.with_options(options))


def test_a_child_writes_and_reads_after_its_parent_has(tmp_path):
    def scenario():
        (tmp_path / "lines").write_text("a\nb\n")
        old = tdb.materialize(blocks(20), tmp_path, "GZIP")
        uneven = tdb.materialize(Dataset.range(3).map(tf.range), tmp_path)
        old.verify()
        old[0]

        def job():
            new = tdb.materialize(blocks(21), tmp_path, "GZIP")
            new.verify()
            passes = blocks(22).apply(tdb.snapshot(tmp_path, shard_func=lambda row: row[0] % 2))
            legacy = blocks(23).apply(tdb.legacy_snapshot(tmp_path, num_writer_threads=1))
            lines = tdb.materialize(tf.data.TextLineDataset(str(tmp_path / "lines")), tmp_path)
            return [
                *map(numbers, (old[:], old, new, passes, passes, legacy, legacy)),
                rows_of(uneven.dataset(3, ragged=True)),
                sum(map(len, tdb.bucketed(uneven, None, 4))),
                rows_of(lines),
            ]

        return forked(job)

    counted = [[*range(count)] for count in (20, 20, 21, 22, 22, 23, 23)]
    assert in_new_process(scenario) == [*counted, [[[], [0], [0, 1]]], 3, [b"a", b"b"]]


def test_a_child_goes_on_reading_while_its_parent_loads_ahead(tmp_path):
    def scenario():
        noise = np.random.default_rng(0).integers(0, 1000, 1 << 17)
        noise[0] = 0
        rows = (
            blocks(24).map(lambda row: row + noise).apply(tdb.snapshot(tmp_path, "GZIP", key="k"))
        )
        numbers(rows)
        seen = []
        for make in (lambda: rows, lambda: tdb.Snapshot.open(tmp_path / "k").dataset()):
            iterator = without_threads(make())
            next(iterator)
            seen += [forked(lambda iterator=iterator: numbers(iterator)), numbers(iterator)]
        return seen

    assert in_new_process(scenario) == [[*range(1, 24)]] * 4


def test_a_child_leaves_its_parents_writing_pass_alone(tmp_path):
    def scenario():
        iterator = without_threads(Dataset.range(100).apply(tdb.snapshot(tmp_path)))
        next(iterator)
        return forked(lambda: rows_of(iterator)), rows_of(iterator)

    outcome, rest = in_new_process(scenario)
    assert "FailedPrecondition" in outcome
    assert [0, *rest] == stored_rows(tmp_path) == [*range(100)]


def test_a_child_gathers_more_rows_than_an_op_of_tensorflows_takes_on_one_thread(tmp_path):
    def scenario():
        snap = tdb.materialize(Dataset.range(3).map(tf.range), tmp_path)
        indices = tf.range(600_000) % 3
        assert indices.dtype == tf.int32
        return forked(lambda: snap.gather(indices, ragged=True).flat_values.numpy().tolist())

    assert in_new_process(scenario) == [0, 0, 1] * 200_000


def test_a_child_in_which_no_op_can_run_gets_an_error(tmp_path):
    def scenario():
        snap = tdb.materialize(np.arange(3), tmp_path)
        reads = (lambda: int(snap[1]), lambda: snap.__getitems__([1])[0])
        found = [read() for read in reads] + [forked(read) for read in reads]
        # No test can choose the moment at which another thread holds one of TensorFlow's locks.
        forks._run_a_new_op, forks._WAITS = threading.Event().wait, 1
        found += [forked(read) for read in reads]
        tf.config.experimental.set_synchronous_execution(False)
        return found + [forked(read) for read in reads]

    found = in_new_process(scenario)
    assert found[:4] == [1] * 4
    assert all("FailedPrecondition" in each for each in found[4:])
