"""Pickles the user's code and data for the workers, and their replies for the parent.

A shipment is one file in memory: the contents of all arrays, the pickle, and a table of where
these lie. Workers map it copy-on-write, so all of them read the same pages.
"""

import contextlib
import functools
import io
import mmap
import os
import pickle
import struct
import sys
import types
import weakref
from typing import Any

import cloudpickle
import numpy as np

from tf_databuf.loader.memory import Segment, align, anonymous_file

_TRAILER = struct.Struct("<Q")  # Where the table begins.

# Replies name the parent's classes by id. If one came back by value, cloudpickle would replace
# its methods in the parent with copies that no longer see their module's globals.
_class_by_id: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_id_in_parent: dict[type, int] = {}


def ship(source: Any) -> io.BufferedRandom:
    """A file from which `unpack` makes a copy of `source`."""
    file, stream, spans = anonymous_file(), io.BytesIO(), []

    def append(buffer: pickle.PickleBuffer) -> None:
        start = file.tell()
        end = start + file.write(buffer.raw())
        file.write(bytes(align(end) - end))
        spans.append((start, end))

    try:
        with contextlib.closing(_SourcePickler(stream, append)) as pickler:
            pickler.dump(sys.argv)
            pickler.dump(source)
            pickler.dump(dict(pickler.classes))
        append(pickle.PickleBuffer(stream.getbuffer()))
        table_start = file.tell()
        file.write(pickle.dumps(spans) + _TRAILER.pack(table_start))
        file.flush()
    except BaseException:
        file.close()
        raise
    _class_by_id.update(pickler.classes)
    # The classes must outlast the file, even if a notebook defines them anew.
    weakref.finalize(file, pickler.classes.clear)
    return file


def unpack(descriptor: int) -> Any:
    """Called once in each worker."""
    memory = Segment(descriptor, mmap.MAP_PRIVATE).view().data
    (table_start,) = _TRAILER.unpack(memory[-_TRAILER.size :])
    *buffers, stream = (memory[start:end] for start, end in pickle.loads(memory[table_start:]))
    unpickler = pickle.Unpickler(io.BytesIO(stream), buffers=buffers)
    sys.argv = unpickler.load()
    source = unpickler.load()
    _id_in_parent.update({cls: key for key, cls in unpickler.load().items()})
    return source


def dump_reply(reply: Any) -> bytes:
    stream = io.BytesIO()
    _ReplyPickler(stream, protocol=5).dump(reply)
    return stream.getvalue()


class _SourcePickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, buffer_callback: Any) -> None:
        super().__init__(stream, protocol=5, buffer_callback=buffer_callback)
        self.classes: dict[int, type] = {}
        self._seen_modules = set(cloudpickle.list_registry_pickle_by_value())
        self._registrations = contextlib.ExitStack()

    def close(self) -> None:
        self._registrations.close()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, types.FunctionType)) and obj.__module__ not in self._seen_modules:
            self._seen_modules.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module and _cannot_be_imported(module):
                cloudpickle.register_pickle_by_value(module)
                self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)
        if isinstance(obj, type):
            self.classes[id(obj)] = obj
        elif type(obj) in (np.ndarray, np.memmap) and obj.size and not obj.dtype.hasobject:
            return _reduce_array(obj)
        return super().reducer_override(obj)


class _ReplyPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _id_in_parent:
            return _parent_class, (_id_in_parent[obj],)
        return super().reducer_override(obj)


def _cannot_be_imported(module: types.ModuleType) -> bool:
    """True of a file that was loaded by its path, and of a script in a multiprocessing child."""
    if not str(getattr(module, "__file__", "")).endswith(".py") or module.__name__ == "__main__":
        return False
    package = module.__name__.partition(".")[0]
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return not any(finder.find_spec(package, None) for finder in finders)


def _parent_class(key: int) -> type:
    return _class_by_id[key]


def _reduce_array(array: np.ndarray) -> Any:
    """NumPy itself would put a strided or file-backed array into the pickle, for each to copy."""
    root: Any = array
    while hasattr(root.base, "base"):  # NumPy's stride tricks put other objects in the chain.
        root = root.base
    if isinstance(root, np.memmap) and root.mode != "c" and os.path.isfile(root.filename or ""):
        offset = root.offset + array.ctypes.data - root.ctypes.data
        mode = "r+" if array.flags.writeable else "r"
        return _map_array, (root.filename, mode, array.shape, array.dtype, offset, array.strides)
    plain = np.asarray(array)
    if plain.flags.forc:
        return plain.__reduce_ex__(5)
    reaches = [(size - 1) * stride for size, stride in zip(plain.shape, plain.strides, strict=True)]
    extent = sum(map(abs, reaches)) + plain.itemsize
    if extent >= plain.nbytes:
        return plain.copy().__reduce_ex__(5)
    # Elements overlap, as sliding windows do, so a copy would be larger than the memory behind it.
    lowest = plain[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    memory = np.lib.stride_tricks.as_strided(lowest.view(np.uint8), (extent,), (1,))
    offset = plain.ctypes.data - lowest.ctypes.data
    return np.ndarray, (plain.shape, plain.dtype, memory, offset, plain.strides)


def _map_array(
    path: str, mode: str, shape: Any, dtype: np.dtype, offset: int, strides: Any
) -> np.ndarray:
    return np.ndarray(shape, dtype, _map_file(path, mode), offset, strides)


@functools.cache
def _map_file(path: str, mode: Any) -> np.memmap:
    return np.memmap(path, mode=mode)
