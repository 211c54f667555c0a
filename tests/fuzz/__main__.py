"""Fuzzes every parser: those of the kernels' core with libFuzzer, and then the stored forms."""

import argparse
import random
import sys

from tests.fuzz import trials
from tests.fuzz.forms import FORMS
from tests.kernels.fuzz import run

ALL_FORMS = "forms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    targets = [*sorted(run.TARGETS), ALL_FORMS]
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--target", action="append", choices=[*targets, *FORMS])
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the forms")
    arguments = parser.parse_args()

    def fuzz(name):
        if name in run.TARGETS:
            return run.fuzz(name, arguments.seconds)
        forms = list(FORMS) if name == ALL_FORMS else [name]
        report = trials.run(forms, range(arguments.seed, sys.maxsize), arguments.seconds)
        for form, outcomes in report.outcomes.items():
            print(f"{form}: {dict(outcomes)}")
        print(*report.faults.values(), sep="\n", flush=True)
        return not report.faults

    failed = [name for name in arguments.target or targets if not fuzz(name)]
    sys.exit(f"Found faults in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
