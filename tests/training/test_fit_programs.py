"""Ordinary Keras programs are killed at seeded steps, and end as their unbroken runs do."""

import os
import random
import signal
import warnings

import keras
import numpy as np
import pytest

import tf_databuf as tdb
from tests.processes import Child, in_new_process
from tests.training import corpora
from tests.training.programs import on_tensorflow, portable

PROGRAMS = portable.PROGRAMS + on_tensorflow.PROGRAMS * (keras.backend.backend() == "tensorflow")


class Killer(keras.callbacks.Callback):
    """Counts the executions in this process, and kills it before the one after `limit`."""

    def __init__(self, limit):
        super().__init__()
        self.limit, self.count = limit, 0

    def on_train_batch_begin(self, batch, logs=None):
        if self.count == self.limit:
            os.kill(os.getpid(), signal.SIGKILL)
        self.count += 1

    def get_state(self):
        """Nothing: each process counts anew."""

    def set_state(self, state):
        pass


def run(program, root, folder, limit=None):
    """The weights and the histories at the program's end, and the executions that it took."""
    warnings.filterwarnings("error", "tdb.fit")
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    killer, histories = Killer(limit), []

    def fit(*arguments, callbacks=(), **named):
        named |= {"callbacks": [*callbacks, killer], "verbose": 0, "save_every": 2}
        histories.append(tdb.fit(*arguments, checkpoint_dir=folder, **named).history)

    weights = program(fit, root).get_weights()
    assert all(np.isfinite(each).all() for each in weights)
    return ([each.tobytes() for each in weights], histories), killer.count


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return corpora.write(tmp_path_factory.mktemp("corpora"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_killed_program_ends_as_an_unbroken_one(tmp_path, root, program):
    assert_survives_kills(program, root, tmp_path)


def assert_survives_kills(program, root, tmp_path):
    steps = random.Random(program.__name__)
    for limit in (steps.randint(5, 7), steps.randint(2, 4)):
        with Child(run, program, root, tmp_path / "killed", limit) as child:
            assert child.exit_code() == -signal.SIGKILL, child.result()
    (resumed, left), (unbroken, executions) = in_new_process(
        lambda: [run(program, root, tmp_path / name) for name in ("killed", "unbroken")]
    )
    assert resumed == unbroken
    assert 0 < left < executions == 12
