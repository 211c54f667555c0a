"""A run that release 0.1 began goes on with the batches that it would have had."""

import json
import runpy
import shutil
import types
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("0.1-fit")
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
UNBROKEN = json.loads((RELEASE / "files/unbroken.json").read_text())

# The program's own record is a closure, and fit names it.
pytestmark = pytest.mark.filterwarnings("error:tdb.fit", "ignore:tdb.fit. LambdaCallback")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))


@pytest.mark.parametrize("stop", program.STOPS)
@pytest.mark.parametrize("name", program.PIPELINES)
def test_a_run_goes_on_and_can_be_stopped_again(name, stop):
    folder = f"{name}-{stop}"
    assert program.fit(name, folder, stop=1) + program.fit(name, folder) == UNBROKEN[name][stop:]


@pytest.mark.parametrize("name", ["shuffle", "reader"])
def test_a_map_may_become_parallel_at_the_end_of_a_pass(name):
    assert program.fit(name, f"{name}-6", calls=2) == UNBROKEN[name][6:]


def test_other_data_is_refused(monkeypatch):
    other = lambda _: program.numbers().shuffle(5, 1).map(lambda x: x + 2).batch(4)  # noqa: E731
    monkeypatch.setitem(program.PIPELINES, "shuffle", other)
    with pytest.raises(ValueError, match="function of Map have changed"):
        program.fit("shuffle", "shuffle-4")
