"""Stops generated pipelines at random points, and compares each result with an unbroken run's."""

import argparse
import collections
import faulthandler
import itertools
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import hypothesis

import tests.conftest  # noqa: F401
from tests.pipelines import trials
from tests.pipelines.grammar import parts_of
from tests.pipelines.sources import Files

SECONDS_OF_A_HANG = 600
CASES_PER_ROUND = 300


def drawn_cases(seed):
    """They are drawn ahead, since a failure that depends on timing cannot shrink."""
    cases = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=CASES_PER_ROUND,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(trials.cases())
    def draw(case):
        # Hypothesis likes to vary the last case, and so one of each shape is kept.
        cases.setdefault((case.trial, *(part[0] for part in parts_of(case.recipe))), case)

    draw()
    return random.Random(seed).sample([*cases.values()], len(cases))  # The first are the simplest.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.pipelines", description=__doc__)
    parser.add_argument("cases", nargs="*", help="cases to run again, as a failure printed them")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    given = [eval(text, {"Case": trials.Case}) for text in arguments.cases]
    rounds = (drawn_cases(f"{arguments.seed} {number}") for number in itertools.count())
    counts = collections.Counter()
    with tempfile.TemporaryDirectory(prefix="pipelines-") as folder:
        files, deadline = Files(Path(folder)), time.monotonic() + arguments.minutes * 60
        for case in given or itertools.chain.from_iterable(rounds):
            if time.monotonic() > deadline:
                break
            Path(folder, "running").write_text(repr(case))  # It stays after a hang or a crash.
            faulthandler.dump_traceback_later(SECONDS_OF_A_HANG, exit=True, file=sys.stdout)
            try:
                outcome = trials.run(case, files)
            except Exception:
                outcome = "FAILED"
                print(f"FAILED {case!r}\n{traceback.format_exc(limit=-2)[-900:]}", flush=True)
            counts[case.trial, outcome] += 1
            if counts.total() % CASES_PER_ROUND == 0:  # A hang or a crash must not lose the count.
                print(f"{counts.total():,} cases so far", file=sys.stderr, flush=True)
    faulthandler.cancel_dump_traceback_later()
    for (trial, outcome), count in sorted(counts.items()):
        print(f"{trial:12} {outcome:13} {count:7,}")
    print(f"{counts.total():,} cases", flush=True)
    return any(outcome == "FAILED" for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
