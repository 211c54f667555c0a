import tf_databuf as tdb
from tests.soak.parts.snapshots import rows
from tests.soak.run import Run


class Reading(Run):
    """NumPy batches of rows, of compressed ones and of a mixture, each read ahead on its thread."""

    def build(self):
        plain = tdb.materialize(rows(0, 2000), self.folder / "plain")
        small = tdb.materialize(rows(0, 2000), self.folder / "small", "SNAPPY")
        packs = {"cut": tdb.pack(plain, 128), "whole": tdb.pack(small, 128, split=False)}
        order = {"shuffle": True, "seed": 1, "num_epochs": None}
        self.iterators = {
            "rows": iter(plain.batches(64, with_seeds=True, **order)),
            "ragged": iter(small.batches(48, ragged=True, shuffle_window=1 << 20, **order)),
            "mixture": iter(tdb.mix(packs).batches(16, with_sources=True)),
        }
        return self.iterators

    def outputs(self, start):
        while True:
            if self.chance(0.05):  # What has been read ahead is dropped.
                for iterator in self.iterators.values():
                    iterator.set_state(iterator.get_state())
            yield {name: next(iterator) for name, iterator in self.iterators.items()}


RUNS = [Reading]
