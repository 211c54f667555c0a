"""Reads the rows of a stock snapshot in their original order."""

import itertools
import os
from typing import Any

import tensorflow as tf
from absl import logging

from tf_databuf import _tf_private
from tf_databuf.snapshots.migration.stock_folder import OLDER_VERSION, StockFolder, damage

_INDEX = tf.TensorSpec([], tf.int64)
_OUT_OF_SEQUENCE = "a row is missing or repeated at row"

# Shards that shard_func chose may outnumber the descriptors that a process can have.
_MAX_OPEN_SHARDS = 256


class SpecError(ValueError):
    """The element spec is missing, or does not fit the source."""


def worked_out_spec(stock: StockFolder) -> tf.TensorSpec:
    """The spec of rows that are one tensor each. Several could be nested in any way."""
    first = _first_row(stock)
    indexed = _may_be_indexed(stock) and all(index == 0 for index in first[:1])
    ask = SpecError(
        f"{stock.path} does not record how its rows are nested and shaped. Pass element_spec, "
        f"that of the dataset that was stored. {_contents(stock)}"
    )
    if not first or len(first) != 1 + indexed or first[-1].dtype == tf.variant:
        raise ask

    # A row's rank and then its sizes, with -1 for what has differed.
    shape = tf.constant([first[-1].shape.rank, *first[-1].shape], tf.int64)

    def merge(so_far: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        sizes = tf.shape(row, tf.int64)
        found = tf.concat([[tf.size(sizes, tf.int64)], sizes, shape], 0)[: len(shape)]
        return tf.ensure_shape(tf.where(found == so_far, so_far, -1), shape.shape)

    try:
        rows = rows_of(stock, tf.TensorSpec(None, first[-1].dtype))
        rank, *sizes = rows.reduce(shape, merge).numpy().tolist()
    except tf.errors.InvalidArgumentError as error:
        raise ask if indexed and _survey(stock, indexed)[1] >= 0 else error from None
    known = None if rank < 0 else [None if size < 0 else size for size in sizes]
    spec = tf.TensorSpec(known, first[-1].dtype)
    logging.warning(
        "%s does not record its element_spec. Its rows are taken to be %s%s.",
        stock.path,
        spec,
        ", each stored after an index" if indexed else "",
    )
    return spec


def rows_of(stock: StockFolder, spec: Any) -> tf.data.Dataset:
    """The rows, without stock's index. Pass its errors through `explained`."""
    dtypes = [component.dtype for component in _tf_private.specs.component_specs(spec)]
    if stock.dtypes == dtypes:
        if len(stock.shards) > 1:
            logging.warning(
                "%s does not record the order of rows across its %d shards. They take turns.",
                stock.path,
                len(stock.shards),
            )
        rows = _read(stock, spec, _MAX_OPEN_SHARDS)
    elif stock.dtypes == [tf.int64, *dtypes] and _may_be_indexed(stock):
        # Row i went to shard i % n, so taking turns restores the order, and the index proves it.
        rows = _read(stock, (_INDEX, spec), len(stock.shards)).enumerate().map(_without_index)
    else:
        raise SpecError(
            f"element_spec has the dtypes {_names(dtypes)}, which do not fit {stock.path}. "
            f"{_contents(stock)}"
        )
    count = stock.record.num_elements
    return rows.apply(tf.data.experimental.assert_cardinality(count)) if count > 0 else rows


def _read(stock: StockFolder, spec: Any, open_shards: int) -> tf.data.Dataset:
    """A row of each shard in turn.

    `Dataset.load` would not do: its order depends on the number of CPUs, and it ends a shard at the
    first checkpoint interval in which that got no row.
    """
    components = _tf_private.specs.component_specs(spec)
    attributes = {
        "compression": stock.compression() if stock.shards else "",
        "output_types": [component.dtype for component in components],
        "output_shapes": [component.shape for component in components],
    }
    older = stock.record.version == OLDER_VERSION
    files = [file for shard in stock.shards for file in shard]
    names = tf.constant([os.path.dirname(file) if older else file for file in files], tf.string)
    starts = tf.constant([0, *itertools.accumulate(map(len, stock.shards))], tf.int64)

    # Files go by number, so that the saved position of a killed import holds no path.
    def read_file(number: tf.Tensor) -> tf.data.Dataset:
        if older:
            variant = tf.raw_ops.SnapshotDatasetReader(
                shard_dir=tf.gather(names, number),
                start_index=0,
                version=OLDER_VERSION,
                **attributes,
            )
        else:
            variant = tf.raw_ops.SnapshotChunkDataset(
                chunk_file=tf.gather(names, number), **attributes
            )
        return tf.data.experimental.from_variant(variant, spec)

    def read_shard(shard: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.range(starts[shard], starts[shard + 1]).flat_map(read_file)

    return tf.data.Dataset.range(len(stock.shards)).interleave(
        read_shard, cycle_length=max(min(len(stock.shards), open_shards), 1)
    )


def _without_index(position: tf.Tensor, indexed: tuple[tf.Tensor, Any]) -> Any:
    index, row = indexed
    tf.debugging.Assert(index == position, [_OUT_OF_SEQUENCE, position])
    return row


def _first_row(stock: StockFolder) -> tuple[tf.Tensor, ...]:
    """Its components as they are stored; none if there are no rows."""
    spec = tuple(tf.TensorSpec(None, dtype) for dtype in stock.dtypes)
    return next(iter(_read(stock, spec, 1)), ())


def _may_be_indexed(stock: StockFolder) -> bool:
    """Whether the first component can be the one that `Dataset.snapshot` adds by default."""
    return (
        stock.record.version != OLDER_VERSION
        and stock.saved_spec() is None
        and stock.dtypes[:1] == [tf.int64]
        and len(stock.dtypes) > 1
        and all(index.shape == [] for index in _first_row(stock)[:1])
    )


def _contents(stock: StockFolder) -> str:
    text = f"It stores the dtypes {_names(stock.dtypes)}"
    if row := _first_row(stock):
        text += f", and its first row has the shapes {[tuple(part.shape) for part in row]}"
    if _may_be_indexed(stock):
        text += ". Leave out the first int64, which is stock's index, unless shard_func was given"
    if tf.variant in stock.dtypes:
        text += ". A variant is a sparse or ragged tensor"
    return f"{text}."


def _names(dtypes: list[tf.DType]) -> str:
    return f"({', '.join(dtype.name for dtype in dtypes)})"


def explained(error: tf.errors.OpError, stock: StockFolder, spec: Any) -> Exception:
    """Blames the source for the errors that are its own, which reading it alone shows."""
    errors = tf.errors
    if not isinstance(
        error, errors.InvalidArgumentError | errors.FailedPreconditionError | errors.DataLossError
    ):
        return error
    indexed = spec is not None and len(_tf_private.specs.component_specs(spec)) < len(stock.dtypes)
    try:
        rows, out_of_sequence = _survey(stock, indexed)
    except errors.DataLossError as loss:
        return damage(stock.path, loss.message)
    if out_of_sequence >= 0:
        return damage(
            stock.path,
            f"{_OUT_OF_SEQUENCE} {out_of_sequence}. Or, if it was written with a shard_func, "
            "element_spec lacks its first int64.",
        )
    if 0 < stock.record.num_elements != rows:
        return damage(stock.path, f"it does not hold its {stock.record.num_elements} rows.")
    return error


def _survey(stock: StockFolder, indexed: bool) -> tuple[int, int]:
    """The number of rows, and the first whose index is not its position, or -1."""

    def step(state: Any, row: tuple[tf.Tensor, ...]) -> Any:
        position, first = state
        if indexed:
            is_wrong = tf.reduce_any(tf.not_equal(row[0], position))
            first = tf.where(is_wrong & (first < 0), position, first)
        return position + 1, first

    spec = tuple(tf.TensorSpec(None, dtype) for dtype in stock.dtypes)
    rows = _read(stock, spec, len(stock.shards) if indexed else _MAX_OPEN_SHARDS)
    count, first = rows.reduce((tf.constant(0, tf.int64), tf.constant(-1, tf.int64)), step)
    return int(count), int(first)
