"""The tensors that stand for one column of a batch, as the kernels take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.snapshots.columns import leaves_of, nest


def row_spec(name: str, batch_spec: tf.TypeSpec) -> tf.TypeSpec:
    """The rows of a batch with one ragged dimension are plain tensors of varying length."""
    shape = getattr(batch_spec, "shape", None)
    if not _tf_private.specs.is_batchable(batch_spec) or (shape is not None and shape.rank == 0):
        raise ValueError(f'Column "{name}" has no dimension of rows: it is {batch_spec}.')
    spec = _tf_private.specs.unbatched_spec(batch_spec)
    if isinstance(spec, tf.RaggedTensorSpec) and spec.ragged_rank == 0:
        return tf.TensorSpec(spec.shape, spec.dtype)
    return spec


def of_tensor(value: Any, spec: tf.TypeSpec) -> list[tf.Tensor]:
    """For a batch of any kind of tensor, whose rows have `spec`. It works in a graph too."""
    if isinstance(value, tf.RaggedTensor) and isinstance(spec, tf.TensorSpec):
        if spec.shape.is_fully_defined():
            return [value.to_tensor(shape=[None, *spec.shape])]
        lengths = tf.cast(value.row_lengths(), tf.int64)[:, None]
        return [value.values, tf.concat([lengths, _row_shapes(value.values, lengths)], axis=1)]
    cells = []
    components = _tf_private.specs.batched_components(value)
    for component, part in zip(components, _tf_private.specs.component_specs(spec), strict=True):
        cells.append(component)
        if not part.shape.is_fully_defined():
            cells.append(_row_shapes(component, component))
    return cells


def of_dataset(batches: tf.data.Dataset) -> tuple[tf.data.Dataset, Any]:
    """A dataset of what the kernels take for each of these batches, and the spec of a row."""
    spec = nest.map_structure(
        lambda leaf: row_spec(leaf.name, leaf.spec), leaves_of(batches.element_spec)
    )

    def spread(*batch: Any) -> tuple[tf.Tensor, ...]:
        pairs = zip(nest.flatten(batch), nest.flatten(spec), strict=True)
        cells = [
            cell for value, leaf in pairs if value is not None for cell in of_tensor(value, leaf)
        ]
        return tf.shape(cells[-1], tf.int64)[0], *cells

    return _tf_private.datasets.MapDataset(batches, spread), spec


def packed(strings: Sequence[bytes]) -> list[np.ndarray]:
    """The strings' bytes, and where each starts."""
    starts = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
    return [np.frombuffer(b"".join(strings), np.uint8), starts]


def _row_shapes(stacked: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The shape of an item of `stacked`, once for each item of `rows`."""
    return tf.tile(tf.shape(stacked, tf.int64)[None, 1:], [tf.shape(rows)[0], 1])
