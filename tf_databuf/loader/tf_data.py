"""Describes a loader's batches to tf.data."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.loader import ctrl_c
from tf_databuf.loader.errors import Closed
from tf_databuf.tuples import tuple_like

_REMEDY = "Pass as_dataset() an element_spec, with None for each size that varies."


def infer_spec(batches: Sequence[Any]) -> Any:
    """A spec that leaves open the batch size, and each size in which `batches` differ."""
    if not batches:
        raise ValueError(f"DataLoader.as_dataset: there is no batch to take types from. {_REMEDY}")

    def common_spec(*tensors: tf.Tensor) -> tf.TensorSpec:
        shape = tf.TensorShape([None, *tensors[0].shape[1:]] if tensors[0].shape.rank else [])
        for tensor in tensors:
            shape = shape.most_specific_compatible_shape(tensor.shape)
        return tf.TensorSpec(shape, max(tensors, key=lambda t: t.shape.num_elements()).dtype)

    return tf.nest.map_structure(common_spec, *map(_without_lists, batches))


def make_dataset(
    epoch: Callable[[], Iterator[Any]], element_spec: Any, close: Callable[[], None]
) -> tf.data.Dataset:
    """`close` ends whatever an epoch is waiting for."""
    ctrl_c.listen()
    _tf_private.eager.keep_ctrl_c_from_being_garbled()
    element_spec = _without_lists(element_spec)
    return _tf_private.datasets.from_generator(
        lambda: _Pass(epoch, element_spec, close), element_spec
    )


class _Pass(Iterator[Any]):
    """Not a generator, which would be over after an error, and so pass for the end of the data."""

    def __init__(
        self, epoch: Callable[[], Iterator[Any]], element_spec: Any, close: Callable[[], None]
    ) -> None:
        self._epoch = epoch
        self._element_spec = element_spec
        self._specs = tf.nest.flatten(element_spec)
        self._close = close
        self._caller = ctrl_c.Caller(_tf_private.eager.eagerly)
        self._batches: Iterator[Any] | None = None
        self._next: Any = None

    def __next__(self) -> Any:
        if self._next is None:
            try:
                self._batches = self._batches or self._caller.call(self._epoch, self._close)
                self._next = _without_lists(self._caller.call(self._batches.__next__, self._close))
            except Closed:
                if threading.main_thread().is_alive():  # TensorFlow would log it as Python exits.
                    raise
                raise StopIteration from None
        self._check(self._next)
        batch, self._next = self._next, None
        return batch

    def _check(self, batch: Any) -> None:
        tf.nest.assert_same_structure(self._element_spec, batch, check_types=False)
        for spec, tensor in zip(self._specs, tf.nest.flatten(batch), strict=True):
            if not spec.is_compatible_with(tensor):
                raise ValueError(
                    f"DataLoader.as_dataset: a batch holds {tensor.dtype.name} of shape "
                    f"{tensor.shape}, where {spec} is expected. {_REMEDY}"
                )


def _without_lists(nest: Any) -> Any:
    """To tf.data, a list is a tensor rather than a nest."""
    if isinstance(nest, dict):
        return {key: _without_lists(child) for key, child in nest.items()}
    if isinstance(nest, (list, tuple)):
        return tuple_like(nest, map(_without_lists, nest))
    return nest
