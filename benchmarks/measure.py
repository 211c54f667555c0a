"""Timing and reporting for the benchmarks."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5
) -> dict[str, float]:
    """Each contender's median time after a warm-up. They take turns, so that drift hits all."""
    for work in contenders.values():
        work()
    times = [{name: seconds(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(lap[name] for lap in times) for name in contenders}


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """For a measure that earlier work would distort, with freed memory or mapped files."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table, ready for docs/."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
