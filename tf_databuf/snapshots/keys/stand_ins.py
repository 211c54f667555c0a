"""Plain values that stand for library objects whose pickles are missing, vary or say too much."""

import functools
import logging
import random
import sys
import threading
import types
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.snapshots.keys import ownership
from tf_databuf.snapshots.stored import Snapshot

_WITHOUT_DATA = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Condition,
    threading.Event,
    threading.Semaphore,
    logging.Logger,
    _tf_private.graphs.FunctionScope,
)


def stand_in(value: Any) -> tuple[object, ...] | None:
    """What to hash in place of `value`, or None to go by its pickle."""
    if isinstance(value, _WITHOUT_DATA) or value is sys.stdout or value is sys.stderr:
        return ("no data",)
    # `from random import choice` is as `random.choice`, which counts by name.
    if value is random.random.__self__ or value is np.random.rand.__self__:  # type: ignore[attr-defined]
        return ("global generator",)
    if (function := _tf_private.graphs.user_part(value)) is not None:
        return ("holder", function)
    if isinstance(value, Snapshot):
        return ("snapshot", value.identity)
    if isinstance(value, types.MethodType):
        return ("method", value.__func__, value.__self__)
    if isinstance(value, staticmethod | classmethod):
        return (type(value).__name__, value.__func__)
    if isinstance(value, property):
        return ("property", value.fget, value.fset)
    if isinstance(value, functools.cached_property):
        return ("property", value.func)
    if isinstance(value, types.MappingProxyType):
        return ("mapping", dict(value))
    if isinstance(value, np.dtype):
        return ("dtype", str(value))
    if isinstance(value, np.generic):
        return ("scalar", np.asarray(value))
    return _tensorflow_stand_in(value) or _wrapper_stand_in(value)


def _tensorflow_stand_in(value: Any) -> tuple[object, ...] | None:
    if isinstance(value, tf.DType):
        return ("dtype", value.name)
    if isinstance(value, tf.TensorSpec):
        return ("spec", value.dtype, value.shape)
    if isinstance(value, tf.TensorShape):
        return ("shape", None if value.rank is None else value.as_list())
    if isinstance(value, tf.data.Dataset):
        raise TypeError("only a dataset that is part of the pipeline has a digest")
    keras = sys.modules.get("keras")
    if isinstance(value, tf.Tensor | tf.Variable) or (keras and isinstance(value, keras.Variable)):
        with tf.init_scope():
            return ("tensor", value.numpy())
    if isinstance(value, _tf_private.graphs.LookupInterface) and hasattr(value, "export"):
        with tf.init_scope():
            keys, values = (column.numpy() for column in value.export())
        order = np.argsort(keys)
        return ("table", keys[order], values[order], getattr(value, "default_value", None))
    if keras and isinstance(value, keras.layers.Layer):
        return _layer_stand_in(value)
    return None


def _layer_stand_in(layer: Any) -> tuple[object, ...]:
    """A layer's pickle holds the time of day, and names that count the layers made before."""
    layers = _tf_private.models.layers_in(layer)
    numbers = {inner.name: number for number, inner in enumerate(layers)}

    def nameless(config: Any) -> Any:
        if isinstance(config, dict):
            dropped = ("name", "shared_object_id")
            return {key: nameless(item) for key, item in config.items() if key not in dropped}
        if isinstance(config, list | tuple):
            return [nameless(item) for item in config]
        return numbers.get(config, config) if isinstance(config, str) else config

    def particulars(inner: Any) -> object:
        vocabulary = inner.get_vocabulary() if hasattr(inner, "get_vocabulary") else None
        attributes = vars(inner) if ownership.is_own_class(type(inner)) else {}
        own = {name: item for name, item in attributes.items() if name[0] != "_" and name != "name"}
        return type(inner), vocabulary, own

    with tf.init_scope():
        config = nameless(layer.get_config())
        return ("layer", config, layer.variables, [particulars(inner) for inner in layers])


def _wrapper_stand_in(value: Any) -> tuple[object, ...] | None:
    """For what tf.function and functools.cache make of a function."""
    if isinstance(value, tf.types.experimental.PolymorphicFunction):
        return ("wrapper", value.python_function)
    if isinstance(value, type(functools.cache(len))):
        return ("wrapper", value.__wrapped__)
    return None
