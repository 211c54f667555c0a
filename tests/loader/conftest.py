import importlib
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def quick_workers(monkeypatch):
    """The tests start hundreds of workers, and starting BLAS threads is much of the cost."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(params=[0, 2], ids=["in_process", "workers"])
def num_workers(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["in_process", "worker"])
def use_multiprocess(request):
    return request.param


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module beside the script, and imports it."""

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    names = []
    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in names:
        del sys.modules[name]
