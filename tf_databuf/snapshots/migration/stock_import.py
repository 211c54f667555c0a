"""`tdb.import_snapshot`."""

import hashlib
import json
import os
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private, paths
from tf_databuf.snapshots import spec_json
from tf_databuf.snapshots.listing import METADATA
from tf_databuf.snapshots.migration.stock_folder import StockFolder
from tf_databuf.snapshots.migration.stock_rows import explained, rows_of, worked_out_spec
from tf_databuf.snapshots.stored import Snapshot, open_as
from tf_databuf.snapshots.writing.materializing import materialize


def import_snapshot(
    source: paths.PathLike,
    path: paths.PathLike,
    element_spec: Any = None,
    compression: str | None = "AUTO",
    progress: bool | None = None,
) -> Snapshot:
    """Converts what stock tf.data has stored, in its original order, and leaves that untouched.

    A second call reuses the result, and a call that was killed is continued by the next one.

    >>> tf.data.Dataset.from_tensor_slices({"x": [10, 20, 30]}).save("stock")
    >>> snap = tdb.import_snapshot("stock", "snapshots")
    >>> len(snap), int(snap[1]["x"])
    (3, 20)

    Args:
        source: the path that was given to `Dataset.save`, `Dataset.snapshot` or the older snapshot
            transformation. If it holds several snapshots, the folder of one.
        path: the folder in which the result gets a folder of its own.
        element_spec: that of the stored dataset. `Dataset.save` records it. For a snapshot it is
            worked out, in a pass of its own, only if a row is one dense tensor.
        compression: of the result, as for `snapshot`. That of the source is detected.
        progress: whether to show a progress bar; by default, on a terminal.

    Raises:
        ValueError: The source is unfinished or ambiguous, or the spec is missing or does not fit.
        tf.errors.DataLossError: The source is damaged.
    """
    if not tf.executing_eagerly():
        raise RuntimeError("import_snapshot runs eagerly.")
    stock = StockFolder.find(paths.resolve(source))
    path = paths.resolve(path)
    if f"{_real(path)}/".startswith(f"{_real(stock.path)}/"):
        raise ValueError(f"{path} lies within the source, {stock.path}. Choose another path.")
    spec = stock.saved_spec() if element_spec is None else element_spec
    if spec is not None and not all(
        isinstance(leaf, tf.TypeSpec) for leaf in _tf_private.specs.data_nest.flatten(spec)
    ):
        raise TypeError(f"element_spec must be tf.TypeSpecs in tuples and dicts, not {spec!r}.")
    key = _key(stock, spec)
    folder = f"{path}/{key}"
    if paths.exists(f"{folder}/{METADATA}"):
        return Snapshot(folder) if spec is None else open_as(folder, spec)
    with stock.readable() as readable:
        try:
            spec = worked_out_spec(readable) if spec is None else spec
            snapshot = materialize(
                rows_of(readable, spec), path, compression, key, progress=progress
            )
        except tf.errors.OpError as error:
            raise explained(error, readable, spec) from None
    assert snapshot is not None
    return snapshot


def _real(path: str) -> str:
    return path if paths.is_url(path) else os.path.realpath(path)


def _key(stock: StockFolder, spec: Any) -> str:
    """The record has a random run and a time, so it tells sources apart wherever they are moved."""
    encoded_spec = json.dumps(None if spec is None else spec_json.encode(spec))
    described = stock.record.SerializeToString() + encoded_spec.encode()
    return f"imported-{hashlib.sha256(described).hexdigest()[:16]}"
