"""Reads changed inputs in a child process. Each is accepted or refused with a clear error."""

import collections
import contextlib
import dataclasses
import io
import itertools
import json
import math
import os
import random
import re
import resource
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import tensorflow as tf

from tests.fuzz import forms
from tests.fuzz.mutation import mutated
from tests.processes import Child

SECONDS_FOR_A_TRIAL = 60
MEMORY = (2 << 30) + os.cpu_count() * (64 << 20)  # The stacks of threads count too.
_CALLBACKS = r"/keras/src/callbacks/|/released/0.2/program.py"


@dataclasses.dataclass
class Report:
    outcomes: dict  # By form, how many inputs were accepted, refused and faults.
    faults: dict  # The first from each line of code, and how to repeat it.


class Case:
    """The random choices of one trial. A negative seed changes nothing."""

    def __init__(self, form, seed):
        self._random, self._is_changed = random.Random(f"{form} {seed}"), seed >= 0
        self.choose, self.borrowed = self._random.choice, []

    def change(self, value):
        for _ in range(self.choose([1, 1, 1, 2]) * self._is_changed):
            value = mutated(value, self._random)
        return value

    def borrow(self, *patterns):
        """One of the paths that match. It is put back as it was after the trial."""
        path = self.choose(sorted(path for each in patterns for path in Path().glob(each)))
        self.borrowed.append(path)
        return path


def run(names, seeds, seconds=math.inf):
    """Tries each of these forms with each seed in turn, until the time is up."""
    report = Report(collections.defaultdict(collections.Counter), {})
    deadline, done = time.time() + seconds, 0
    while True:  # After an abort, the next process goes on with the next trial.
        with tempfile.TemporaryDirectory() as folder:
            with Child(_try_all, Path(folder), names, seeds, done, deadline) as child:
                while not child.done():
                    time.sleep(0.05)
                code = child.exit_code()
                if code == 0 or not Path(folder, "log").exists():
                    child.result()
            lines = map(json.loads, Path(folder, "log").read_text().splitlines())
        results = {(form, seed): rest for form, seed, *rest in lines}
        for (form, seed), (outcome, place, text) in results.items():
            report.outcomes[form][outcome] += 1
            if outcome == "fault":
                text = text or f"The process ended with {signal.Signals(-code).name}.\n"
                again = f"make fuzz ARGS='--target={form} --seed={seed} --seconds=0'"
                report.faults.setdefault(place or again, f"{again}\n{text}")
        done += len(results)
        if code == 0:
            return report


def _try_all(folder, names, seeds, done, deadline):
    """Logs each trial as a fault before it begins, and its outcome after."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    os.chdir(shutil.copytree(forms.RELEASE / "files", folder / "work"))
    forms.write_a_stopped_dataset()
    forms.write_a_nest()
    originals = shutil.copytree(".", folder / "originals")
    trials = enumerate((name, seed) for seed in seeds for name in names)
    with (folder / "log").open("w", buffering=1) as log:
        for number, (name, seed) in itertools.islice(trials, done, None):
            if number and time.time() > deadline:
                break
            print(json.dumps([name, seed, "fault", None, None]), file=log)
            signal.alarm(SECONDS_FOR_A_TRIAL)
            case = Case(name, seed)
            print(json.dumps([name, seed, *_outcome_of(forms.FORMS[name], case)]), file=log)
            os.chdir(folder / "work")
            for path in case.borrowed:
                if path.is_dir():
                    shutil.rmtree(path)
                    shutil.copytree(originals / path, path)
                else:
                    shutil.copy(originals / path, path)


def _outcome_of(form, case):
    read = None
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            read = form(case)
            read()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "/tf_databuf/" in frame.filename] or frames
        is_meant = ours[-1] is frames[-1] and ours[-1].line.startswith("raise ")
        # A callback gets back whatever was saved as its attributes.
        is_of_a_callback = any(re.search(_CALLBACKS, each.filename) for each in frames[-2:])
        if read and is_of_a_callback and ours[-1] is not frames[-1]:
            return "accepted", None, None
        if read and (is_meant or isinstance(error, ValueError | OSError | tf.errors.OpError)):
            return "refused", None, None
        return "fault", f"{ours[-1].filename}:{ours[-1].lineno}", traceback.format_exc(-4)
    return "accepted", None, None
