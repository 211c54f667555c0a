"""What release 0.2 stored for NumPy, JAX and PyTorch resumes."""

import importlib.util
import json
import runpy
import shutil
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import tf_databuf as tdb
from tests.processes import in_new_process

RELEASE = Path(__file__).with_name("0.2-numpy")
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
RECORD = json.loads((RELEASE / "files/states.json").read_text())
BEFORE, AFTER = program.BEFORE, program.AFTER


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))


@pytest.mark.parametrize("name", program.BATCHES)
def test_a_state_goes_on_with_the_same_batches(name):
    batches = iter(program.BATCHES[name]())
    batches.set_state(RECORD[name]["state"])
    assert program.take(batches, AFTER) == RECORD[name]["rest"]
    unbroken = program.take(iter(program.BATCHES[name]()), BEFORE + AFTER)
    assert unbroken[BEFORE:] == RECORD[name]["rest"]


def test_a_nest_comes_back_with_the_position_beside_it():
    batches = iter(program.BATCHES["snapshot"]())
    step, state = tdb.Checkpointer("numpy", batches=batches).restore(program.nest(0))
    assert (step, repr(state)) == (BEFORE, repr(program.nest(7)))
    assert program.take(batches, AFTER) == RECORD["snapshot"]["rest"]


def test_jax_arrays_and_keys_come_back():
    pytest.importorskip("jax")
    _, state = tdb.Checkpointer("jax").restore(program.jax_state(0))
    assert repr(state) == repr(program.jax_state(7))


def next_steps_in_pytorch():
    objects = program.torch_objects(0)
    assert tdb.Checkpointer("torch", **objects).load() == BEFORE
    return [program.torch_step(**each) for each in (objects, program.torch_objects(BEFORE))]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorchs_objects_go_on():
    resumed, unbroken = in_new_process(next_steps_in_pytorch)
    assert resumed == pytest.approx(unbroken)


def assert_the_run_goes_on(backend, tmp_path):
    """For a process whose Keras has that backend."""
    expected = velocity = 0.0
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tdb.fit: LambdaCallback")  # Its count of steps.
        patch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))
        found = program.fit(f"fit-{backend}")
        for x, y in program.line().repeat(3).as_numpy_iterator():
            velocity = 0.5 * velocity - 1e-3 * np.mean(2 * (expected * x - y) * x)
            expected += velocity
    assert found == (pytest.approx(expected, rel=1e-5), 9 - program.STOP)
