"""The runs of `make soak` work, and its harness notices what it is there for."""

import itertools
import os
import re
import subprocess
import threading

import pytest
import tensorflow as tf

from tests.loader.resources import needs_proc
from tests.soak.harness import FEWEST_SAMPLES, soak
from tests.soak.lives import Driver
from tests.soak.parts import RUNS
from tests.soak.run import Run

pytestmark = needs_proc


@pytest.mark.parametrize("name", RUNS)
def test_each_run_repeats_its_step_after_a_restore(name, tmp_path):
    driver = Driver(RUNS[name], tmp_path / "run")
    driver.advance_to(1)
    driver.save()
    driver.advance_to(2)
    driver.restore()
    driver.advance_to(2)
    _, second, again = re.findall(r"step (.*)", (tmp_path / "run.log").read_text())
    assert again == second


class Counting(Run):
    def build(self):
        self.count = tf.Variable(0)
        return {"count": self.count}

    def outputs(self, start):
        while True:
            yield self.count.assign_add(1).numpy()


class Unsaved(Counting):
    def build(self):
        super().build()
        return {}


class StartingOver(Run):
    def outputs(self, start):
        return itertools.count(start)

    def restore(self):
        return 0


class Raising(Counting):
    def save(self, step):
        raise OSError("planted")


LEAKED = []


class Leaking(Counting):
    def restore(self):
        LEAKED.append(os.urandom(1 << 20) * 4)
        os.open(os.devnull, os.O_RDONLY)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        LEAKED.append(subprocess.Popen(["/bin/sh", "-c", ":"]))
        (self.folder / f"leak-{len(LEAKED)}").write_bytes(bytes(1 << 16))
        return super().restore()


@pytest.mark.parametrize(
    ("run", "failure"),
    [(Unsaved, "differs from the unbroken one"), (StartingOver, "went back to step 0")],
)
def test_a_wrong_resume_is_caught(run, failure, tmp_path):
    killed, rewound = soak(run, tmp_path).failures
    assert killed.startswith(f"The killed run {failure}")
    assert rewound.startswith(f"The rewound run {failure}")


def test_an_error_is_reported(tmp_path):
    (failure,) = soak(Raising, tmp_path).failures
    assert "OSError: planted" in failure


@pytest.mark.parametrize(
    ("run", "growing"),
    [(Counting, []), (Leaking, ["memory", "descriptors", "threads", "children", "disk"])],
)
def test_leaks_are_caught(run, growing, tmp_path):
    failures = soak(run, tmp_path, kills=1, rounds=FEWEST_SAMPLES).failures
    assert [text.partition(":")[0] for text in failures] == [f"Growth in {g}" for g in growing]
