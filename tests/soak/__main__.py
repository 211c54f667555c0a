"""Runs the parts all at once, with kills and restores, and checks that nothing differs or grows.

The generated pipelines follow, in a process of their own. Every I/O fault is tried on request.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tests.conftest  # noqa: F401
from tests.processes import in_new_process
from tests.soak.harness import FEWEST_SAMPLES, soak
from tests.soak.parts import PARTS, RUNS

COUNTS = ("steps", "kills", "kills in saves", "restores")
HELD = {
    "memory MiB": ("memory", 20),
    "descriptors": ("descriptors", 0),
    "threads": ("threads", 0),
    "children": ("children", 0),
    "disk KiB": ("disk_after_kills", 10),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    known = [*PARTS, "pipelines", "faults", *RUNS]
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(known)}")
    parser.add_argument("--minutes", type=float, help="10 for the parts, 60 for the pipelines")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*known}:
        parser.error(f"no part is called {unknown.pop()}; see --help")
    chosen = {*arguments.parts} or {*PARTS, "pipelines"}
    if chosen - {"pipelines", "faults"}:
        soak_parts(chosen, arguments.minutes or 10, arguments.seed)
    if "faults" in chosen:
        command = [sys.executable, "-m", "pytest", "tests/faults", "--numprocesses=2"]
        subprocess.run(command, env=os.environ | {"TDB_EVERY_FAULT": "1"}, check=True)
    if "pipelines" in chosen:
        options = [f"--minutes={arguments.minutes or 60}", f"--seed={arguments.seed}"]
        sys.exit(subprocess.call([sys.executable, "-m", "tests.pipelines", *options]))


def soak_parts(chosen, minutes, seed):
    names = [name for name in RUNS if {name, name.partition(".")[0]} & chosen]
    root = Path(tempfile.mkdtemp(prefix="soak-"))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # Or each of the many processes would log its start.
    in_new_process(int)  # The first one imports TensorFlow, which is not to count as soaking.

    def run(name):
        (root / name).mkdir()
        return soak(RUNS[name], root / name, minutes * 60, f"{seed} {name}", rounds=FEWEST_SAMPLES)

    with ThreadPoolExecutor(len(names)) as pool:
        outcomes = dict(zip(names, pool.map(run, names), strict=True))
    print_table(outcomes)
    failures = [f"{name}: {text}" for name in names for text in outcomes[name].failures]
    if failures:
        sys.exit("\n".join([*failures, f"The logs and checkpoints are in {root}."]))
    shutil.rmtree(root)


def print_table(outcomes):
    rows = [["run", *COUNTS, *HELD, "result"]]
    for name, outcome in outcomes.items():
        counts = [f"{outcome.counts[count]:,}" for count in COUNTS]
        held = [
            " > ".join(f"{amount >> shift:,}" for amount in outcome.held.get(what, ())) or "-"
            for what, shift in HELD.values()
        ]
        rows.append([name, *counts, *held, "FAILED" if outcome.failures else "ok"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print("a > b: early and late in the run. -: too few samples to judge.")


if __name__ == "__main__":
    main()
