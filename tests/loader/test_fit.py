"""A loader as the data of `tdb.fit`."""

import types

import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.loader.datasets import Calls
from tests.training.runs import Crash, CrashAfter


def make_loader(from_generator, num_workers):
    dataset = Calls(10, lambda i: (np.random.rand(3).astype(np.float32), i / 10))
    if not from_generator:
        return tdb.DataLoader(dataset, 4, shuffle=True, num_workers=num_workers)
    loader = tdb.DataLoader.from_generator(2, use_multiprocess=num_workers > 0)
    return loader.set_sample_generator(lambda: (dataset[i] for i in range(10)), 4)


def make_model():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("from_generator", [False, True])
def test_fit_sees_each_batch_once_wherever_it_crashes(tmp_path, from_generator):
    expected, loader = make_model(), make_loader(from_generator, 0)
    for _ in range(3):
        for batch in loader:
            expected.train_on_batch(*batch)

    def fit(num_workers, *callbacks):
        model = make_model()
        with make_loader(from_generator, num_workers) as loader:
            options = {"epochs": 3, "save_every": 1, "callbacks": list(callbacks), "verbose": 0}
            tdb.fit(model, loader, checkpoint_dir=tmp_path, **options)
        return model

    # An epoch has three steps: the runs end inside one, at its end, and inside the last.
    for steps, num_workers in [(2, 2), (1, 0), (4, 1)]:
        with pytest.raises(Crash):
            fit(num_workers, CrashAfter(steps))
    model = fit(2)
    assert model.optimizer.iterations.numpy() == 9
    np.testing.assert_allclose(model.get_weights()[0], expected.get_weights()[0], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:tdb.fit. LambdaCallback")
def test_workers_hear_of_the_epoch_that_a_callback_sets(tmp_path):
    rows = types.SimpleNamespace(epoch=-1)
    dataset = Calls(2, lambda _: (np.zeros(3, np.float32), float(rows.epoch)))
    tell = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: setattr(rows, "epoch", epoch)
    )
    model = make_model()
    model.compile(keras.optimizers.SGD(0.0), "mae")
    with tdb.DataLoader(dataset, num_workers=1) as loader:
        history = tdb.fit(model, loader, tmp_path, epochs=3, callbacks=[tell], verbose=0)
    assert history.history["loss"] == [0, 1, 2]


def test_a_validation_loader_that_is_not_tracked_draws_a_warning(tmp_path):
    data, validation = (make_loader(from_generator=False, num_workers=0) for _ in range(2))
    with pytest.warns(UserWarning, match="Pass the loader itself"):
        tdb.fit(make_model(), data, tmp_path, 0, validation_data=validation.as_dataset(), verbose=0)


@pytest.mark.filterwarnings("error:tdb.fit")
def test_a_tracked_validation_loader_goes_on_with_its_epochs(tmp_path):
    def fit(name, *callbacks):
        validation = make_loader(from_generator=False, num_workers=0)
        return tdb.fit(
            make_model(),
            make_loader(from_generator=False, num_workers=0),
            tmp_path / name,
            epochs=3,
            save_every=1,
            track={"validation": validation},
            validation_data=validation.as_dataset(),
            callbacks=list(callbacks),
            verbose=0,
        ).history

    with pytest.raises(Crash):
        fit("resumed", CrashAfter(5))
    assert fit("resumed") == fit("unbroken")
