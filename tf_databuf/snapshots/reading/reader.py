"""The dataset of any plan over any rows."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.batches.iterable import Batches
from tf_databuf.batches.placement import on_own_cpu
from tf_databuf.batches.values import numpy_packer
from tf_databuf.paths import let_ctrl_c_end_waits
from tf_databuf.pipelines.description import Described, Description
from tf_databuf.snapshots.columns import Leaf, nest
from tf_databuf.snapshots.reading import forks, reader_ops
from tf_databuf.snapshots.reading.elements import Packer, joined, ragged_parts
from tf_databuf.snapshots.reading.empty_batch import empty_variants
from tf_databuf.snapshots.reading.unbuffered import Unbuffered, unbuffered_map
from tf_databuf.views.rows import Rows

Arguments = ParamSpec("Arguments")


class Reader(Unbuffered, Described, _tf_private.datasets.DatasetSource):
    """A reader op, for a nest of leaves.

    Args:
        rows: or else, in a function, the folder of a stored snapshot.
        leaves: what an element has.
        order: which rows come at each position, as `arguments.order` gives it.
        ragged: whether a leaf whose shape varies comes as a pair that `finished` makes ragged.
        checked_on_restore: the members of `order` in which a checkpoint may differ in part, so
            that the kernel has to judge. Then it judges the rows too.
        settings: any of `reader_ops.DEFAULTS`, already checked.
    """

    def __init__(
        self,
        rows: Rows | tf.Tensor,
        leaves: Any,
        order: dict[str, Any],
        *,
        ragged: bool = False,
        checked_on_restore: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        forks.check_runtime()
        settings = reader_ops.DEFAULTS | settings
        self._leaves, self._batched = leaves, settings["batch_size"] > 0
        self._size = settings["batch_size"] if settings["drop_remainder"] else None
        flat = nest.flatten(leaves)
        self._flat = {leaf for leaf in flat if ragged and self._batched and leaf.varies}
        self._extras = self._specs_of_extras(settings)
        self._spec = nest.map_structure(self._spec_of, leaves)
        if self._extras:
            self._spec = (self._spec, *self._extras)
        settings.setdefault("columns", [column for leaf in flat for column in leaf.columns])
        settings["flat_columns"] = sorted(leaf.columns[0] for leaf in self._flat)
        op = reader_ops.choose(rows, order, settings, checked_on_restore)
        varies = order["shuffle"] or settings["with_seeds"]
        self._description = Description.of_epochs(op.name, op.described, varies)
        if order["kind"] != "rows":  # The op may have all lengths to read.
            let_ctrl_c_end_waits()
        super().__init__(
            getattr(load_ops(), op.name)(
                empty_variants=empty_variants(self._spec) if self._batched else [],
                **op.arguments,
                **_tf_private.datasets.flat_structure(self),
            )
        )

    @classmethod
    def to_gather(cls, rows: Rows, leaves: Any, ragged: bool, batched: bool = True) -> "Reader":
        """It keeps the blocks that it has checked for as long as it lasts."""
        return cls(rows, leaves, reader_ops.order_of(rows), ragged=ragged, batch_size=int(batched))

    def description(self) -> Description:
        return self._description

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

    def batches(self) -> Batches:
        """The same elements as NumPy arrays, which are read ahead without tf.data."""
        packers = nest.map_structure(
            lambda leaf: numpy_packer(leaf, self._spec_of(leaf)), self._leaves
        )
        extras = [next] * len(self._extras)
        return Batches(self, joined((packers, *extras) if extras else packers), self.finished)

    def gather(self, indices: tf.Tensor | int) -> Any:
        """The element that holds the rows at `indices`."""
        components = self.components(indices)
        if not tf.executing_eagerly():
            specs = _tf_private.specs.component_specs(self._spec)
            for component, spec in zip(components, specs, strict=True):
                component.set_shape(spec.shape)
        element = self._pack(iter(components))
        return self._finish(element) if self._flat else element

    def components(self, indices: Any) -> list[tf.Tensor]:
        """The same as the kernel gives it."""
        forks.check_runtime()
        variant = _tf_private.datasets.variant_of(self)
        return load_ops().databuf_gather(variant, indices, output_types=self._dtypes)

    @functools.cached_property
    def _dtypes(self) -> list[int]:
        return [
            spec.dtype.as_datatype_enum for spec in _tf_private.specs.component_specs(self._spec)
        ]

    @functools.cached_property
    def _pack(self) -> Packer:
        return joined(nest.map_structure(_packer_of, self._spec))

    def _specs_of_extras(self, settings: dict[str, Any]) -> list[tf.TensorSpec]:
        rows = [self._size] if self._batched else []
        tokens = (
            nest.flatten(self._leaves)[0].spec.shape[:1] if "packed_columns" in settings else []
        )
        specs = {
            "with_seeds": tf.TensorSpec([*rows, 2], tf.int64),
            "with_indices": tf.TensorSpec([*rows, *tokens], tf.int64),
            "with_sources": tf.TensorSpec(rows, tf.int32),
        }
        return [spec for name, spec in specs.items() if settings[name]]

    def _spec_of(self, leaf: Leaf) -> Any:
        if not self._batched:
            return leaf.spec
        if leaf not in self._flat:
            return leaf.batched_spec(self._size)
        shapes = tf.TensorSpec([self._size, leaf.spec.shape.rank], tf.int64)
        return tf.TensorSpec([None], leaf.spec.dtype), shapes

    def _finish(self, element: Any) -> Any:
        def finish_leaf(leaf: Leaf, value: Any) -> Any:
            if leaf not in self._flat:
                return value
            if leaf.spec.shape.rank is None:
                raise ValueError(
                    f'Column "{leaf.name}" has an unknown rank, so it cannot be ragged.'
                )
            return _ragged(leaf.spec.shape, *value)

        batch = element[0] if self._extras else element
        batch = nest.map_structure_up_to(self._leaves, finish_leaf, self._leaves, batch)
        return (batch, *element[1:]) if self._extras else batch


def as_batches(dataset: Callable[Arguments, tf.data.Dataset]) -> Callable[Arguments, Batches]:
    """The method `batches` of a class whose method `dataset` gives a finished reader."""

    @functools.wraps(dataset, assigned=["__module__"])
    def batches(*arguments: Arguments.args, **named: Arguments.kwargs) -> Batches:
        """The batches of `dataset` with these arguments, as NumPy arrays that are read ahead."""
        with on_own_cpu():
            made = dataset(*arguments, **named)
        return (
            made if isinstance(made, Reader) else _tf_private.datasets.inputs_of(made)[0]
        ).batches()

    return batches


def _ragged(row_shape: tf.TensorShape, values: tf.Tensor, shapes: tf.Tensor) -> tf.RaggedTensor:
    if not tf.executing_eagerly():
        values, lengths = ragged_parts(tf, row_shape, values, shapes)
        return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)
    # For many rows, TensorFlow's ops would wait for threads that a forked child lacks.
    array, lengths = ragged_parts(
        np, row_shape, _tf_private.eager.array_over(values), shapes.numpy()
    )
    splits = [np.concatenate([[0], each.cumsum()]) for each in lengths]
    values = tf.reshape(values, array.shape)
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def _packer_of(spec: tf.TypeSpec) -> Packer:
    if type(spec) is tf.TensorSpec:
        return next
    count = len(_tf_private.specs.component_specs(spec))
    return lambda parts: _tf_private.specs.from_components(
        spec, list(itertools.islice(parts, count))
    )
