"""Overlaps the round trips for many small files."""

import collections
import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tf_databuf import paths

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 8


def overlapped(function: Callable[[T], R], items: Iterable[T], folder: str) -> Iterator[R]:
    """As `map`, but with a few calls at once if they are about a `folder` that is a URL.

    Items are drawn on the caller's thread. No call outlives the iterator.
    """
    if not paths.is_url(folder):
        yield from map(function, items)
        return
    pending: collections.deque[concurrent.futures.Future[R]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(AT_ONCE, "tf_databuf request") as pool:
        for item in items:
            try:
                pending.append(pool.submit(function, item))
            except RuntimeError:  # Python is exiting, and waits for a save but takes no new work.
                pending.append(concurrent.futures.Future())
                pending[-1].set_result(function(item))
            if len(pending) == AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
