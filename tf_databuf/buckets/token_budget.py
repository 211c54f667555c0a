"""`tdb.bucketed`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots import arguments
from tf_databuf.snapshots.columns import Leaf, names_in, nest, select
from tf_databuf.snapshots.reading.reader import Reader
from tf_databuf.snapshots.stored import Columns, Snapshot, rows_of


def bucketed(
    snap: Snapshot,
    by: str | int | Iterable[str | int] | None,
    batch_tokens: int,
    seed: int = 0,
    epoch: int | None = None,
    num_epochs: int | None = 1,
    shard_index: int = 0,
    num_shards: int = 1,
    *,
    boundaries: Iterable[int | Sequence[int]] | None = None,
    drop_long: bool = False,
    columns: Columns = None,
    shuffle_window: int | None = None,
) -> tf.data.Dataset:
    """Shuffled, padded batches of rows of similar length, with every row once an epoch.

    >>> rows = tf.data.Dataset.range(12).map(lambda i: {"ids": tf.ones([2 + i % 2 * 6])})
    >>> batches = tdb.bucketed(tdb.materialize(rows, "snapshots"), by="ids", batch_tokens=16)
    >>> sorted(tuple(batch["ids"].shape) for batch in batches)
    [(2, 8), (2, 8), (2, 8), (6, 2)]

    Args:
        snap: the rows.
        by: the column, or up to five, whose first dimension is a row's length. None takes every
            column whose shape varies, as for rows that are one tensor.
        batch_tokens: limits a batch's rows times its padded length, summed over `by`.
        seed: decides the batches together with the epoch.
        epoch: as in `Snapshot.dataset`. Several shards require it.
        num_epochs: how many epochs an iterator yields; None for no end.
        shard_index: which of the `num_shards` workers this is.
        num_shards: how many workers take a batch of each step. All get as many steps.
        boundaries: increasing lengths to pad to, which fix the set of shapes. Each is one length
            for all of `by`, or a tuple of one for each.
        drop_long: whether to leave out the rows that no batch can hold.
        columns: those to read, as in `Snapshot.dataset`.
        shuffle_window: buckets rows only within windows of about this many bytes of randomly chosen
            blocks, for data that is compressed, remote, larger than memory or over 2^31 rows.

    Raises:
        tf.errors.InvalidArgumentError: no batch can hold a row, and `drop_long` is False.
    """
    rows = rows_of(snap, "bucketed")
    settings = arguments.epochs_and_shards(True, epoch, num_epochs, shard_index, num_shards)
    measured, wanted = _measured(rows.leaves, by), rows.select(columns)
    if boundaries is not None:
        _check_shapes_can_be_fixed(nest.flatten(wanted), measured)
    order = arguments.order(rows, True, seed, 0 if shuffle_window is None else shuffle_window) | {
        "kind": "buckets",
        "by": [leaf.columns[0] for leaf in measured],
        "batch_tokens": integer("batch_tokens", batch_tokens, 1),
        "boundaries": [] if boundaries is None else _widths(boundaries, len(measured)),
        "drop_long": boolean("drop_long", drop_long),
    }
    return Reader(rows, wanted, order, batch_size=1, **settings)


def _measured(leaves: Any, by: str | int | Iterable[str | int] | None) -> list[Leaf]:
    """The leaves that `by` names, in its order."""
    if by is None:
        measured = [leaf for leaf in nest.flatten(leaves) if leaf.varies]
    elif not isinstance(by, int | Iterable):
        raise TypeError(
            f"`by` takes a column's name or a list of names, not {by!r}. A row's length is the "
            "first dimension of its value there."
        )
    else:
        measured = [leaf for name in names_in(by) for leaf in nest.flatten(select(leaves, name))]
    if not measured or len({leaf.name for leaf in measured}) < len(measured):
        found = [leaf.name for leaf in measured]
        raise ValueError(f"`by` must name at least one column, and each once, but gives {found}.")
    for leaf in measured:
        if isinstance(leaf.spec, tf.TensorSpec) and leaf.spec.shape.rank == 0:
            raise ValueError(
                f"Column {leaf.name!r} has no length to bucket by: it is a scalar. Name the column "
                "that holds the sequence itself."
            )
        if not isinstance(leaf.spec, tf.TensorSpec) or leaf.spec.shape.rank is None:
            raise ValueError(
                f"Column {leaf.name!r} has no length to bucket by: it is {leaf.spec}, and not a "
                "dense tensor of known rank 1 or more. Make it one before it is written; for the "
                "slices of a ragged tensor, `dataset.map(lambda row: row)` does that."
            )
    return measured


def _check_shapes_can_be_fixed(wanted: list[Leaf], measured: list[Leaf]) -> None:
    for leaf in wanted:
        if leaf.varies and not (leaf in measured and leaf.spec.shape[1:].is_fully_defined()):
            raise ValueError(
                f"Column {leaf.name!r} varies in shape, and boundaries fix only the first "
                "dimension of the columns in `by`. Add it to `by`, or leave it out of `columns`."
            )


def _widths(boundaries: Iterable[int | Sequence[int]], count: int) -> list[int]:
    """A width for each boundary and each of `count` columns."""
    if isinstance(boundaries, bytes) or not isinstance(boundaries, Iterable):
        raise TypeError(f"boundaries must be a list of lengths to pad to, not {boundaries!r}.")
    widths = []
    for boundary in boundaries:
        lengths: Any = boundary if np.ndim(boundary) else [boundary] * count
        if len(lengths) != count:
            raise ValueError(
                f"The boundary {boundary} must have one length for each of {count} `by` columns."
            )
        widths += [integer("A boundary", length, 1) for length in lengths]
    if not widths:
        raise ValueError("boundaries is empty. Pass None for no boundaries.")
    return widths
