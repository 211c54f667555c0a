"""Timing and reporting for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence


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


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table, ready for docs/."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
