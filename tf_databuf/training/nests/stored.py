"""Named nests as tensors of a checkpoint: one of JSON, and one with the bytes of each array."""

import abc
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private, checks
from tf_databuf.training.nests import arrays, structure
from tf_databuf.training.saving import reading
from tf_databuf.training.saving.staging import Staging

# The name under a checkpoint's root. No keyword argument is spelt so.
NAME = "tf_databuf-nests"

_FORMAT_VERSION = 1
_INDEX = "index"


class Nests(abc.ABC):
    """Copies of nests, by name."""

    def get(self, name: str, like: Any, *, is_strict: bool) -> Any:
        """Its arrays may share memory with the copy. See `structure.Decoder` for the arguments."""
        if (entry := self._index().get(name)) is None:
            raise ValueError(f"It was saved without {name}.")
        numbers = range(*entry["arrays"])
        data = dict(zip(numbers, self._bytes_of(numbers), strict=True))
        return structure.Decoder(data, is_strict=is_strict).decode(entry["nest"], like, name)

    @abc.abstractmethod
    def _index(self) -> dict[str, Any]:
        """By name, the encoded "nest", and the range of the numbers of its "arrays"."""

    @abc.abstractmethod
    def _bytes_of(self, numbers: range) -> list[np.ndarray]:
        """Those of each of these arrays."""


class Copied(Nests, _tf_private.checkpoints.SavedTensors):
    """The nests as they are now, in the memory of `staging`. A checkpoint can write it."""

    exports_copies = True

    def __init__(self, nests: Mapping[str, Any], staging: Staging) -> None:
        found: list[tuple[Any, arrays.Header]] = []
        self._entries = {}
        for name, nest in nests.items():
            first, code = len(found), structure.encode(nest, name, found)
            self._entries[name] = {"nest": code, "arrays": [first, len(found)]}
        self._rooms = staging.rooms([arrays.size_of(*each) for each in found])
        for room, (array, header) in zip(self._rooms, found, strict=True):
            if room.size:
                arrays.copy_into(room, array, header)

    def export(self) -> dict[str, tf.Tensor]:
        index = json.dumps({"format_version": _FORMAT_VERSION, "nests": self._entries})
        with tf.device("CPU:0"):
            tensors = {str(number): _tensor_over(room) for number, room in enumerate(self._rooms)}
            return {_INDEX: tf.constant(index), **tensors}

    def _index(self) -> dict[str, Any]:
        return self._entries

    def _bytes_of(self, numbers: range) -> list[np.ndarray]:
        return self._rooms[numbers.start : numbers.stop]


class Saved(Nests):
    """Those of a checkpoint. Nothing is read until it is asked for, and then it is checked."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._entries: dict[str, Any] | None = None
        self._index_bytes = 0

    def get(self, name: str, like: Any, *, is_strict: bool) -> Any:
        with checks.parsing(f"What was saved of {name}"):
            return super().get(name, like, is_strict=is_strict)

    def _index(self) -> dict[str, Any]:
        if self._entries is None:
            try:
                (text,) = self._read([_INDEX], tf.string)
            except tf.errors.NotFoundError:
                if tf.train.load_checkpoint(self._prefix).has_tensor(_key(_INDEX)):
                    raise
                return {}
            index, self._index_bytes = json.loads(text.numpy()), len(text.numpy())
            checks.format_version("Its state", index["format_version"], _FORMAT_VERSION)
            self._entries = index["nests"]
        return self._entries

    def _bytes_of(self, numbers: range) -> list[np.ndarray]:
        if len(numbers) > self._index_bytes:  # It names each of them.
            raise IndexError(numbers)
        return list(map(_tf_private.eager.array_over, self._read(numbers, tf.uint8)))

    def _read(self, names: Sequence[str | int], dtype: tf.DType) -> list[tf.Tensor]:
        return reading.tensors_at(self._prefix, list(map(_key, names)), [dtype] * len(names))


def _tensor_over(room: np.ndarray) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(room.__dlpack__()) if room.size else tf.constant(room)


def _key(name: str | int) -> str:
    return f"{NAME}/.ATTRIBUTES/{name}"
