"""Processes that have an accelerator: a mock, and a real GPU where the machine has one."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework import load_library

from tests.processes import in_new_process
from tf_databuf._native import flags


def _show_gpus():
    del os.environ["CUDA_VISIBLE_DEVICES"]  # The suite hides them.
    gpus = tf.config.list_physical_devices("GPU")
    for gpu in gpus:  # Other tests run beside this one.
        tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_op_determinism()
    return bool(gpus)


class Accelerator:
    """Its type is `kind`, and `attach` makes it known to a process that hasn't run an op yet."""

    def __init__(self, kind, attach):
        self.kind, self._attach = kind, attach

    def run(self, function, *args):
        """`function(*args)` in a new process, where TensorFlow prefers this device to the CPU."""

        def attached():
            self._attach()
            assert f"device:{self.kind}:0" in tf.identity([1.0]).device
            return function(*args)

        return in_new_process(attached)

    def for_models(self):
        """The scope for making variables that are computed with. The mock has no arithmetic."""
        return tf.device("CPU") if self.kind == "MOCK" else contextlib.nullcontext()


@pytest.fixture(scope="session", params=["MOCK", "GPU"])
def accelerator(request, tmp_path_factory):
    if request.param == "GPU":
        if not in_new_process(_show_gpus):
            pytest.skip("TensorFlow sees no GPU")
        return Accelerator("GPU", _show_gpus)
    library = str(tmp_path_factory.mktemp("accelerator") / "mock_device.so")
    source = Path(__file__).with_name("mock_device.cc")
    compile_flags, link_flags = flags.tensorflow_flags()
    compiler = os.environ.get("CXX", "c++")
    subprocess.run(
        [compiler, "-shared", "-fPIC", *compile_flags, source, *link_flags, "-o", library],
        check=True,
    )
    return Accelerator("MOCK", lambda: load_library.load_pluggable_device_library(library))
