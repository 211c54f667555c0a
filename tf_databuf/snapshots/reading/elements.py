"""Makes an element of the flat values that the kernels give, for TensorFlow and for NumPy."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tf_databuf.snapshots.columns import nest

Packer = Callable[[Iterator[Any]], Any]  # Takes as many values as it needs.


def joined(packers: Any) -> Packer:
    """One packer of a nest of them. TensorFlow's own way takes longer than reading a row."""
    if type(packers) is tuple:
        items = list(map(joined, packers))
        return lambda parts: tuple([pack(parts) for pack in items])
    if type(packers) is dict:
        members = [(key, joined(packers[key])) for key in sorted(packers)]
        return lambda parts: packers | {key: pack(parts) for key, pack in members}
    if nest.is_nested(packers):
        leaves = nest.flatten(packers)
        return lambda parts: nest.pack_sequence_as(packers, [pack(parts) for pack in leaves])
    return packers


def ragged_parts(xp: Any, row_shape: tf.TensorShape, values: Any, shapes: Any) -> tuple[Any, Any]:
    """The values and the nested row lengths of a batch, from flat values and each row's shape.

    It is ragged up to the last dimension that varies. `xp` is NumPy or TensorFlow.
    """
    ragged_rank = max(axis for axis, size in enumerate(row_shape) if size is None) + 1
    lengths, slices = [shapes[:, 0]], shapes[:, 0]
    for axis in range(1, ragged_rank):
        lengths.append(xp.repeat(shapes[:, axis], slices))
        slices = slices * shapes[:, axis]
    if ragged_rank < row_shape.rank:
        count = tf.reduce_sum(slices) if xp is tf else slices.sum()
        values = xp.reshape(values, [count, *row_shape[ragged_rank:]])
    return values, lengths
