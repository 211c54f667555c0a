import itertools
from unittest import mock

import tensorflow as tf

import tf_databuf as tdb
from tests.soak.run import DatasetRun, Run, endless, job_folder, remove


def rows(first, count):
    @tf.autograph.experimental.do_not_convert  # Converting takes much of a short life.
    def row(i):
        return {"i": i, "ids": tf.range(i % 97) * i, "text": tf.strings.as_string(i)}

    return tf.data.Dataset.range(first, first + count).map(row, name="row")


class Materializing(Run):
    """A step writes a snapshot, or continues the one that was killed, and reads it."""

    steps_between_saves = 1

    def build(self):
        self.rows = rows(0, 1500)
        return {}

    def outputs(self, start):
        for step in itertools.count(start):
            compression = ("AUTO", "SNAPPY", "GZIP", None)[step % 4]
            with mock.patch("tf_databuf.snapshots.writing.materializing.SAVE_EVERY_SECONDS", 0.005):
                folder = job_folder(self.folder, step)
                snap = tdb.materialize(self.rows.skip(step % 50), folder, compression)
            snap.verify()
            yield snap.gather(range(len(snap)))


class Writing(DatasetRun):
    """One snapshot after another is written by a pass, and read by the next."""

    ROWS, STEPS = 100, 30  # Of one snapshot.

    def dataset(self):
        @tf.autograph.experimental.do_not_convert
        def two_passes(number):
            stored = rows(number * self.ROWS, self.ROWS).apply(tdb.snapshot(self.folder / "stored"))
            return stored.padded_batch(7).repeat(2)

        return endless().flat_map(two_passes)

    def save(self, step):
        super().save(step)
        needed = (step - 1) // self.STEPS * self.ROWS
        finished = [file.parent for file in self.folder.glob("stored/[!r]*/snapshot.metadata")]
        passed = [folder for folder in finished if tdb.Snapshot.open(folder)[0]["i"] < needed]
        remove([*self.folder.glob("stored/removed"), *passed])


class Reading(DatasetRun):
    """A full shuffle of mapped files, beside a shuffle in windows of compressed ones."""

    def dataset(self):
        plain = tdb.materialize(rows(0, 2000), self.folder / "plain")
        packed = tdb.materialize(rows(0, 2000), self.folder / "packed", "SNAPPY")
        order = {"shuffle": True, "seed": 1, "num_epochs": None}
        return tf.data.Dataset.zip(
            plain.dataset(64, with_seeds=True, **order),
            packed.dataset(48, ragged=True, shuffle_window=1 << 20, **order),
        )


class Viewing(DatasetRun):
    """A split of appended days with an added column, beside length buckets of it in windows."""

    def dataset(self):
        days = [tdb.materialize(rows(700 * day, 700), self.folder / "days") for day in range(3)]
        view = tdb.concat(days).with_columns(
            lambda batch: {"twice": 2 * batch["i"]}, self.folder / "added", "i"
        )
        train = view.split({"train": 0.9, "test": 0.1})["train"]
        return tf.data.Dataset.zip(
            train.dataset(64, shuffle=True, num_epochs=None),
            tdb.bucketed(train, "ids", 2000, num_epochs=None, shuffle_window=100_000),
        )


class Mixing(DatasetRun):
    """Documents that are cut and documents that are kept whole, by a schedule."""

    def dataset(self):
        documents = tdb.materialize(rows(0, 5000), self.folder / "documents")
        packs = {name: tdb.pack(documents, 128, split=name == "cut") for name in ("cut", "whole")}
        weights = {0: {"cut": 1}, 500: {"cut": 1, "whole": 2}}
        return tdb.mix(packs, weights).dataset(16, with_sources=True)


RUNS = [Materializing, Writing, Reading, Viewing, Mixing]
