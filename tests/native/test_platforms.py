"""Other systems than Linux, and other builds of TensorFlow than PyPI's."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tf_databuf._native import flags

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("system", "libraries", "use"),
    [
        ("win32", "", "sys.modules['fcntl'] = None; import tf_databuf.cli"),
        ("darwin", ", setuptools.command.bdist_wheel", "runpy.run_path('setup.py')"),
    ],
)
def test_another_system_is_told_linux_only(system, libraries, use):
    # The libraries come first, because they would act on the pretence too.
    script = f"import runpy, sys{libraries}; sys.platform = {system!r}; {use}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert f"Linux only, but this system is {system}" in done.stderr.splitlines()[-1]


def test_libraries_that_tensorflow_lacks_come_from_its_environment(tmp_path, monkeypatch):
    include = tmp_path / "lib/python3.12/site-packages/tensorflow/include"
    include.mkdir(parents=True)
    (tmp_path / "include/absl").mkdir(parents=True)
    (tmp_path / "lib/libabsl_status.so").touch()
    monkeypatch.setattr(tf.sysconfig, "get_include", lambda: str(include))
    compile_flags, link_flags = flags.tensorflow_flags()
    assert f"-isystem{tmp_path}/include" in compile_flags
    assert {f"-L{tmp_path}/lib", "-l:libabsl_status.so", "-lsnappy"} <= set(link_flags)

    (include / "absl").mkdir()  # As when pip has installed PyPI's into that environment.
    compile_flags, link_flags = flags.tensorflow_flags()
    assert f"-isystem{tmp_path}/include" not in compile_flags
    assert link_flags == tf.sysconfig.get_link_flags()


def test_the_install_beside_tensorflow_cpu_names_every_other_dependency():
    (line,) = re.findall(r"^dependencies = .*", (ROOT / "pyproject.toml").read_text(), re.M)
    others = [each for each in re.findall(r'"(.+?)"', line) if not each.startswith("tensorflow")]
    page = (ROOT / "docs/install.md").read_text()
    (command,) = re.findall(r"^(.*)\npip install --no-deps", page, re.M)
    assert shlex.split(command) == ["pip", "install", "setuptools>=77", *others]
