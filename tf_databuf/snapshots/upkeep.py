"""Describes, compares and clears out stored snapshots. Every answer is plain, JSON-ready data."""

import json
import os
import time
from typing import Any

from tf_databuf._native import load_ops
from tf_databuf.snapshots.stored import Snapshot, storage_of
from tf_databuf.tables.display import preview

_PYTHON_DTYPES = {"half": "float16", "float": "float32", "double": "float64"}


def describe(folder: str, num_rows: int) -> dict[str, Any]:
    """A finished snapshot's spec, columns, sources and, cut short, its first rows."""
    snapshot = Snapshot.open(folder)
    storage = storage_of(folder)
    for column in storage["columns"]:
        column["dtype"] = _PYTHON_DTYPES.get(column["dtype"], column["dtype"])
    return {
        "element_spec": repr(snapshot.element_spec),
        "metadata": snapshot.metadata,
        **storage,
        "first_rows": [preview(snapshot[i]) for i in range(min(num_rows, len(snapshot)))],
    }


def compare(folder: str, other_folder: str) -> dict[str, Any]:
    """The `difference` between two snapshots' keys, and whether they hold the `same_rows`."""
    op = load_ops().databuf_compare_snapshots
    return _ask(op, os.fsencode(folder), os.fsencode(other_folder))


def collect_garbage(folder: str, max_age: float | None, dry_run: bool) -> list[dict[str, Any]]:
    """Removes dead and losing runs, and all that is more than `max_age` seconds old."""
    expiry = 0.0 if max_age is None else max(0.0, time.time() - max_age)
    return _ask(load_ops().databuf_collect_garbage, os.fsencode(folder), int(expiry * 1e6), dry_run)


def _ask(op: Any, *arguments: object) -> Any:
    return json.loads(op(*arguments).numpy().decode(errors="replace"))
