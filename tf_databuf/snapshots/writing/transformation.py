"""`tdb.snapshot`, and the dataset that it shares with `materialize` and `legacy_snapshot`."""

import dataclasses
import json
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.checks import boolean
from tf_databuf.pipelines import hazards
from tf_databuf.pipelines.description import Described, Description
from tf_databuf.pipelines.stages import stages_of
from tf_databuf.snapshots import arguments, columns, spec_json
from tf_databuf.snapshots.keys import python_files
from tf_databuf.snapshots.keys.pipeline import code_attributes
from tf_databuf.snapshots.keys.sources import Sources, declared
from tf_databuf.snapshots.labels import Labels
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.snapshots.reading.reader_ops import IN_ORDER
from tf_databuf.snapshots.reading.unbuffered import Unbuffered

Transformation = Callable[[tf.data.Dataset], tf.data.Dataset]

# Makes the dataset of a reading pass from the snapshot's folder and its number of shards.
ReadFunction = Callable[[tf.Tensor, tf.Tensor], tf.data.Dataset]

_SINGLE_ROWS = {"batch_size": 0, "drop_remainder": False, "padded_shapes": [], "padding_values": []}


def snapshot(
    path: paths.PathLike | tf.Tensor,
    compression: str | None = "AUTO",
    reader_func: Callable[[tf.data.Dataset], tf.data.Dataset] | None = None,
    shard_func: Callable[..., Any] | None = None,
    name: str | None = None,
    key: str | None = None,
    check_sources: bool = True,
    sources: Sources = None,
) -> Transformation:
    """A transformation whose first pass stores its input, and whose later passes read that.

    Call `batch` or `padded_batch` directly on the result: whole batches are then read at once.

    >>> squares = tf.data.Dataset.range(5).map(tf.square).apply(tdb.snapshot("snapshots"))
    >>> [batch.numpy().tolist() for batch in squares.batch(3).repeat(2)]  # Writes, then reads.
    [[0, 1, 4], [9, 16], [0, 1, 4], [9, 16]]

    Args:
        path: the folder in which each pipeline gets a folder named by its key.
        compression: "AUTO", "SNAPPY", "GZIP" or None. It matters only for writing.
        reader_func: makes the dataset of a reading pass from a dataset of the shards' datasets.
        shard_func: gives each element's shard, as an integer scalar.
        name: a name for the tf.data operation, and for `tf-databuf ls` if this pass writes.
        key: a name to use in place of the computed key. Change it when the data changes.
        check_sources: whether a source file that has changed makes the snapshot stale.
        sources: further files, folders or patterns that the rows are made from. Those that
            TensorFlow's readers or Python's `open` read are found without it.
    """
    arguments.refuse_dataset("snapshot", path)
    policy = standard_policy(by_function=shard_func is not None)
    storage = Storage.checked(path, compression, policy, key, check_sources, sources)
    for argument, function in (("reader_func", reader_func), ("shard_func", shard_func)):
        if function is not None and not callable(function):
            raise TypeError(f"{argument} must be a function or None, not {function!r}.")

    def transform(dataset: tf.data.Dataset) -> tf.data.Dataset:
        read = reader_func and _from_shards(reader_func, dataset.element_spec)
        labels = {"name": name} if isinstance(name, str) else None
        return SnapshotDataset.of(dataset, storage, read, shard_func, name, labels)

    return transform


@dataclasses.dataclass(frozen=True)
class Storage:
    """Where and how rows are stored, in the op's terms."""

    path: str | tf.Tensor
    compression: str
    policy: dict[str, Any]
    key: str = ""
    check_sources: bool = True
    sources: tuple[bytes, ...] = ()

    @classmethod
    def checked(
        cls,
        path: Any,
        compression: Any,
        policy: dict[str, Any],
        key: Any,
        check_sources: Any,
        sources: Sources = None,
    ) -> "Storage":
        """From the arguments of `snapshot` or `materialize`."""
        return cls(
            path if tf.is_tensor(path) else paths.resolve(path),
            arguments.compression(compression),
            policy,
            "" if key is None else arguments.folder_name("key", key),
            boolean("check_sources", check_sources),
            declared(sources),
        )


def standard_policy(by_function: bool = False, part: int = 0, parts: int = 1) -> dict[str, Any]:
    shards = 0 if by_function else os.cpu_count() or 1
    return {"kind": "standard", "shards": shards, "part": part, "parts": parts}


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """The op's arguments other than its input and its batching, and the functions among them."""

    arguments: dict[str, Any]
    functions: list[Any]
    name: str | None
    row_spec: Any


