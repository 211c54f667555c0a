"""What `info` shows of a folder of checkpoints."""

import json
import time
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import checks
from tf_databuf.cli.report import Report, age, for_json, shortened
from tf_databuf.printing import size, table
from tf_databuf.training import folders, manifest
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saving import reading
from tf_databuf.training.state.values import Values


def info(directory: str) -> Report | None:
    """None if it has no checkpoint. Of several workers, it shows the first one's."""
    for folder in folders.to_read(directory):
        if newest := next(reading.newest_first(folder, _state), None):
            listed = list(reading.newest_first(folder, _row))
            data = {"path": directory, **newest, "checkpoints": listed}
            return Report(data, _lines(data))
    return None


def _row(path: str) -> dict[str, Any]:
    step = manifest.look_at(path).step
    return {"path": path, "step": step, **manifest.size_and_time(path)}


def _state(path: str) -> dict[str, Any]:
    checkpoint = manifest.look_at(path)
    if not folders.is_of_fit(checkpoint):
        return {"step": checkpoint.step, "metadata": checkpoint.metadata}
    folders.check_is_of_fit(checkpoint)
    progress = checkpoint.metadata["progress"]
    with checks.parsing(f"The run in checkpoint {path}"):
        metrics = _metrics(checkpoint)
    return {
        "step": checkpoint.step,
        **{name: progress[name] for name in ("epoch", "batch", "stopped")},
        "workers": checkpoint.metadata["workers"],
        **metrics,
    }


def _metrics(checkpoint: SavedCheckpoint) -> dict[str, Any]:
    values = Values()
    (stored,) = reading.tensors_of(checkpoint, ["values/.ATTRIBUTES/values"], [tf.string])
    values.accept({"values": stored})
    history = values.value["callbacks"].get("History 1", {}).get("attributes", {}).get("history")
    last_epoch = {name: each[-1] for name, each in (history or {}).items() if each}
    return {"metrics": _numbers(values.value["logs"]), "last_epoch": _numbers(last_epoch)}


def _numbers(logs: dict[str, Any]) -> dict[str, Any]:
    """A metric may be a dict of metrics. Arrays and texts are left out."""
    numbers: dict[str, Any] = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            numbers |= _numbers(value)
        elif (np.isscalar(value) or getattr(value, "shape", None) == ()) and _is_real(value):
            numbers[str(name)] = float(value)
    return for_json(numbers)


def _is_real(value: Any) -> bool:
    return np.can_cast(np.asarray(value).dtype, np.float64)


def _lines(data: dict[str, Any]) -> list[str]:
    lines = [f"{data['path']}: step {data['step']:,}"]
    if "epoch" in data:
        epoch, batch = data["epoch"], data["batch"]
        lines[0] += (
            f", after batch {batch:,} of epoch {epoch + 1}" if batch else f", after epoch {epoch}"
        )
        lines[0] += f", {data['workers']} workers" * (data["workers"] > 1)
        lines[0] += ", stopped by a callback" * data["stopped"]
        if batch and data["metrics"]:
            lines.append(f"This epoch: {_in_words(data['metrics'])}")
        if data["last_epoch"]:
            lines.append(f"Last epoch: {_in_words(data['last_epoch'])}")
    elif data["metadata"] is not None:
        lines.append(f"Metadata: {shortened(json.dumps(data['metadata'], ensure_ascii=False))}")
    rows = [
        (
            each["path"].removeprefix(f"{data['path']}/"),
            f"{each['step']:,}",
            size(each["bytes"]),
            age(time.time() - each["time"]),
        )
        for each in data["checkpoints"]
    ]
    return [*lines, "", *table([("CHECKPOINT", "STEP", "SIZE", "AGE"), *rows], right=(1, 2, 3))]


def _in_words(metrics: dict[str, Any]) -> str:
    return ", ".join(f"{name} {float(value):.5g}" for name, value in metrics.items())
