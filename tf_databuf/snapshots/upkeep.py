"""Describes, compares and clears out stored snapshots. Every answer is plain, JSON-ready data."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.snapshots.stored import Snapshot

_MAX_VALUES_SHOWN = 8
_MAX_BYTES_SHOWN = 80
_PYTHON_DTYPES = {"half": "float16", "float": "float32", "double": "float64"}


def describe(folder: str, num_rows: int) -> dict[str, Any]:
    """A finished snapshot's spec, columns, sources and, cut short, its first rows."""
    snapshot = Snapshot.open(folder)
    storage = _ask(load_ops().databuf_describe_storage, os.fsencode(folder))
    for column in storage["columns"]:
        column["dtype"] = _PYTHON_DTYPES.get(column["dtype"], column["dtype"])
    return {
        "element_spec": repr(snapshot.element_spec),
        **storage,
        "first_rows": [_preview(snapshot[i]) for i in range(min(num_rows, len(snapshot)))],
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


def _preview(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _preview(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_preview(item) for item in value]
    if isinstance(value, tf.experimental.Optional):
        return _preview(value.get_value()) if value.has_value() else None
    if isinstance(value, tf.RaggedTensor):
        return {"ragged": _preview(value.flat_values)}
    if isinstance(value, tf.SparseTensor):
        return {"sparse": _preview(value.values)}
    if not isinstance(value, tf.Tensor) or not value.dtype.is_numpy_compatible:
        return None if value is None else f"<{type(value).__name__}>"
    array = np.asarray(value.numpy(), object if value.dtype == tf.string else None)
    first = [_scalar(item) for item in array.flat[:_MAX_VALUES_SHOWN]]
    if array.ndim == 0:
        return first[0]
    return first if array.shape == (len(first),) else {"shape": list(array.shape), "first": first}


def _scalar(item: Any) -> Any:
    if isinstance(item, bytes):
        cut = "..." if len(item) > _MAX_BYTES_SHOWN else ""
        return item[:_MAX_BYTES_SHOWN].decode(errors="backslashreplace") + cut
    if isinstance(item, np.integer | np.bool_):
        return item.item()
    # Through str(), a float32 keeps its short form. JSON has no NaN.
    return float(str(item)) if isinstance(item, np.floating) and np.isfinite(item) else str(item)
