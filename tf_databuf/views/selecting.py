"""`Snapshot.select` and `Snapshot.filter`."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.snapshots.reading import indices as row_indices
from tf_databuf.views import picks
from tf_databuf.views.picks import Pick


def given(rows: Any, total: int) -> Pick:
    """From a range, a slice, indices or a mask."""
    if isinstance(rows, slice):
        return picks.of_range(range(total)[rows])
    if isinstance(rows, range):
        _check_bounds([rows[0], rows[-1]] if rows else [], total)
        return picks.of_range(rows)
    if callable(rows):
        raise TypeError(
            "select takes a range, a slice, indices or a mask. filter takes a function."
        )
    if row_indices.is_mask(rows) and hasattr(rows, "__array__"):
        array = np.asarray(rows)  # A tensor of it would be a copy.
    else:
        with tf.device("CPU"):
            array = np.asarray(row_indices.as_tensor(rows))
    if array.dtype == bool:
        row_indices.check_mask(tf.TensorShape(array.shape), total)
        return picks.Mask(total).extended(array).pick()
    if array.ndim != 1:
        raise ValueError(f"select takes a vector of indices, not the shape {array.shape}.")
    _check_bounds([array.min(), array.max()] if array.size else [], total)
    return picks.of_indices(array, total)


def kept(answers: Iterable[tuple[range, Any]], total: int) -> Pick:
    """From what a predicate has given for each batch of rows."""
    mask = picks.Mask(total)
    for rows, answer in answers:
        is_dense = not isinstance(answer, tf.RaggedTensor | tf.SparseTensor)
        flags = np.asarray(answer if is_dense else None)
        if flags.dtype != bool:
            found = flags.dtype.name if flags.dtype != object else type(answer).__name__
            raise TypeError(f"filter's function must give a bool for each row, but gave {found}.")
        if flags.shape != (len(rows),):
            raise ValueError(
                f"filter's function must give a bool for each row of a batch, but gave the shape "
                f"{flags.shape} for {len(rows)} rows."
            )
        mask.extended(flags)
    pick = mask.pick()
    if total and not pick.count:
        warnings.warn(f"filter has kept none of the {total:,} rows.", stacklevel=3)
    return pick


def _check_bounds(indices: Iterable[Any], total: int) -> None:
    for index in indices:
        if not 0 <= index < total:
            raise IndexError(f"select was given the row {index}, but there are {total} rows.")
