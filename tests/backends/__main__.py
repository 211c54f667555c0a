"""Kills and resumes every Keras program on each backend, or on those that are named."""

import sys

from tests.backends.runner import run_on

backends = sys.argv[1:] or ["tensorflow", "jax", "torch"]
results = {each: run_on(each, "tests/training/test_fit_programs.py") for each in backends}
if failed := [backend for backend, result in results.items() if result.returncode]:
    sys.exit(f"Failed on {', '.join(failed)}.")
