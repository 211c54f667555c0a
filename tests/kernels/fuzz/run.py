"""Fuzzes the snapshot parsers under the address and undefined-behaviour sanitizers."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tests.kernels.programs import ROOT, build_program

TARGETS = {
    path.stem.removesuffix("_fuzzer"): path for path in Path(__file__).parent.glob("*_fuzzer.cc")
}
FLAGS = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]


def fuzz(name, seconds):
    """Gives whether nothing was found. The corpus and any failing input stay in build/fuzz."""
    program = build_program(TARGETS[name], FLAGS, compiler="clang++")
    folder = ROOT / "build" / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [program, "corpus", f"-max_total_time={seconds}", "-timeout=30", "-verbosity=0"]
    environment = {**os.environ, "SEED_FOLDER": "corpus"}
    done = subprocess.run([*command, "-print_final_stats=1"], cwd=folder, env=environment)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--target", action="append", choices=sorted(TARGETS))
    arguments = parser.parse_args()
    failed = [
        name for name in arguments.target or sorted(TARGETS) if not fuzz(name, arguments.seconds)
    ]
    sys.exit(f"Found faults in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
