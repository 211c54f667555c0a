"""Nests, specs and the tensors that stand for an element."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest, structure

# tf.data's idea of a nest, in which a list is a leaf.
data_nest = nest
NoneSpec = structure.NoneTensorSpec

# The tensors that stand for an element inside tf.data, and the way back.
component_specs = structure.get_flat_tensor_specs
from_components = structure.from_compatible_tensor_list

flat_paths = tf.__internal__.nest.yield_flat_paths
flatten_up_to = tf.__internal__.nest.flatten_up_to
list_to_tuple = tf.__internal__.nest.list_to_tuple


def is_batchable(spec: tf.TypeSpec) -> bool:
    return hasattr(spec, "_batch")


def batched_spec(spec: tf.TypeSpec, size: int | None) -> tf.TypeSpec:
    return spec._batch(size)


def unbatched_spec(spec: tf.TypeSpec) -> tf.TypeSpec:
    return spec._unbatch()


def batched_components(batch: Any) -> list[tf.Tensor]:
    """Each has an item for each row, which is that row's component."""
    return structure.to_batched_tensor_list(structure.type_spec_from_value(batch), batch)


def optional_contents(spec: tf.OptionalSpec) -> Any:
    return spec._element_spec
