import itertools
import shutil

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tests.soak.run import DatasetRun, Run, endless

v1 = tf.compat.v1


def sequences():
    return endless().map(lambda i: i + tf.range(1 + i * 7 % 23))


class Barrier(Run):
    """A tuple is completed five steps after it is begun, and taken two steps later."""

    def build(self):
        self.barrier = tdb.Barrier([tf.int64, tf.string], shapes=[(100,), ()])
        return {"barrier": self.barrier}

    def outputs(self, start):
        for step in itertools.count(start):
            self.barrier.insert_many(0, [f"{step}a", f"{step}b"], np.full((2, 100), step))
            if step >= 5:
                self.barrier.insert_many(1, [f"{step - 5}b", f"{step - 5}a"], ["b" * 99, "a"])
            taken = self.barrier.take_many(2, timeout=0) if step >= 7 else ()
            yield taken, self.barrier.ready_size(), self.barrier.incomplete_size()


class StateSaver(Run):
    """In a session, and saved by a `Saver`."""

    def __init__(self, folder, chance):
        self.folder = folder
        with tf.Graph().as_default():
            self.number = v1.placeholder(tf.int32, [])
            length = 1 + self.number * 7 % 23
            steps = {"x": self.number + tf.range((length + 3) // 4 * 4)}
            key = tf.strings.as_string(self.number)
            saver = tdb.SequenceQueueingStateSaver(3, 4, length, key, steps, {}, {"sum": 0})
            batch = saver.next_batch
            total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
            self.step = [batch.key, batch.length, total], batch.save_state("sum", total)
            self.insert, self.ready = saver.prefetch_op, saver.barrier.ready_size()
            self.saver = v1.train.Saver({"barrier": saver.barrier}, max_to_keep=None)
            self.session = v1.Session()

    def outputs(self, start):
        for step in itertools.count(start):
            for row in range(5 - self.session.run(self.ready)):
                self.session.run(self.insert, {self.number: step * 5 + row})
            yield self.session.run(self.step)[0]

    def save(self, step):
        with self.session.graph.as_default():
            self.saver.save(self.session, f"{self.folder}/{step}/saver", write_meta_graph=False)
        (self.folder / f"{step}/whole").touch()
        for older in set(self.folder.iterdir()) - {self.folder / str(step)}:
            shutil.rmtree(older)

    def restore(self):
        step = max((int(mark.parent.name) for mark in self.folder.glob("*/whole")), default=0)
        if step:
            with self.session.graph.as_default():
                self.saver.restore(self.session, f"{self.folder}/{step}/saver")
        return step


class BatchesWithStates(Run):
    def build(self):
        self.batches = tdb.batch_sequences_with_states(sequences(), {"sum": np.int64(0)}, 4, 3)
        return {"batches": self.batches}

    def outputs(self, start):
        for batch in self.batches:
            total = batch.state("sum") + tf.reduce_sum(batch.sequences[0], axis=1)
            batch.save_state("sum", total)
            yield batch.key, batch.length, total


class Segment(DatasetRun):
    def dataset(self):
        return sequences().apply(tdb.segment(num_unroll=4, batch_size=3))


RUNS = [Barrier, StateSaver, BatchesWithStates, Segment]
