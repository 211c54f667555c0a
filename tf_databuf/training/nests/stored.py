"""Named nests as tensors of a checkpoint: one of JSON, and one with the bytes of each array."""

import abc
import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, checks
from tf_databuf.training.nests import arrays, structure
from tf_databuf.training.staging import Staging

# The name under a checkpoint's root. No keyword argument is spelt so.
NAME = "tf_databuf-nests"

_FORMAT_VERSION = 1
_INDEX = "index"


class Nests(abc.ABC):
    """Copies of nests, by name."""

    _codes: dict[str, Any]

    def get(self, name: str, like: Any, *, is_strict: bool) -> Any:
        """Its arrays may share memory with the copy. See `structure.Decoder` for the arguments."""
        if name not in self._codes:
            raise ValueError(f"It was saved without {name}.")
        decoder = structure.Decoder(self._bytes_of, is_strict=is_strict)
        return decoder.decode(self._codes[name], like, name)

    @abc.abstractmethod
    def _bytes_of(self, number: int) -> np.ndarray:
        """Those of an array."""


class Copied(Nests, _tf_private.SavedTensors):
    """The nests as they are now, in the memory of `staging`. A checkpoint can write it."""

    exports_copies = True

    def __init__(self, nests: Mapping[str, Any], staging: Staging) -> None:
        found: list[tuple[Any, arrays.Header]] = []
        self._codes = {name: structure.encode(nest, name, found) for name, nest in nests.items()}
        self._rooms = staging.rooms([arrays.size_of(*each) for each in found])
        for room, (array, header) in zip(self._rooms, found, strict=True):
            if room.size:
                arrays.copy_into(room, array, header)

    def export(self) -> dict[str, tf.Tensor]:
        index = json.dumps({"format_version": _FORMAT_VERSION, "nests": self._codes})
        with tf.device("CPU:0"):
            tensors = {str(number): _tensor_over(room) for number, room in enumerate(self._rooms)}
            return {_INDEX: tf.constant(index), **tensors}

    def _bytes_of(self, number: int) -> np.ndarray:
        return self._rooms[number]


class Saved(Nests):
    """Those of a checkpoint. Nothing is read until it is asked for, and then it is checked."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    @functools.cached_property
    def _reader(self) -> Any:
        return tf.train.load_checkpoint(self._prefix)

    @functools.cached_property
    def _codes(self) -> dict[str, Any]:  # type: ignore[override]
        if not self._reader.has_tensor(_key(_INDEX)):
            return {}
        index = json.loads(self._reader.get_tensor(_key(_INDEX)))
        checks.format_version("Its state", index["format_version"], _FORMAT_VERSION)
        return index["nests"]

    def _bytes_of(self, number: int) -> np.ndarray:
        return self._reader.get_tensor(_key(number))


def _tensor_over(room: np.ndarray) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(room.__dlpack__()) if room.size else tf.constant(room)


def _key(name: str | int) -> str:
    return f"{NAME}/.ATTRIBUTES/{name}"
