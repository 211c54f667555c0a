"""A process has one backend of Keras, so each gets a pytest of its own.

`python -m tests.backends` runs all the programs on all the backends.
"""

import importlib.util
import json
import sys

import numpy as np
import pytest

import tf_databuf as tdb
from tests.backends.models import dropout_model
from tests.backends.runner import run_on
from tests.processes import in_new_process
from tests.training.runs import X, Y
from tf_databuf import cli


@pytest.fixture(params=["jax", "torch"])
def backend(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    return request.param


def test_fit_resumes_exactly_and_leaves_a_run_that_tensorflow_reads(backend, tmp_path, capsys):
    files = ["tests/backends/on_either.py", f"tests/backends/on_{backend}.py"]
    result = run_on(backend, *files, f"--basetemp={tmp_path}", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

    left, model = tmp_path / "left", dropout_model()
    with np.load(left / "expected.npz") as expected:
        assert tdb.load_weights(model, left / "run") == 3
        np.testing.assert_equal(model.get_weights(), [expected["kernel"], expected["bias"]])
        cli.main(["info", str(left / "run"), "--json"])
        assert json.loads(capsys.readouterr().out)["metrics"] == {"loss": expected["loss"]}
    with pytest.raises(ValueError, match=f"it ran on {backend}, and this is tensorflow"):
        tdb.fit(model, X, Y, batch_size=5, checkpoint_dir=left / "run")


def test_fit_on_tensorflow_imports_neither_jax_nor_pytorch(tmp_path):
    def run():
        # TensorFlow's own import tries JAX.
        sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] == "jax"})
        sys.modules["torch"] = None
        tdb.fit(model := dropout_model(), X, Y, checkpoint_dir=tmp_path, verbose=0)
        return tdb.load_weights(model, tmp_path)

    assert in_new_process(run) == 1
