import concurrent.futures
import multiprocessing
import os
import subprocess
from pathlib import Path

import cloudpickle
import pytest

from tests.faults.injection import run_pickled


@pytest.fixture(scope="session")
def with_shim(tmp_path_factory):
    """Runs `function(*args)` in a new process in which `injection.failing` works."""
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).with_name("shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as parent:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library), prepend=" ")
            parent.submit(os.getpid).result()
        yield lambda *call: parent.submit(run_pickled, cloudpickle.dumps(call)).result()
