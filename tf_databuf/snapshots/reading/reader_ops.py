"""Which op reads, and with what arguments.

DatabufStreamDataset can do all. What release 0.1 could do stays with the ops that it had, because
keys, checkpoints and SavedModels know them.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf.views.recipes import Stored
from tf_databuf.views.rows import Rows

DEFAULTS = {
    "batch_size": 0,  # Single rows.
    "drop_remainder": False,
    "shard_index": 0,
    "num_shards": 1,
    "epoch": 0,  # -1 takes the dataset's counter.
    "num_epochs": 1,  # -1 has no end.
    "start": 0,
    "with_seeds": False,
    "with_indices": False,
    "with_sources": False,
    "stored_shard": -1,
}
IN_ORDER = {"kind": "rows", "shuffle": False, "seed": 0, "shuffle_window": 0}

_SHARED = ("identity", "columns", "seed", "shard_index", "num_shards", "epoch", "num_epochs")
_RELEASED = {
    "rows": (
        "DatabufReaderDataset",
        *("stored_shard", "batch_size", "drop_remainder", "flat_columns", "with_seeds"),
        *("shuffle", "shuffle_window"),
    ),
    "buckets": ("DatabufBucketedDataset", "by", "batch_tokens", "boundaries", "drop_long"),
}


class Op(NamedTuple):
    """`described` are the arguments that tell it from another reader, wherever its files are."""

    name: str
    arguments: dict[str, Any]
    described: dict[str, Any]


def order_of(rows: Rows, **changes: Any) -> dict[str, Any]:
    """As kernels/reading/instructions.cc takes it. By default the rows come in order."""
    recipe = rows.recipe
    known = {"name": f"snapshot {recipe.identity}", "rows": recipe.rows, "bytes": recipe.reach}
    return IN_ORDER | known | changes


def choose(
    rows: Rows | tf.Tensor,
    order: Mapping[str, Any],
    settings: dict[str, Any],
    checked_on_restore: Sequence[str],
) -> Op:
    if not isinstance(rows, Rows):
        return _released(rows, {"identity": "", **settings, **order})
    if isinstance(stored := rows.recipe, Stored) and _is_released(order, settings):
        return _released(stored.path, {"identity": stored.identity, **settings, **order})
    inputs = {name: settings.pop(name) for name in ("start", "epoch", "num_epochs")}
    instructions = json.dumps(settings | {"order": order}, sort_keys=True)
    described = {name: value for name, value in order.items() if name not in checked_on_restore}
    return Op(
        "DatabufStreamDataset",
        rows.op_arguments() | inputs | {"instructions": instructions},
        described | inputs | settings,
    )


def _is_released(order: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    if order["kind"] == "buckets":
        return not order["shuffle_window"]
    return order["kind"] == "rows" and not (settings["start"] or settings["with_indices"])


def _released(folder: str | tf.Tensor, known: dict[str, Any]) -> Op:
    name, *own = _RELEASED[known["kind"]]
    arguments = {each: known[each] for each in (*_SHARED, *own)}
    return Op(name, arguments | {"folder": folder}, arguments)
