import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.buckets.pairs import in_memory, numbered_data


class Stop(Exception):
    pass


class StopAfter(keras.callbacks.Callback):
    def __init__(self, steps):
        self.left = steps

    def on_train_batch_begin(self, batch, logs=None):
        if self.left == 0:
            raise Stop
        self.left -= 1


def train(folder, stop_after=-1):
    keras.utils.set_random_seed(0)
    source, target = keras.Input((None,)), keras.Input((None,))
    embed = keras.layers.Embedding(9, 9)
    model = keras.Model((source, target), embed(target) + embed(source)[:, :1])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = in_memory(numbered_data([3, 4]))
    stop = [StopAfter(stop_after)]
    tdb.fit(model, data, checkpoint_dir=folder, epochs=3, save_every=1, callbacks=stop, verbose=0)
    assert model.optimizer.iterations == 12
    return model.get_weights()


def test_fit_resumes_within_and_between_epochs(tmp_path):
    for steps in (3, 1, 6):
        with pytest.raises(Stop):
            train(tmp_path / "broken", steps)
    np.testing.assert_array_equal(train(tmp_path / "broken"), train(tmp_path / "unbroken"))
