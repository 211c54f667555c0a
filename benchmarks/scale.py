"""Every part at its usual size and at ten times that, with time and peak memory.

`python -m benchmarks.scale [JOB...]`. The large buffer needs 6 GB of memory, and the large snapshot
of images as much disk.
"""

import contextlib
import functools
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.measure import in_new_process, print_table, seconds
from benchmarks.scale_jobs import JOBS


def megabytes() -> float:
    """What this process and its children hold, other than mapped files, which are page cache."""
    total, this = 0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        # Workers share their memory with this process, so it counts once.
        kinds = "Anon|Shmem" if process == this else "Anon"
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += sum(map(int, re.findall(rf"Rss(?:{kinds}):\s*(\d+)", status)))
    return total * 1024 / 1e6


def time_and_growth(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that `work` takes, and by how many megabytes memory grows at its peak."""
    samples, done = [megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        elapsed = seconds(work)
    finally:
        done.set()
        watcher.join()
    return elapsed, max(*samples, megabytes()) - samples[0]


def measure(job: str, times: int) -> list[tuple[str, int, float, float]]:
    """For each stage of the job: its name, its size, its seconds and its growth."""
    with tempfile.TemporaryDirectory() as folder:
        stages = JOBS[job](times, Path(folder))
        return [(name, size, *time_and_growth(work)) for name, size, work in stages]


def main() -> None:
    lines = []
    for job in sys.argv[1:] or JOBS:
        usual, large = map(functools.partial(in_new_process, measure, job), (1, 10))
        for (name, size, time, growth), (*_, large_time, large_growth) in zip(
            usual, large, strict=True
        ):
            times = f"{time:.2f}", f"{large_time:.2f}", f"{large_time / time:.1f}"
            lines.append([name, f"{size:,}", *times, f"{growth:,.0f}", f"{large_growth:,.0f}"])
    header = ["Task", "Usual size", "Seconds", "At 10x", "Ratio", "Peak MB more", "At 10x"]
    print_table("Every part at ten times its size", header, lines)


if __name__ == "__main__":
    main()
