"""Runs the examples in the docstrings, the README and docs/, and holds the manual to the source.

A page whose code imports JAX, PyTorch or Grain is skipped where that is not installed.
"""

import ast
import doctest
import functools
import importlib
import importlib.util
import inspect
import os
import pkgutil
import re
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.pages import ROOT, script_of, text_of
from tests.processes import in_new_process
from tests.released.interface import returned_classes

PACKAGE = Path(tdb.__file__).parent
# An installed package has its own copy.
KERNELS = next(path for path in (PACKAGE / "_native/kernels", ROOT / "kernels") if path.is_dir())
OPTIONAL_IMPORT = re.compile(r"^ *(?:import|from) (jax|torch|grain)\b", re.MULTILINE)

MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
PAGES = sorted(
    str(path.relative_to(ROOT))
    for path in [*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]
    if script_of(path)
)


def run_script(script):
    os.chdir(script.parent)
    runpy.run_path(str(script), run_name="__main__")


@functools.cache
def sources():
    """By path, the text of each file of the package and of its kernels."""
    paths = [*PACKAGE.rglob("*.py"), *KERNELS.rglob("*.cc"), *KERNELS.rglob("*.h")]
    return {path: path.read_text(encoding="utf-8") for path in paths}


def strings_in(path, text):
    """A file's string literals in their order, with neighbours joined as a compiler joins them."""
    if path.suffix != ".py":
        literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*"', "", text))
        return [literal.replace('\\"', '"') for literal in literals]

    def under(node):
        if isinstance(node, ast.Constant):
            return [node.value] if isinstance(node.value, str) else []
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return []  # A docstring.
        return [string for child in ast.iter_child_nodes(node) for string in under(child)]

    return under(ast.parse(text))


def public_objects(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_objects(value)
        else:
            yield f"{module.__name__}.{name}", value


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
    code = script_of(page)
    if missing := {n for n in OPTIONAL_IMPORT.findall(code) if not importlib.util.find_spec(n)}:
        pytest.skip(f"needs {', '.join(sorted(missing))}")
    script = tmp_path / "page.py"
    script.write_text(code, encoding="utf-8")
    in_new_process(run_script, script)


def test_only_the_pages_that_other_tests_run_need_a_setting():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    found = {str(page.relative_to(ROOT)) for page in pages if script_of(page, fence="py")}
    assert found == {"docs/object-storage.md", "docs/training.md"}  # In cloud/ and backends/.


def test_each_message_on_the_errors_page_is_in_the_source():
    messages = re.findall(r"^\| `([^`]+)` \|", text_of("docs/errors.md"), re.MULTILINE)
    files = ["\0".join(strings_in(*source)) for source in sources().items()]

    def is_in_a_file(message):
        # What varies may be made of a few short literals of its own.
        pattern = r"[\s\S]{0,200}".join(map(re.escape, message.strip("…").split("…")))
        return any(re.search(pattern, strings) for strings in files)

    assert len(messages) > 30
    assert [message for message in messages if not is_in_a_file(message)] == []


def test_the_api_reference_has_every_public_name():
    pages = "".join(map(text_of, ROOT.glob("docs/api/*.md")))
    names = re.findall(r"^::: (\S+)$", pages, re.MULTILINE)
    shown = [inspect.unwrap(pkgutil.resolve_name(name)) for name in names]
    missing = [
        name
        for name, value in [*public_objects(tdb), *returned_classes().items()]
        if name not in names and not (callable(value) and inspect.unwrap(value) in shown)
    ]
    assert missing == []


def test_the_index_of_examples_has_every_one():
    linked = set(re.findall(r"\(\.\./examples/(\w+\.py)\)", text_of("docs/examples.md")))
    assert linked == {path.name for path in ROOT.glob("examples/[!_]*.py")}


def test_the_files_and_classes_that_the_architecture_names_exist():
    quoted = set(re.findall(r"`([^`\n]+)`", text_of("docs/architecture.md")))
    files = {name for name in quoted if re.fullmatch(r"[\w/]+(/|\.py|\.cc|\.h)", name)}
    classes = {name for name in quoted if re.fullmatch(r"([A-Z][a-z]+)+", name)}
    paths = "\n".join(map(str, sources()))
    defined = re.findall(r"^(?:class|struct) (\w+)", "\n".join(sources().values()), re.MULTILINE)
    assert files and classes
    assert {name for name in files if f"/{name}" not in paths} == set()
    assert classes - set(defined) == set()
