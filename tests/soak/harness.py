"""Soaks one run, and judges the logs of its processes."""

import collections
import contextlib
import dataclasses
import signal
import statistics
import time

from tests.loader.resources import is_running
from tests.processes import Child, wait_until
from tests.soak import lives

# What may be added between the early and the late part of a run. For all else it is nothing.
SLACK = {
    "memory": 8 << 20,
    **dict.fromkeys(["disk", "disk_after_kills"], 64 << 10),
    **dict.fromkeys(["descriptors", "threads", "mappings"], 2),
}
FEWEST_SAMPLES = 16  # With fewer, the early ones would be from before all is set up.


@dataclasses.dataclass
class Outcome:
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    held: dict = dataclasses.field(default_factory=dict)  # By name, the medians (early, late).
    failures: list = dataclasses.field(default_factory=list)


def soak(make, folder, seconds=0, seed=0, kills=2, rounds=2):
    """Runs `make`, a subclass of `Run`, for `seconds`, and at least that many kills and rounds."""
    outcome, disk = Outcome(), []
    deadline = time.monotonic() + seconds
    try:
        with Child(lives.long_life, make, folder, seed, rounds) as long_lived:
            while len(disk) < kills or (time.monotonic() < deadline and not long_lived.done()):
                with Child(lives.short_life, make, folder, f"{seed} {len(disk)}") as victim:
                    if victim.exit_code() != -signal.SIGKILL:
                        victim.result()
                disk.append(lives.disk_used(folder / "killed"))
            (folder / "stop").touch()
            long_lived.result()
        orphans = [int(pid) for _, pid in _events(folder / "killed.log", "child")[-8:]]
        wait_until(lambda: not any(map(is_running, orphans)), f"the orphans {orphans} end")
    except AssertionError as error:
        outcome.failures.append(str(error))

    outcome.counts["kills"] = len(disk)
    expected = [digest for _, _, digest in _events(folder / "unbroken.log", "step")]
    for name in ("killed", "rewound"):
        _judge_steps(name, folder / f"{name}.log", expected, outcome)
    samples = collections.defaultdict(list, disk_after_kills=disk)
    for _, name, amount in _events(folder / "rewound.log", "holds"):
        samples[name].append(int(amount))
    for name, amounts in samples.items():
        _judge_growth(name, amounts, outcome)
    return outcome


def _events(log, *kinds):
    with contextlib.suppress(FileNotFoundError), log.open() as lines:
        return [words for words in map(str.split, lines) if words[0] in kinds]
    return []


def _judge_steps(name, log, expected, outcome):
    saved, saving, wrong = 0, None, []
    for kind, number, *digest in _events(log, "step", "saving", "saved", "restored"):
        step = int(number)
        if kind == "saving":
            saving = step
        elif kind == "saved":
            saved, saving = step, None
        elif kind == "restored":
            outcome.counts["restores"] += 1
            outcome.counts["kills in saves"] += saving is not None
            if step not in (saved, saving):
                wrong.append(f"went back to step {step}, but had saved step {saved}")
            saved, saving = step, None
        elif step < len(expected):
            outcome.counts["steps"] += 1
            if digest != [expected[step]]:
                wrong.append(f"differs from the unbroken one at step {step}")
    if wrong:
        outcome.failures.append(f"The {name} run {wrong[0]}.")


def _judge_growth(name, amounts, outcome):
    """Growth is when all of the last quarter lies above all of the second."""
    if len(amounts) < FEWEST_SAMPLES:
        return
    quarter = len(amounts) // 4
    early, late = amounts[quarter : 2 * quarter], amounts[-quarter:]
    outcome.held[name] = medians = statistics.median_low(early), statistics.median_low(late)
    if min(late) > max(early) + SLACK.get(name, 0):
        outcome.failures.append(f"Growth in {name}: from {medians[0]:,} to {medians[1]:,}.")
