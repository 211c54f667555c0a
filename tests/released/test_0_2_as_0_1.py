"""Release 0.2 ran the program of 0.1 too. What it stored passes the same tests."""

import shutil
from pathlib import Path

import pytest

from tests.released.test_0_1 import *  # noqa: F403


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    files = Path(__file__).with_name("0.2") / "files/as-0.1"
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
