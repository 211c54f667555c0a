"""Pickles the user's code and data for the workers, and their replies for the parent.

A shipment is one file in memory: the contents of all arrays, the pickle, and a table of where
these lie. Workers map it copy-on-write, so all of them read the same pages.
"""

import contextlib
import io
import mmap
import pickle
import struct
import sys
import types
import weakref
from typing import Any

import cloudpickle
import numpy as np

from tf_databuf.loader.memory import Segment, align, anonymous_file
from tf_databuf.loader.shared_arrays import reduce_array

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
            return reduce_array(obj)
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
