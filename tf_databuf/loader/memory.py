"""Shared memory without a name: the kernel frees it when the last process lets go of it."""

import ctypes
import io
import mmap
import os
import tempfile
import weakref
from typing import Any, ClassVar

import numpy as np

_ALIGNMENT = 64  # TensorFlow aborts on a tensor that is aligned to less.

# The mmap module would hold a descriptor for each batch that the user holds.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]

_MFD_CLOEXEC = 1


def align(size: int) -> int:
    return size + -size % _ALIGNMENT


def private_memory(size: int) -> np.ndarray:
    """`size` aligned bytes of the ordinary heap."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _ALIGNMENT
    return memory[start : start + size]


def private_copy(data: bytes | memoryview) -> np.ndarray:
    memory = private_memory(len(data))
    memory.data[:] = data
    return memory


def is_equal(first: Any, second: Any) -> bool:
    """Compares two buffers' bytes. A memoryview would take twenty times as long."""
    a, b = np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)
    return a.size == b.size and not _libc.memcmp(a.ctypes.data, b.ctypes.data, a.size)


def anonymous_file(size: int = 0) -> io.BufferedRandom:
    """A file in memory, which doesn't count against the size of /dev/shm."""
    # Python has this function only if it was built against a C library that has, unlike conda's.
    if hasattr(_libc, "memfd_create"):
        if (descriptor := _libc.memfd_create(b"tf_databuf", _MFD_CLOEXEC)) < 0:
            raise _last_error("Can't make a file in memory")
        file = os.fdopen(descriptor, "w+b")
    else:  # Before glibc 2.27.
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(size)
    return file


def _last_error(what: str) -> OSError:
    code = ctypes.get_errno()
    return OSError(code, f"{what}: {os.strerror(code)}")


class Segment:
    """A mapping of a whole file, which lasts as long as this object or a view of it."""

    mapped: ClassVar["weakref.WeakSet[Segment]"] = weakref.WeakSet()

    def __init__(self, descriptor: int, flags: int = mmap.MAP_SHARED) -> None:
        self.size = os.fstat(descriptor).st_size
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        self.address = _libc.mmap(None, self.size, protection, flags, descriptor, 0)
        if self.address == -1:
            raise _last_error(f"Can't map {self.size} bytes of memory")
        # Tensors may still be read while the interpreter shuts down.
        weakref.finalize(self, _libc.munmap, self.address, self.size).atexit = False
        Segment.mapped.add(self)

    def view(self, size: int | None = None) -> np.ndarray:
        """The first `size` bytes. The array's `base` dies with the last array made from it."""
        return np.asarray(_View(self, self.size if size is None else size))


class _View:
    def __init__(self, segment: Segment, size: int) -> None:
        self._segment = segment
        self.__array_interface__ = {
            "version": 3,
            "data": (segment.address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
