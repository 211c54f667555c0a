"""Python objects as nests that `Values` can hold, so that no checkpoint needs pickle.

A frozen value is an atom, or a tuple that starts with its kind. What is no data, such as a file or
a function, leaves only its type's name, and thaws to whatever the new process has in its place.
"""

import collections
import dataclasses
import datetime
import enum
import functools
import inspect
import io
import logging
import os
import pathlib
import pickle
import random
import sys
import sysconfig
import types
import zlib
from collections.abc import Container, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tqdm

from tf_databuf._tf_private.checkpoints import Trackable
from tf_databuf.checks import is_a
from tf_databuf.pipelines.stages import stages_of
from tf_databuf.training import backends
from tf_databuf.training.state import bytecode
from tf_databuf.training.state.variables import variables_in

MAX_DEPTH = 32
ATOMS = {type(None), bool, int, float, str, bytes}

# Outputs, clocks and sources: what they hold or do is no state of the run.
_INERT = (
    *(io.IOBase, tf.io.gfile.GFile, logging.Logger, logging.LoggerAdapter, tqdm.tqdm),
    *(tf.summary.SummaryWriter, tf.train.Checkpoint, tf.train.CheckpointManager),
    *(datetime.date, tf.data.Dataset, np.memmap, types.ModuleType, type),
)
# These draw from generators that live in TensorFlow's kernels. Each has a stateless twin.
_DRAWING = {
    id(getattr(module, name))
    for module in (tf.random, tf.image)
    for name in dir(module)
    if hasattr(module, f"stateless_{name}")
} | {id(tf.random.shuffle)}
COLLECTIONS = (list, tuple, set, frozenset, collections.deque, dict)
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


@dataclasses.dataclass(frozen=True)
class Frozen:
    """A value at one moment.

    Attributes:
        nest: its data. Arrays are shared with the value.
        digest: a checksum of `nest`.
        size: about the bytes in `nest`.
        hidden: a checksum of what could be seen of the parts that `nest` leaves out.
        is_blind: whether a part has a state that cannot be seen at all, as an iterator has.
    """

    nest: Any
    digest: int
    size: int
    hidden: int
    is_blind: bool


