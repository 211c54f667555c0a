"""Hands out a batch's arrays, as they are or as tensors."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.loader.collate import Batch, Packed, fill
from tf_databuf.loader.memory import private_copy


def device_of(places: Any) -> str | None:
    """The one device name that `places` stands for."""
    if isinstance(places, (list, tuple)):
        if len(places) != 1:
            raise ValueError(
                f"DataLoader: places must hold one device, but holds {len(places)}. For several, "
                "distribute as_dataset() with a tf.distribute strategy."
            )
        (places,) = places
    if places is not None and not (isinstance(places, str) and places):
        raise TypeError(f'DataLoader: places must be a name such as "/GPU:0", not {places!r}.')
    return places


def check_device(device: str) -> None:
    """TensorFlow's soft placement would use another device without a word."""
    names = [known.name for known in tf.config.list_logical_devices()]
    with contextlib.suppress(ValueError):  # Such as PyTorch's "cuda:0".
        wanted = tf.DeviceSpec.from_string(device)
        for known in map(tf.DeviceSpec.from_string, names):
            same_index = wanted.device_index in (None, known.device_index)
            if same_index and wanted.device_type == known.device_type:
                return
    raise ValueError(f"DataLoader: there is no device {device!r}. TensorFlow has {names}.")


def to_arrays(batch: Batch) -> Any:
    """The batch as a nest of writable arrays. Those in its memory keep that memory alive."""
    return fill(batch.structure, [_to_array(leaf, batch.memory) for leaf in batch.leaves])


def to_tensors(batch: Batch, device: str | None) -> Any:
    """The batch as a nest of tensors. Those in its memory keep that memory alive."""
    tensors = [_to_tensor(leaf, batch.memory) for leaf in batch.leaves]
    if device:
        with tf.device(device):
            tensors = [tf.identity(tensor) for tensor in tensors]
    return fill(batch.structure, tensors)


def _to_tensor(leaf: Packed | np.ndarray, memory: np.ndarray | None) -> tf.Tensor:
    if isinstance(leaf, np.ndarray):
        return tf.constant(leaf, tf.string if leaf.dtype.hasobject else None)
    return tf.experimental.dlpack.from_dlpack(_to_array(leaf, memory).__dlpack__())


def _to_array(leaf: Packed | np.ndarray, memory: np.ndarray | None) -> np.ndarray:
    if isinstance(leaf, np.ndarray):
        return leaf
    where, shape, dtype = leaf
    if isinstance(where, bytes):
        memory, where = private_copy(where), 0
    return np.ndarray(shape, dtype, memory, where)
