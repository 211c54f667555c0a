"""The dataset of a finished snapshot's rows."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.pipelines.description import Described, Description
from tf_databuf.snapshots.columns import Leaf, nest
from tf_databuf.snapshots.empty_batch import empty_variants
from tf_databuf.snapshots.unbuffered import Unbuffered, unbuffered_map

_DEFAULT_INPUTS = {
    "stored_shard": -1,
    "batch_size": 0,
    "drop_remainder": False,
    "shuffle": False,
    "seed": 0,
    "shuffle_window": 0,
    "shard_index": 0,
    "num_shards": 1,
    "epoch": 0,
    "num_epochs": 1,
}


class Reader(Unbuffered, Described, _tf_private.DatasetSource):
    """The reader op, for a nest of leaves. `inputs` are the op's, and already checked.

    With `ragged`, a leaf whose shape varies comes as a pair that `finished` makes ragged.
    """

    def __init__(
        self,
        folder: str | tf.Tensor,
        identity: str,
        leaves: Any,
        *,
        ragged: bool = False,
        with_seeds: bool = False,
        **inputs: Any,
    ) -> None:
        inputs = _DEFAULT_INPUTS | inputs
        self._leaves, self._with_seeds = leaves, with_seeds
        self._batched = inputs["batch_size"] > 0
        self._size = inputs["batch_size"] if inputs["drop_remainder"] else None
        self._flat = {leaf for leaf in nest.flatten(leaves) if ragged and leaf.varies}
        self._spec = nest.map_structure(self._spec_of, leaves)
        if with_seeds:
            seeds = tf.TensorSpec([self._size, 2] if self._batched else [2], tf.int64)
            self._spec = (self._spec, seeds)
        self._op_arguments = dict(
            identity=identity,
            columns=[column for leaf in nest.flatten(leaves) for column in leaf.columns],
            flat_columns=sorted(leaf.columns[0] for leaf in self._flat),
            with_seeds=with_seeds,
            **inputs,
        )
        super().__init__(
            load_ops().databuf_reader_dataset(
                folder,
                empty_variants=empty_variants(self._spec) if self._batched else [],
                **self._op_arguments,
                **_tf_private.flat_structure(self),
            )
        )

    def description(self) -> Description:
        varies = self._op_arguments["shuffle"] or self._with_seeds
        return Description.of_epochs("DatabufReaderDataset", self._op_arguments, varies)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def finished(self) -> tf.data.Dataset:
        """This dataset with its ragged tensors put together."""
        if not self._flat:
            return self
        unpacked = type(self._spec) is tuple  # map() passes a plain tuple as several arguments.
        return unbuffered_map(
            self, lambda *element: self._finish(element if unpacked else element[0])
        )

    def gather(self, indices: tf.Tensor | int) -> Any:
        """The element that holds the rows at `indices`."""
        components = load_ops().databuf_gather(
            _tf_private.variant_of(self), indices, output_types=self._dtypes
        )
        if not tf.executing_eagerly():
            specs = _tf_private.component_specs(self._spec)
            for component, spec in zip(components, specs, strict=True):
                component.set_shape(spec.shape)
        element = self._pack(iter(components))
        return self._finish(element) if self._flat else element

    @functools.cached_property
    def _dtypes(self) -> list[int]:
        return [spec.dtype.as_datatype_enum for spec in _tf_private.component_specs(self._spec)]

    @functools.cached_property
    def _pack(self) -> Callable[[Iterator[tf.Tensor]], Any]:
        return _packer(self._spec)

    def _spec_of(self, leaf: Leaf) -> Any:
        if not self._batched:
            return leaf.spec
        if leaf not in self._flat:
            return leaf.batched_spec(self._size)
        if leaf.spec.shape.rank is None:
            raise ValueError(f'Column "{leaf.name}" has an unknown rank, so it cannot be ragged.')
        shapes = tf.TensorSpec([self._size, leaf.spec.shape.rank], tf.int64)
        return tf.TensorSpec([None], leaf.spec.dtype), shapes

    def _finish(self, element: Any) -> Any:
        def finish_leaf(leaf: Leaf, value: Any) -> Any:
            return _ragged(leaf.spec.shape, *value) if leaf in self._flat else value

        batch = element[0] if self._with_seeds else element
        batch = nest.map_structure_up_to(self._leaves, finish_leaf, self._leaves, batch)
        return (batch, element[1]) if self._with_seeds else batch


def _packer(spec: Any) -> Callable[[Iterator[tf.Tensor]], Any]:
    """Makes an element of its components. TensorFlow's own way takes longer than reading a row."""
    if type(spec) is tf.TensorSpec:
        return next
    if type(spec) is tuple:
        items = list(map(_packer, spec))
        return lambda components: tuple([pack(components) for pack in items])
    if type(spec) is dict:
        members = [(key, _packer(spec[key])) for key in sorted(spec)]
        return lambda components: spec | {key: pack(components) for key, pack in members}
    count = len(_tf_private.component_specs(spec))
    return lambda components: _tf_private.from_components(
        spec, list(itertools.islice(components, count))
    )


def _ragged(row_shape: tf.TensorShape, values: tf.Tensor, shapes: tf.Tensor) -> tf.RaggedTensor:
    """Ragged up to the last dimension that varies, from flat values and each row's shape."""
    ragged_rank = max(axis for axis, size in enumerate(row_shape) if size is None) + 1
    lengths, slices = [shapes[:, 0]], shapes[:, 0]
    for axis in range(1, ragged_rank):
        lengths.append(tf.repeat(shapes[:, axis], slices))
        slices *= shapes[:, axis]
    if ragged_rank < row_shape.rank:
        values = tf.reshape(values, [tf.reduce_sum(slices), *row_shape[ragged_rank:]])
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)
