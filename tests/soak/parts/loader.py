import os
import signal

import numpy as np

import tf_databuf as tdb
from tests.loader.resources import children
from tests.soak.run import Run

# Three deaths on one sample are an error, and a worker is a few batches ahead.
STEPS_BETWEEN_KILLS = 15


class Samples(Run):
    """Its workers are killed too."""

    def build(self):
        self.loader = self.make_loader()
        return {"loader": self.loader}

    def make_loader(self):
        class Noisy:  # It travels by value, so that workers need not import TensorFlow.
            def __len__(self):
                return 203

            def __getitem__(self, index):
                return {"image": np.random.rand(32, 32), "index": index, "text": str(index)}

        return tdb.DataLoader(Noisy(), batch_size=8, shuffle=True, seed=1, num_workers=2)

    def outputs(self, start):
        calm = 0
        while True:
            for batch in self.loader:
                calm += 1
                if calm > STEPS_BETWEEN_KILLS and self.chance(0.03):
                    calm = 0
                    self.kill_a_worker()
                yield batch

    def kill_a_worker(self):
        workers = sorted(children())
        os.kill(next((pid for pid in workers if self.chance(0.4)), workers[-1]), signal.SIGKILL)


class Generator(Samples):
    def make_loader(self):
        loader = tdb.DataLoader.from_generator(capacity=4, seed=1)
        loader.set_batch_generator(lambda: (np.random.rand(8, 200) + i for i in range(30)))
        return loader


RUNS = [Samples, Generator]
