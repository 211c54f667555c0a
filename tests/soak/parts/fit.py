import contextlib
import itertools

import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tests.soak.run import Run, job_folder


class Interruption(Exception):
    pass


class Fit(Run):
    """A step is a whole training, which is also stopped by exceptions and called again."""

    steps_between_saves = 1

    def build(self):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(4), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
        self.model = keras.Sequential([keras.Input([3]), *layers])
        self.model.compile(keras.optimizers.SGD(momentum=0.9), "mse")
        self.model.optimizer.build(self.model.trainable_variables)
        self.variables = [*self.model.variables, *self.model.optimizer.variables]
        self.initial = [variable.numpy() for variable in self.variables]
        x = np.random.rand(64, 3).astype(np.float32)
        rows = tf.data.Dataset.from_tensor_slices((x, x.sum(axis=1)))
        self.snap = tdb.materialize(rows, self.folder / "snapshots")
        return {}

    def outputs(self, start):
        for step in itertools.count(start):
            history = None
            while history is None:
                with contextlib.suppress(Interruption):
                    history = self.train(step)
            yield history.history, [variable.numpy() for variable in self.variables]

    def train(self, step):
        for variable, value in zip(self.variables, self.initial, strict=True):
            variable.assign(value)
        return tdb.fit(
            self.model,
            self.snap.dataset(8, shuffle=True, seed=step),
            job_folder(self.folder, step),
            epochs=2,
            save_every=3,
            callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=self.perhaps_interrupt)],
            verbose=0,
        )

    def perhaps_interrupt(self, batch, logs):
        if self.chance(0.04):
            raise Interruption


RUNS = [Fit]
