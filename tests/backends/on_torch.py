"""What only PyTorch has. `test_backends` runs it."""

import keras
import numpy as np
import pytest
import torch

import tf_databuf as tdb
from tests.backends.models import in_order, linear
from tests.training import runs

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")


def assert_resumes_in_a_new_model(build, folder):
    def run(name, *callbacks):
        keras.utils.set_random_seed(0)
        outcome, _ = runs.train(model := build(), in_order(), folder / name, callbacks)
        return outcome, keras.ops.convert_to_numpy(model(runs.X, training=False)).tobytes()

    with pytest.raises(runs.Crash):
        run("run", runs.CrashAfter(3))
    unbroken = run("unbroken")
    assert run("run") == unbroken
    return unbroken[1]


def test_the_buffers_and_the_draws_of_a_module_are_restored(tmp_path):
    def build():
        module = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.5))
        return linear(keras.layers.TorchModuleWrapper(module))

    predictions = assert_resumes_in_a_new_model(build, tmp_path)
    (model := build())(runs.X)
    tdb.load_weights(model, tmp_path / "run")
    assert keras.ops.convert_to_numpy(model(runs.X, training=False)).tobytes() == predictions


class TwoOptimizers(keras.Model):
    """Keras's builds itself in the first step, and PyTorch's has a schedule."""

    def __init__(self):
        super().__init__()
        self.first, self.second = linear(), linear()
        self.of_keras = keras.optimizers.Adam(0.1)
        self.of_torch = torch.optim.Adam([each.value for each in self.second.weights], 0.1)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.of_torch, 2, 0.5)
        self.noise = torch.Generator().manual_seed(1)
        self.built = True
        self.compile()

    def call(self, x):
        return self.first(x) + self.second(x)

    def train_step(self, data):
        x, y = data
        for each in self.weights:
            each.value.grad = None
        loss = (self(x + torch.randn(3, generator=self.noise))[:, 0] - y).square().mean()
        loss.backward()
        with torch.no_grad():
            self.of_keras.apply(
                [each.value.grad for each in self.first.weights], self.first.weights
            )
        self.of_torch.step()
        self.schedule.step()
        return {"cost": loss}


def test_the_optimizers_and_generators_of_a_custom_step_are_restored(tmp_path):
    assert_resumes_in_a_new_model(TwoOptimizers, tmp_path)


def test_tensors_are_taken_as_arrays(tmp_path):
    ours, stock = linear(), linear()
    arguments = {"x": torch.tensor(runs.X), "y": torch.tensor(runs.Y), "verbose": 0}
    tdb.fit(ours, checkpoint_dir=tmp_path, shuffle=False, **arguments)
    stock.fit(shuffle=False, **arguments)
    np.testing.assert_equal(ours.get_weights(), stock.get_weights())


class HeldLoosely(TwoOptimizers):
    """No library lists what is in `more`, and Keras has no variable for `scale`."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))
        self.more = [torch.optim.Adam([self.scale], 0.1), torch.nn.BatchNorm1d(3)]

    def call(self, x):
        norm = self.more[1]
        return super().call(x + norm(x) + norm.running_mean) * self.scale

    def train_step(self, data):
        self.more[0].zero_grad()
        logs = super().train_step(data)
        self.more[0].step()
        return logs


def test_a_bare_parameter_and_what_a_layer_keeps_in_a_list_are_restored(tmp_path):
    assert_resumes_in_a_new_model(HeldLoosely, tmp_path)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_the_modules_and_schedulers_of_a_callback_are_restored(tmp_path, is_tracked):
    class Averaging(keras.callbacks.Callback):
        def __init__(self, module):
            super().__init__()
            self.module, self.average = module, torch.optim.swa_utils.AveragedModel(module)
            self.optimizer = torch.optim.Adam(module.parameters())
            self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 5])

        def on_train_batch_end(self, batch, logs):
            self.optimizer.step()
            self.schedule.step()
            self.average.update_parameters(self.module)

    def run(folder, *callbacks):
        keras.utils.set_random_seed(0)
        own = Averaging(torch.nn.Linear(3, 3))
        names = ("average", "optimizer", "schedule") if is_tracked else ()
        track = {name: getattr(own, name) for name in names}
        model = linear(keras.layers.TorchModuleWrapper(own.module))
        outcome, _ = runs.train(model, in_order(), folder, [own, *callbacks], track=track)
        return outcome, own.average.module.weight.tolist()

    with pytest.raises(runs.Crash):
        run(tmp_path / "run", runs.CrashAfter(3))
    assert run(tmp_path / "run") == run(tmp_path / "unbroken")
