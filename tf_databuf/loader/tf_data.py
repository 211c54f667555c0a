"""Describes a loader's batches to tf.data."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.loader.errors import Closed

_REMEDY = "Pass as_dataset() an element_spec, with None for each size that varies."


def infer_spec(batches: Sequence[Any]) -> Any:
    """A spec that leaves open the batch size, and each size in which `batches` differ."""
    if not batches:
        raise ValueError(f"DataLoader.as_dataset: there is no batch to take types from. {_REMEDY}")

    def common_spec(*tensors: tf.Tensor) -> tf.TensorSpec:
        shape = tf.TensorShape([None, *tensors[0].shape[1:]] if tensors[0].shape.rank else [])
        for tensor in tensors:
            shape = shape.most_specific_compatible_shape(tensor.shape)
        return tf.TensorSpec(shape, tensors[0].dtype)

    return tf.nest.map_structure(common_spec, *map(_without_lists, batches))


def make_dataset(epoch: Callable[[], Iterable[Any]], element_spec: Any) -> tf.data.Dataset:
    element_spec = _without_lists(element_spec)
    specs = tf.nest.flatten(element_spec)

    def checked(batch: Any) -> Any:
        tf.nest.assert_same_structure(element_spec, batch, check_types=False)
        for spec, tensor in zip(specs, tf.nest.flatten(batch), strict=True):
            if not spec.is_compatible_with(tensor):
                raise ValueError(
                    f"DataLoader.as_dataset: a batch holds {tensor.dtype.name} of shape "
                    f"{tensor.shape}, where {spec} is expected. {_REMEDY}"
                )
        return batch

    def generate() -> Iterator[Any]:
        try:
            for batch in epoch():
                yield checked(_without_lists(batch))
        except Closed:
            if threading.main_thread().is_alive():  # TensorFlow would log it as Python exits.
                raise

    return _tf_private.from_generator(generate, element_spec)


def _without_lists(nest: Any) -> Any:
    """To tf.data, a list is a tensor rather than a nest."""
    if isinstance(nest, dict):
        return {key: _without_lists(child) for key, child in nest.items()}
    if isinstance(nest, (list, tuple)):
        children = map(_without_lists, nest)
        return type(nest)(*children) if hasattr(nest, "_fields") else tuple(children)
    return nest
