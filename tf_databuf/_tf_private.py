"""Every private name of TensorFlow or Keras that the package uses."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, structured_function
from tensorflow.python.data.util import nest, structure
from tensorflow.python.eager import context

DatasetSource = dataset_ops.DatasetSource
UnaryDataset = dataset_ops.UnaryDataset

# tf.data's idea of a nest, in which a list is a leaf.
data_nest = nest
NoneSpec = structure.NoneTensorSpec

# The tensors that stand for an element inside tf.data, and the way back.
component_specs = structure.get_flat_tensor_specs
from_components = structure.from_compatible_tensor_list

# Runs ops at once, also where eager execution is switched off.
eagerly = context.eager_mode


def variant_of(dataset: tf.data.Dataset) -> tf.Tensor:
    """The tensor that stands for `dataset` as an op's input."""
    return dataset._variant_tensor


def flat_structure(dataset: tf.data.Dataset) -> dict[str, Any]:
    """The `output_types` and `output_shapes` attributes of the op behind `dataset`."""
    return dataset._flat_structure


def op_attributes(dataset: tf.data.Dataset, name: str | None) -> dict[str, Any]:
    """Those of `flat_structure`, and the `metadata` that carries `name`."""
    dataset._name = name
    return dataset._common_args


def batched_spec(spec: tf.TypeSpec, size: int | None) -> tf.TypeSpec:
    return spec._batch(size)


def optional_contents(spec: tf.OptionalSpec) -> Any:
    return spec._element_spec


def trace(function: Callable[..., Any], name: str, element_spec: Any) -> Any:
    """Traces a function of one element as tf.data does. The result has a concrete `function`."""
    return structured_function.StructuredFunctionWrapper(
        function, name, input_structure=element_spec
    )


def batching_of(batched: tf.data.Dataset) -> dict[str, Any]:
    """The arguments of the op behind the result of `batch` or `padded_batch`."""
    return {
        "batch_size": batched._batch_size,
        "drop_remainder": batched._drop_remainder,
        "padded_shapes": nest.flatten(getattr(batched, "_padded_shapes", ())),
        "padding_values": nest.flatten(getattr(batched, "_padding_values", ())),
    }


def restart(iterator: tf.data.Iterator, dataset: tf.data.Dataset) -> None:
    """Destroys what an iterator has begun, whoever still refers to it."""
    tf.raw_ops.MakeIterator(dataset=variant_of(dataset), iterator=iterator._iterator_resource)