class Freezer:
    """Freezes what belongs to one object.

    Args:
        owner: the object. Classes of its package and of the user's own files count as plain data.
        elsewhere: the ids of objects that are saved in another way.
    """

    def __init__(self, owner: object, elsewhere: Container[int]) -> None:
        self._package = type(owner).__module__.partition(".")[0]
        self._elsewhere = elsewhere
        self._open = [id(owner)]
        self._hidden: list[Any] = []
        self._is_blind = False
        self._visited: set[int] = set()

    def freeze(self, value: Any) -> Frozen:
        self._hidden, self._is_blind, self._visited = [], False, set()
        nest = self._freeze(value)
        digest, size = checksum(nest)
        return Frozen(nest, digest, size, checksum(self._hidden)[0], self._is_blind)

    def is_record(self, value: object) -> bool:
        """Whether `value` is nothing but its attributes."""
        if isinstance(value, (*_INERT, *COLLECTIONS, *ATOMS, enum.Enum, np.ndarray)):
            return False
        kind = type(value)
        is_own = kind is types.SimpleNamespace or isinstance(value, keras.callbacks.Callback)
        return (
            (is_own or self.is_users(kind) or dataclasses.is_dataclass(kind))
            and id(value) not in self._elsewhere
            and variables_in(value) is None
        )

    def is_users(self, kind: Any) -> bool:
        """Whether a class or a function is the user's, and not a library's."""
        package = (kind.__module__ or "").partition(".")[0]
        if package in sys.stdlib_module_names or package in ("keras", "tf_databuf"):
            return False
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        return package in (self._package, "__main__") or not file.startswith(_INSTALLED)

    def attributes_of(self, record: object) -> dict[str, Any]:
        """Those of the instance, over the defaults and methods of the user's classes."""
        found = {}
        for kind in filter(self.is_users, reversed(type(record).__mro__)):
            for name, value in vars(kind).items():
                if isinstance(value, types.MemberDescriptorType) and hasattr(record, name):
                    found[name] = getattr(record, name)
                elif name in ("__call__", "__getitem__") or not name.startswith(("__", "_abc_")):
                    found[name] = value
        return found | getattr(record, "__dict__", {})

    def _freeze(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        other = ("other", name_of(type(value)))
        if isinstance(value, tf.data.Dataset):
            self._is_blind |= self._has_own_orders(value)
        if id(value) in self._elsewhere or id(value) in self._open or isinstance(value, _INERT):
            return other
        # Objects and functions may refer to each other along any number of paths.
        if isinstance(value, types.FunctionType) or self.is_record(value):
            if id(value) in self._visited:
                return other
            self._visited.add(id(value))
        if len(self._open) > MAX_DEPTH:
            self._is_blind = True
            return other
        self._open.append(id(value))
        try:
            if (nest := self._freeze_data(value)) is None:
                self._hidden.append(self._glimpse(value))
            return other if nest is None else nest
        finally:
            self._open.pop()

    def _has_own_orders(self, dataset: tf.data.Dataset) -> bool:
        """Whether each pass takes another order, by a count that the run doesn't save."""
        return any(
            stage.counts_epochs
            and id(stage.dataset) not in self._elsewhere
            and not any(later.stores_input for later in stage.later())
            for stage in stages_of(dataset)
        )

    def _freeze_data(self, value: Any) -> Any:
        name = name_of(type(value))
        if isinstance(value, enum.Enum):
            return "member", name, value.name
        if isinstance(value, np.str_ | np.bytes_):
            return value.item()
        if isinstance(value, np.ndarray | np.generic) and value.dtype.fields is None:
            if value.dtype.kind in "USMm":  # No tensor holds these.
                return "bytes of array", value.dtype.str, value.shape, value.tobytes()
            if value.dtype.kind == "O":
                return "items of array", value.shape, self._freeze_items(value.ravel().tolist())
            return "array" if isinstance(value, np.ndarray) else "scalar", np.asarray(value)
        if (
            isinstance(value, tf.Tensor)
            and hasattr(value, "numpy")
            and value.dtype.is_numpy_compatible
        ):
            return "tensor", (value.numpy(), value.dtype.name)
        if is_a(value, "pandas", "DataFrame"):
            columns = [value.index, *(column for _, column in value.items())]
            return "frame", repr([*value.columns]), [self._freeze(c.to_numpy()) for c in columns]
        if isinstance(value, COLLECTIONS):
            return "collection", name, option_of(value), self._freeze_items(value)
        if (variables := self.own_variables(value)) is not None:
            options = getattr(value, "trainable", None) is True
            return "variables", name, options, [np.asarray(each.numpy()) for each in variables]
        if (frozen := backends.current().freeze(value)) is not None:
            return "of backend", frozen
        if (state := _state_of_generator(value)) is not None:
            return "generator", name, state
        if isinstance(value, pathlib.Path):
            return "path", str(value)
        if isinstance(value, complex):
            return "complex", value.real, value.imag
        if isinstance(value, range):
            return "range", value.start, value.stop, value.step
        if isinstance(value, bytearray):
            return "bytearray", bytes(value)
        if self.is_record(value):
            attributes = sorted(self.attributes_of(value).items())
            frozen = {key: self._freeze(item) for key, item in attributes}
            return "record", name, {k: v for k, v in frozen.items() if not is_of_class(value, k)}
        if _has_state_dict(value):
            return "state dict", name, self._freeze(value.state_dict())
        return None

    def _freeze_items(self, collection: Any) -> list[Any]:
        items = collection
        if isinstance(collection, dict):
            items = [each for pair in collection.items() for each in pair]
        frozen = list(items) if set(map(type, items)) <= ATOMS else list(map(self._freeze, items))
        return sorted(frozen, key=repr) if isinstance(collection, set | frozenset) else frozen

    def _glimpse(self, value: Any) -> Any:
        """Something that changes when `value`, which cannot be saved, is seen to change."""
        if isinstance(value, types.MethodType):
            return self._freeze(value.__self__), self._freeze(value.__func__)
        if isinstance(value, functools.partial):
            return self._freeze([value.func, value.args, value.keywords])
        if isinstance(value, types.FunctionType):
            if not self.is_users(value):
                return value.__qualname__
            self._is_blind |= any(id(each) in _DRAWING for each in bytecode.named_by(value))
            outer = [*bytecode.outer_values(value).values(), value.__defaults__]
            return value.__qualname__, bytecode.constants_in(value.__code__), self._freeze(outer)
        if inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED:
            return None
        is_ours = type(value).__module__.startswith("tf_databuf.")
        self._is_blind |= isinstance(value, Iterator) or (is_ours and isinstance(value, Trackable))
        if is_ours or callable(value):
            return None
        attributes = getattr(value, "__dict__", {})
        return [(key, item) for key, item in attributes.items() if type(item) in ATOMS] or (
            repr(value) if type(value).__hash__ not in (None, object.__hash__) else None
        )

    def own_variables(self, holder: Any) -> list[Any] | None:
        variables = variables_in(holder)
        if variables is None or type(holder).__module__.startswith("tf_databuf."):
            return None
        return [each for each in variables if id(each) not in self._elsewhere]


def name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def is_of_class(record: object, name: str) -> bool:
    is_slot = isinstance(getattr(type(record), name, None), types.MemberDescriptorType)
    return not is_slot and name not in getattr(record, "__dict__", {})


def option_of(collection: Any) -> Any:
    factory = getattr(collection, "default_factory", None)
    return getattr(collection, "maxlen", getattr(factory, "__name__", None))


def _has_state_dict(value: Any) -> bool:
    """As PyTorch's modules and schedulers have. Our own objects belong in `track`."""
    kind = type(value)
    has_both = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
    return has_both and not kind.__module__.startswith("tf_databuf.")


def _state_of_generator(value: Any) -> Any:
    if type(value) is random.Random:
        return value.getstate()
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.bit_generator.state if isinstance(value, np.random.Generator) else None


class _Pickler(pickle.Pickler):
    """NumPy's own pickles name its private modules, which differ between its versions."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
            return NotImplemented
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data.toreadonly()
        return tuple, ((str(value.dtype), value.shape, pickle.PickleBuffer(content)),)


def checksum(nest: Any) -> tuple[int, int]:
    """The CRC-32 and the length of a pickle, which is the fastest walk. Nothing ever loads it."""
    crc = size = 0

    def write(data: Any) -> None:
        nonlocal crc, size
        raw = pickle.PickleBuffer(data).raw()
        crc, size = zlib.crc32(raw, crc), size + len(raw)

    pickler = _Pickler(types.SimpleNamespace(write=write), protocol=5)
    pickler.fast = True  # Or it would matter which equal strings are one object.
    pickler.dump(nest)
    return crc, size
