"""Settings that have to be in place before TensorFlow is imported, and before each test."""

import os
import sys
from pathlib import Path

import pytest

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"  # Some tests read the kernels' warnings.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)


@pytest.fixture(autouse=True)
def without_a_global_seed():
    """One that another test has left would count in each shuffle and each random op."""
    if "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(None)
