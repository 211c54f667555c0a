import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.buckets.pairs import in_memory, numbered_data
from tests.training.runs import Crash, CrashAfter


def train(folder, *callbacks):
    keras.utils.set_random_seed(0)
    source, target = keras.Input((None,)), keras.Input((None,))
    embed = keras.layers.Embedding(9, 9)
    model = keras.Model((source, target), embed(target) + embed(source)[:, :1])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = in_memory(numbered_data([3, 4]))
    options = {"epochs": 3, "save_every": 1, "callbacks": list(callbacks), "verbose": 0}
    tdb.fit(model, data, checkpoint_dir=folder, **options)
    assert model.optimizer.iterations == 12
    return model.get_weights()


def test_fit_resumes_within_and_between_epochs(tmp_path):
    for steps in (3, 1, 6):
        with pytest.raises(Crash):
            train(tmp_path / "broken", CrashAfter(steps))
    np.testing.assert_array_equal(train(tmp_path / "broken"), train(tmp_path / "unbroken"))
