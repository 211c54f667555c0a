"""What is stored beside a snapshot's rows and is no part of its key: `name` and `metadata`."""

import contextlib
import json
import os
from typing import Any

import tensorflow as tf

from tf_databuf import checks
from tf_databuf._native import load_ops

MAX_NAME_LENGTH = 200
MAX_METADATA_BYTES = 64 << 20

Labels = dict[str, Any]


def checked(name: Any, metadata: Any) -> Labels:
    """Those that are given. The metadata is kept as text, which the kernels cannot alter."""
    labels = {}
    if name is not None:
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {name!r}.")
        if len(name) > MAX_NAME_LENGTH or name.encode(errors="replace").decode() != name:
            raise ValueError(f"name must be valid text of up to {MAX_NAME_LENGTH} characters.")
        labels["name"] = name
    if metadata is not None:
        try:
            labels["metadata"] = json.dumps(metadata, default=_as_list)
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"metadata must be what JSON can hold: {error}.") from None
        if len(labels["metadata"]) > MAX_METADATA_BYTES:
            raise ValueError(
                f"metadata may have {MAX_METADATA_BYTES >> 20} MiB as JSON. Store more as a "
                "snapshot of its own."
            )
    return labels


def decode(stored: Any, folder: str) -> tuple[str | None, Any, dict[str, str]]:
    """The name, the metadata and the types, from the labels in snapshot.metadata."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        labels: Labels = {"metadata": "null", "types": {}} | (stored or {})
        if checks.has_form(labels, {"name": str | None, "types": {str: str}}):
            return labels.get("name"), json.loads(labels["metadata"]), labels["types"]
    message = (
        f"Snapshot {folder}: the labels in snapshot.metadata are invalid. Delete the snapshot to "
        "have it written again."
    )
    raise tf.errors.DataLossError(None, None, message)


def replace(folder: str, labels: Labels) -> None:
    """Of a finished snapshot. Those that are not given stay."""
    load_ops().databuf_label_snapshot(os.fsencode(folder), json.dumps(labels))


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it has a {type(value).__name__}")
    return value.tolist()