class SnapshotDataset(Unbuffered, Described, _tf_private.datasets.DatasetWithFunctions):
    """The snapshot op, which also does the batching that directly follows it."""

    def __init__(
        self, rows: tf.data.Dataset, recipe: _Recipe, stock_batches: tf.data.Dataset | None = None
    ) -> None:
        self._rows, self._recipe = rows, recipe
        self._is_batched = stock_batches is not None
        self._spec = recipe.row_spec if stock_batches is None else stock_batches.element_spec
        batching = (
            _SINGLE_ROWS
            if stock_batches is None
            else _tf_private.datasets.batching_of(stock_batches)
        )
        self._settings = batching, tf.constant(recipe.arguments["key"])
        self.functions = recipe.functions
        variant = load_ops().databuf_snapshot_dataset(
            _tf_private.datasets.variant_of(rows),
            **recipe.arguments,
            **batching,
            **_tf_private.datasets.op_attributes(self, recipe.name),
        )
        super().__init__(rows, variant)

    @classmethod
    def of(
        cls,
        rows: tf.data.Dataset,
        storage: Storage,
        read: ReadFunction | None = None,
        shard_func: Callable[..., Any] | None = None,
        name: str | None = None,
        labels: Labels | None = None,
        row_spec: Any = None,
    ) -> "SnapshotDataset":
        """With a `row_spec`, `rows` yields batches of such rows, as `cells.of_dataset` does."""
        spec = arguments.dataset(rows).element_spec if row_spec is None else row_spec
        stages = stages_of(rows)
        if overlap := hazards.overlapping_split(stages):
            warnings.warn(overlap, stacklevel=3)
        op_arguments = {
            **vars(storage),
            "policy": json.dumps(storage.policy),
            "element_spec": json.dumps(spec_json.encode(spec)),
            **columns.op_attributes(spec),
            "labels": json.dumps(labels or {}),
            "takes_batches": row_spec is not None,
            "pinned_key": [],
            "code": [],
            "obstacle": hazards.obstacle_to_writing(stages),
        }
        location = (tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64))
        traced = {
            "reader_func": [_tf_private.datasets.trace(read, "reader_func", location)]
            if read
            else [],
            "shard_func": [_trace_shard_func(shard_func, spec)] if shard_func else [],
        }
        for argument, wrappers in traced.items():
            functions = op_arguments[argument] = [wrapper.function for wrapper in wrappers]
            op_arguments[f"{argument}_args"] = functions[0].captured_inputs if functions else []
        if not storage.key:
            op_arguments |= code_attributes(rows, op_arguments["shard_func"], spec)
        if storage.check_sources and op_arguments["code"][2:]:  # It has Python functions.
            python_files.report_from_now_on()
        paths.let_ctrl_c_end_waits()
        wrappers = traced["reader_func"] + traced["shard_func"]
        return cls(rows, _Recipe(op_arguments, wrappers, name, spec))

    def description(self) -> Description:
        batching, key = self._settings
        functions = [wrapper.function for wrapper in self.functions]
        identity = {**batching, "key": key, "functions": functions}
        policy = json.loads(self._recipe.arguments["policy"])
        waits = policy.get("mode") == "auto" and policy["expiry_seconds"] > 0
        return Description(
            "DatabufSnapshotDataset", identity, stores_input=True, waits_for_dead_writers=waits
        )

    @property
    def element_spec(self) -> Any:
        return self._spec

    def batch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return self._fused(super().batch(*args, **kwargs))

    def padded_batch(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return self._fused(super().padded_batch(*args, **kwargs))

    def _fused(self, stock_batches: tf.data.Dataset) -> tf.data.Dataset:
        """Stock's dataset has checked the arguments and worked out the spec, and is not run."""
        if self._is_batched:
            return stock_batches
        return SnapshotDataset(self._rows, self._recipe, stock_batches)


def _from_shards(reader_func: Transformation, element_spec: Any) -> ReadFunction:
    leaves = columns.leaves_of(element_spec)

    def read(folder: tf.Tensor, num_shards: tf.Tensor) -> tf.data.Dataset:
        shards = tf.data.Dataset.range(num_shards).map(
            lambda shard: Reader(folder, leaves, IN_ORDER, stored_shard=shard)
        )
        rows = _tf_private.graphs.converted(reader_func)(shards)
        if not isinstance(rows, tf.data.Dataset):
            raise TypeError(f"reader_func must return a tf.data.Dataset, not {rows!r}.")
        if not tf.data.DatasetSpec(element_spec).is_compatible_with(
            tf.data.DatasetSpec(rows.element_spec)
        ):
            raise TypeError(
                f"reader_func must return a dataset of the snapshot's rows, {element_spec}, but "
                f"its elements are {rows.element_spec}."
            )
        return rows

    return read


def _trace_shard_func(shard_func: Callable[..., Any], element_spec: Any) -> Any:
    function = _tf_private.graphs.converted(shard_func)
    return _tf_private.datasets.trace(
        lambda *row: _as_shard(function(*row)), "shard_func", element_spec
    )


def _as_shard(value: Any) -> tf.Tensor:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return tf.constant((int(value) + 2**63) % 2**64 - 2**63, tf.int64)
    if (
        isinstance(value, tf.Tensor | tf.Variable)
        and value.dtype.is_integer
        and not value.shape.rank
    ):
        return tf.cast(value, tf.int64)
    raise TypeError(f"shard_func must return an integer scalar, not {value!r}.")
