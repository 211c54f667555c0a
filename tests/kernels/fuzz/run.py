"""Fuzzes the parsers of the kernels' core under the address and undefined-behaviour sanitizers."""

import os
import subprocess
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
