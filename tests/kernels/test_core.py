"""Runs each C++ test program under sanitizers."""

import subprocess
from pathlib import Path

import pytest

from tests.kernels.programs import build_program

PROGRAMS = sorted(Path(__file__).parent.rglob("*_test.cc"))
THREADED = [path for path in PROGRAMS if path.name.endswith("_threads_test.cc")]
FLAGS = ["-O1", "-g1", "-Werror", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]


def run(source, sanitizers):
    program = build_program(source, [*FLAGS, f"-fsanitize={sanitizers}"])
    done = subprocess.run([program], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", PROGRAMS, ids=lambda path: path.stem)
def test_passes_under_address_and_undefined_behaviour_sanitizers(source):
    run(source, "address,undefined")


@pytest.mark.parametrize("source", THREADED, ids=lambda path: path.stem)
def test_passes_under_thread_sanitizer(source):
    run(source, "thread")
