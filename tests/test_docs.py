"""Runs the examples in the docstrings, the README and docs/.

A page whose code imports JAX, PyTorch or Grain is skipped where that is not installed.
"""

import doctest
import importlib
import importlib.util
import os
import re
import runpy
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process

ROOT = Path(__file__).parents[1]
PACKAGE = Path(tdb.__file__).parent
PYTHON_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
OPTIONAL_IMPORT = re.compile(r"^ *(?:import|from) (jax|torch|grain)\b", re.MULTILINE)

MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
PAGES = sorted(
    str(path.relative_to(ROOT))
    for path in [*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]
    if PYTHON_BLOCK.search(path.read_text(encoding="utf-8"))
)


def script_of(page):
    """The page's Python blocks, each line at the number that it has in the page."""
    script = ""
    for block in PYTHON_BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


def run_script(script):
    os.chdir(script.parent)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples_print_what_they_show(module, tmp_path, monkeypatch):
    names = {"np": np, "tdb": tdb, "tf": tf}
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    report = []
    for docstring in doctest.DocTestFinder().find(importlib.import_module(module), globs=names):
        monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
        runner.run(docstring, out=report.append)
    assert runner.tries > 0, "doctest does not find this module's examples"
    assert runner.failures == 0, "".join(report)


@pytest.mark.parametrize("page", PAGES)
def test_page_runs_from_top_to_bottom(page, tmp_path):
    code = script_of((ROOT / page).read_text(encoding="utf-8"))
    if missing := {n for n in OPTIONAL_IMPORT.findall(code) if not importlib.util.find_spec(n)}:
        pytest.skip(f"needs {', '.join(sorted(missing))}")
    script = tmp_path / "page.py"
    script.write_text(code, encoding="utf-8")
    in_new_process(run_script, script)
