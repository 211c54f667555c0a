"""Runs tests under a backend of Keras."""

import os
import subprocess
import sys
from pathlib import Path

DEVICES = 4


def run_on(backend, *arguments, **options):
    """`arguments` are pytest's, and `options` those of `subprocess.run`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")} | {
        "KERAS_BACKEND": backend,
        "XLA_FLAGS": f"--xla_force_host_platform_device_count={DEVICES}",
        "OMP_NUM_THREADS": "1",  # Idle threads spin, and these models are tiny.
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], **options)
