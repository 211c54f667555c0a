"""A tf.data transformation that lays sequences out for a layer that carries state per row."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.checks import integer
from tf_databuf.pipelines.description import Described, Description
from tf_databuf.sequences import arguments

_MAX_SIZE = 2**24


def segment(num_unroll: int, batch_size: int) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Cuts sequences into segments, and keeps each sequence in one batch row until it ends.

    An element is one unpadded sequence: `x`, `(x, y)` or `(x, y, sample_weight)`, with time first
    in every component. A scalar belongs to the whole sequence, and comes with each segment. A row
    whose sequence has ended takes the next one; when there is none, the row is all padding.

    Batches are `features`, or `(features, y, sample_weight)`. `features` has the entries of `x`
    if that is a dict, and otherwise `x` as "inputs". It also has:

    - "start", of shape (batch_size,): true where a sequence starts.
    - "mask", of shape (batch_size, num_unroll): false where a step is padding.

    The sample weight is 0 at padding; for a scalar `y`, in all but a sequence's last segment.

    >>> sequences = tf.data.Dataset.from_tensor_slices([3, 1, 2]).map(lambda n: tf.fill([n], n))
    >>> for batch in sequences.apply(tdb.segment(num_unroll=2, batch_size=2)):
    ...     print(batch["inputs"].numpy().tolist(), batch["start"].numpy().tolist())
    [[3, 3], [1, 0]] [True, True]
    [[3, 0], [2, 2]] [False, True]

    Returns:
        A function for `Dataset.apply`. Neither shuffle nor filter what it gives.
    """
    num_unroll = integer("num_unroll", num_unroll, 1, _MAX_SIZE)
    batch_size = integer("batch_size", batch_size, 1, _MAX_SIZE)

    def apply(dataset: tf.data.Dataset) -> tf.data.Dataset:
        arguments.check_sequences("segment", dataset)
        return _SegmentDataset(dataset, num_unroll, batch_size).map(_for_keras)

    return apply


class _SegmentDataset(Described, _tf_private.datasets.UnaryDataset):
    """Elements are (segments, start, end, mask)."""

    def __init__(self, dataset: tf.data.Dataset, num_unroll: int, batch_size: int) -> None:
        def batched(spec: tf.TensorSpec) -> tf.TensorSpec:
            inner = [num_unroll, *spec.shape[1:]] if spec.shape.rank else []
            return tf.TensorSpec([batch_size, *inner], spec.dtype)

        per_row = tf.TensorSpec([batch_size], tf.bool)
        per_step = tf.TensorSpec([batch_size, num_unroll], tf.bool)
        segments = tf.nest.map_structure(batched, dataset.element_spec)
        self._spec = (segments, per_row, per_row, per_step)
        self._sizes = {"num_unroll": num_unroll, "batch_size": batch_size}
        variant = load_ops().databuf_segment_dataset(
            _tf_private.datasets.variant_of(dataset),
            **self._sizes,
            **_tf_private.datasets.flat_structure(self),
        )
        super().__init__(dataset, variant)

    def description(self) -> Description:
        return Description("DatabufSegmentDataset", self._sizes)

    @property
    def element_spec(self) -> Any:
        return self._spec


def _for_keras(segments: Any, start: tf.Tensor, end: tf.Tensor, mask: tf.Tensor) -> Any:
    x, *rest = segments if type(segments) is tuple else (segments,)
    if len(rest) > 2:
        raise ValueError(
            f"segment takes x, (x, y) or (x, y, sample_weight), but got {len(segments)} parts. "
            "Put several inputs in a dict."
        )
    features = dict(x) if isinstance(x, Mapping) else {"inputs": x}
    if taken := features.keys() & {"start", "mask"}:
        raise ValueError(f"segment adds the features {sorted(taken)} itself. Rename yours.")
    features.update(start=start, mask=mask)
    if not rest:
        return features

    def weigh(target: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        counted = end if target.shape.rank == 1 else mask
        if weight.shape.rank > counted.shape.rank:
            raise ValueError(
                "segment takes one sample weight per sequence, or one per step of a y that has "
                f"steps, but a batch of y has shape {target.shape} and its weights {weight.shape}."
            )
        if weight.shape.rank == 1 and counted is mask:
            weight = weight[:, None]
        return tf.where(counted, weight, tf.zeros([], weight.dtype))

    y, weights = rest[0], rest[1] if len(rest) == 2 else tf.constant(1.0)
    if tf.nest.is_nested(weights):
        return features, y, tf.nest.map_structure(weigh, y, weights)
    return features, y, tf.nest.map_structure(lambda target: weigh(target, weights), y)
