"""Plain Python and NumPy values in a checkpoint, without pickle."""

import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_databuf import checks
from tf_databuf._tf_private.checkpoints import SavedTensors
from tf_databuf.training import backends


class Values(SavedTensors):
    """Holds `value`, a nest of lists, tuples, dicts, numbers, strings, bytes, None and arrays.

    It is stored as a vector of strings: the nest in JSON, then the bytes and arrays it refers to.
    """

    def __init__(self) -> None:
        self.value: Any = None

    def export(self) -> dict[str, tf.Tensor]:
        blobs: list[bytes] = []
        text = json.dumps(_encode(self.value, blobs))
        return {"values": tf.constant([text.encode(), *blobs])}

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        with checks.parsing("The state of the run"):
            text, *blobs = tensors["values"].numpy()
            self.value = _decode(json.loads(text), blobs)


def _encode(value: Any, blobs: list[bytes]) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.number | np.bool_)  # np.float64 is a float too.
    if not is_numpy and isinstance(value, int | float | str | None):
        return value
    if isinstance(value, bytes):
        blobs.append(value)
        return ["bytes", len(blobs) - 1]
    if isinstance(value, dict):
        return ["dict", *(_encode(item, blobs) for item in value.items())]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *(_encode(v, blobs) for v in value)]
    if (frozen := backends.current().freeze(value)) is not None:
        return ["of backend", _encode(frozen, blobs)]
    # Last, because is_tensor is slow, and a history has many numbers.
    if is_numpy or isinstance(value, keras.Variable) or tf.is_tensor(value):
        is_foreign = isinstance(value, keras.Variable) and not tf.is_tensor(value)
        tensor = tf.convert_to_tensor(value.numpy() if is_foreign else value)
        blobs.append(tf.io.serialize_tensor(tensor).numpy())
        return ["tensor" if tf.is_tensor(value) else "array", len(blobs) - 1, tensor.dtype.name]
    raise TypeError(
        f"tdb.fit cannot save a {type(value).__name__}. Logs and the state of callbacks may hold "
        "numbers, strings, bytes, None, arrays, and lists, tuples and dicts of them."
    )


def _decode(code: Any, blobs: list[bytes]) -> Any:
    match code:
        case ["tensor", index, dtype]:
            return tf.io.parse_tensor(blobs[index], dtype)
        case ["array", index, dtype]:
            return tf.io.parse_tensor(blobs[index], dtype).numpy()
        case ["of backend", frozen]:
            return backends.current().thaw(_decode(frozen, blobs))
        case ["bytes", index]:
            return blobs[index]
        case [kind, *items]:
            return {"dict": dict, "list": list, "tuple": tuple}[kind](
                _decode(item, blobs) for item in items
            )
    return code
