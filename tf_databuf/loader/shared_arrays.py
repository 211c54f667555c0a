"""Pickles an array so that all workers read the same memory: a file's, or the shipment's."""

import bisect
import functools
import os
import pickle
import weakref
from typing import Any

import numpy as np

# Smaller arrays lie side by side in one buffer, since a dataset may have one for each sample.
_SMALL_BYTES = 32 << 10
_SMALL_ALIGNMENT = 16

# By the id of a live memory map, the file that it was found to map.
_mapped_files: dict[int, tuple[int, int]] = {}


class ArrayReducer:
    """Serves one pickle, which begins with `heap`. Its buffer stands for `small`, end to end."""

    def __init__(self) -> None:
        self.heap = _Call(np.frombuffer, pickle.PickleBuffer(bytearray(1)), "u1")
        self.small: list[Any] = [bytes(_SMALL_ALIGNMENT)]
        self._size = _SMALL_ALIGNMENT
        self._files: dict[int, tuple[np.memmap, _Call | None]] = {}

    def reduce(self, array: np.ndarray) -> Any:
        """NumPy would put a strided or file-backed array into the pickle, for each to copy."""
        root: Any = array
        while hasattr(root.base, "base"):  # NumPy's stride tricks put other objects in the chain.
            root = root.base
        if isinstance(root, np.memmap) and (file := self._file_of(root)):
            offset = root.offset + array.ctypes.data - root.ctypes.data
            return np.ndarray, (array.shape, array.dtype, file, offset, array.strides)
        size, dtype = array.nbytes, array.dtype
        if size >= _SMALL_BYTES or dtype.kind not in "biufcSU" or not array.flags.c_contiguous:
            return _reduce_alone(np.asarray(array))
        offset, padding = self._size, -size % _SMALL_ALIGNMENT
        self.small.append(array)
        if padding:
            self.small.append(bytes(padding))
        self._size += size + padding
        return np.ndarray, (array.shape, dtype, self.heap, offset)

    def _file_of(self, root: np.memmap) -> "_Call | None":
        if id(root) not in self._files:
            identity = self._identify(root)
            mode = "r" if root.mode == "r" else "r+"
            file = identity and _Call(_map_file, os.fspath(root.filename or ""), mode, identity)
            self._files[id(root)] = root, file
        return self._files[id(root)][1]

    def _identify(self, root: np.memmap) -> tuple[int, int] | None:
        """The identity of the file under `root`'s name, if that is still the one that it maps."""
        if root.mode == "c" or not root.filename or not os.path.isfile(root.filename):
            return None
        identity = _identity(os.stat(root.filename))
        if id(root) not in _mapped_files:
            mappings = self._mappings
            index = bisect.bisect(mappings, root.ctypes.data, key=lambda mapping: mapping[0])
            _, inode, name = mappings[index - 1]
            # Either will do: overlay file systems list other inodes, and hard links other names.
            if inode != identity[1] and name != os.path.realpath(root.filename):
                return None
            _mapped_files[id(root)] = identity
            weakref.finalize(root, _mapped_files.pop, id(root), None)
        return identity if _mapped_files[id(root)] == identity else None

    @functools.cached_property
    def _mappings(self) -> list[tuple[int, int, str]]:
        """Each one's address, inode and file name. The kernel marks the name of a deleted file."""
        with open("/proc/self/maps", errors="surrogateescape") as lines:
            rows = [line.rstrip("\n").split(maxsplit=5) for line in lines]
        return [(int(row[0].partition("-")[0], 16), int(row[4]), row[-1]) for row in rows]


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> Any:
        return self._recipe


def _reduce_alone(array: np.ndarray) -> Any:
    if array.flags.forc:
        return array.__reduce_ex__(5)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    extent = sum(map(abs, reaches)) + array.itemsize
    if extent >= array.nbytes:
        return array.copy().__reduce_ex__(5)
    # Elements overlap, as sliding windows do, so a copy would be larger than the memory behind it.
    lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    memory = np.lib.stride_tricks.as_strided(lowest.view(np.uint8), (extent,), (1,))
    offset = array.ctypes.data - lowest.ctypes.data
    return np.ndarray, (array.shape, array.dtype, memory, offset, array.strides)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _map_file(path: str, mode: Any, identity: tuple[int, int]) -> np.memmap:
    with open(path, mode + "b") as file:
        if _identity(os.fstat(file.fileno())) != identity:
            raise OSError(
                f"{path} was replaced during the epoch, and the dataset maps the file that was "
                "there before. Try again, and the workers get a copy of that."
            )
        return np.memmap(file, mode=mode)
