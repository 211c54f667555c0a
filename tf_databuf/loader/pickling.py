"""Pickles the user's code and data for the workers, and their replies for the parent."""

import contextlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tf_databuf.loader.settings import Address, cannot_be_imported
from tf_databuf.loader.shared_arrays import ArrayReducer
from tf_databuf.loader.stored_generators import GLOBAL_GENERATORS, generator_types

# Replies name the parent's classes by id. If one came back by value, cloudpickle would replace
# its methods in the parent with copies that no longer see their module's globals.
_class_by_id: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_id_in_parent: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()

# Buffers that make one run of bytes. They are the user's own arrays, not copies.
Part = Sequence[Any]


class Parcel(NamedTuple):
    """A pickled value. An unchanged value gives the same bytes again."""

    parts: list[Part]  # The ids of its classes in this process, the pickle, and its buffers.
    classes: list[type]
    generators: list[Any]


def pack(value: Any, shared: Mapping[int, Address], copies_files: bool = False) -> Parcel:
    """The objects in `shared`, by their ids, are left for `unpack` to find at their addresses."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    with contextlib.closing(_Pickler(stream, buffers.append, shared, copies_files)) as pickler:
        pickler.dump((pickler.arrays.heap, value))
        end = stream.tell()
        pickler.dump(dict(pickler.classes))
    _class_by_id.update(pickler.classes)
    data = stream.getbuffer()
    parts: list[Part] = [[data[end:]], [data[:end]], pickler.arrays.small]
    parts += [[buffer.raw()] for buffer in buffers[1:]]
    return Parcel(parts, list(pickler.classes.values()), pickler.generators)


def unpack(parts: Sequence[memoryview]) -> Any:
    """The value, with its arrays in the memory of `parts`."""
    class_ids, stream, *buffers = parts
    unpickler = pickle.Unpickler(io.BytesIO(b"".join([stream, class_ids])), buffers=buffers)
    _, value = unpickler.load()
    _id_in_parent.update({cls: key for key, cls in unpickler.load().items()})
    return value


def dump_reply(reply: Any) -> bytes:
    stream = io.BytesIO()
    _ReplyPickler(stream, protocol=5).dump(reply)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(
        self, stream: io.BytesIO, on_buffer: Any, shared: Mapping[int, Address], copies_files: bool
    ) -> None:
        super().__init__(stream, protocol=5, buffer_callback=on_buffer)
        self.arrays = ArrayReducer()
        self.classes: dict[int, type] = {}
        self.generators: list[Any] = []
        self._shared = shared
        self._copies_files = copies_files
        self._generator_types = generator_types()
        self._seen_modules = set(cloudpickle.list_registry_pickle_by_value())
        self._registrations = contextlib.ExitStack()

    def close(self) -> None:
        self._registrations.close()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if id(obj) in self._shared:
            return Address.get, (self._shared[id(obj)],)
        if kind is np.ndarray or kind is np.memmap:
            return (
                self.arrays.reduce(obj) if obj.size and not obj.dtype.hasobject else NotImplemented
            )
        if kind is np.int64 or kind is np.float64:  # Labels. NumPy's way takes three times as long.
            return kind, (int(obj) if kind is np.int64 else float(obj),)
        if kind is types.FunctionType or issubclass(kind, type):
            return self._reduce_code(obj)
        if kind is io.TextIOWrapper and not self._copies_files:  # cloudpickle would read it all.
            raise TypeError("cannot pickle an open file")
        if issubclass(kind, self._generator_types):
            if obj in GLOBAL_GENERATORS:
                return _global_generator, (GLOBAL_GENERATORS.index(obj),)
            self.generators.append(obj)
        return NotImplemented

    def _reduce_code(self, obj: Any) -> Any:
        if obj.__module__ not in self._seen_modules:
            self._seen_modules.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module and cannot_be_imported(module):
                cloudpickle.register_pickle_by_value(module)
                self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)
        recipe = super().reducer_override(obj)
        if isinstance(obj, type):
            self.classes[id(obj)] = obj
            match recipe:
                # Pickling an instance leaves this in its class, which is no change of the user's.
                case (_, _, (dict(members), _), *_):
                    members.pop("__slotnames__", None)
        return recipe


class _ReplyPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _id_in_parent:
            return _parent_class, (_id_in_parent[obj],)
        return super().reducer_override(obj)


def _global_generator(index: int) -> Any:
    return GLOBAL_GENERATORS[index]


def _parent_class(key: int) -> type:
    return _class_by_id[key]
