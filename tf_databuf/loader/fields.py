"""One leaf of a batch: its type and shape, worked out before its values are copied anywhere."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_TEXT = (str, bytes)
_NUMBERS = (bool, int, float, complex)
_NUMERIC_CODES = frozenset("?bBhHiIlLqQefdFD")
_NUMERIC_DTYPES = frozenset(map(np.dtype, _NUMERIC_CODES))
_MAX_RANK = 32


class Field:
    """The values that the samples of a batch have at one place, ready to be stacked."""

    def __init__(self, name: str, values: Sequence[Any], labels: Sequence[int]) -> None:
        """`labels` are the numbers by which errors refer to the samples."""
        if set(map(type, values)).issubset(_NUMBERS):
            self._parts = [_to_array(name, list(values))]
            self.shape, self.dtype = self._parts[0].shape, self._parts[0].dtype
            return

        arrays = [v if type(v) is np.ndarray else _to_array(name, v) for v in values]
        if len({array.shape for array in arrays}) > 1:
            odd = next(i for i, array in enumerate(arrays) if array.shape != arrays[0].shape)
            raise ValueError(
                f"{name} has shape {arrays[0].shape} in sample {labels[0]}, but "
                f"{arrays[odd].shape} in sample {labels[odd]}. Pad them in a collate_fn."
            )
        self.shape = (len(arrays), *arrays[0].shape)
        self.dtype = _common_dtype(name, {array.dtype for array in arrays})
        if self.dtype.hasobject:
            arrays = [_encode(name, array) for array in arrays]
        self._parts = arrays if arrays[0].ndim else [np.array([a[()] for a in arrays], self.dtype)]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_plain(self) -> bool:
        """Whether the values are numbers of a type that DLPack can describe."""
        return self.dtype.char in _NUMERIC_CODES

    @property
    def first(self) -> np.ndarray:
        return self._parts[0]

    def move_strays(self, memory: np.ndarray, offset: int | None) -> None:
        """Takes values out of `memory`, unless they lie where a field at `offset` has them."""
        for row, part in enumerate(self._parts):
            if np.may_share_memory(part, memory):
                found = part.ctypes.data - memory.ctypes.data - row * part.nbytes
                if found != offset or part.dtype != self.dtype:
                    self._parts[row] = part.copy()

    def unstack(self) -> None:
        """Drops the leading axis of a field of one value that is a batch already."""
        self.shape = self.shape[1:]

    def drop_rows(self) -> None:
        if self.shape:
            self.shape = (0, *self.shape[1:])

    def write(self, out: np.ndarray) -> np.ndarray:
        """Fills and returns `out`, a contiguous array of the field's shape and type."""
        if out.size:  # NumPy skips a value that is at its place already.
            np.concatenate(self._parts, out=out.reshape(-1, *self._parts[0].shape[1:]))
        return out


def flat_fields(name: str, values: Sequence[Any], labels: Sequence[int]) -> list[Field]:
    """The two parts of a `Flat`."""
    if set(map(type, values)).issubset(_NUMBERS):
        return [
            Field(name, values, labels),
            Field(name, [np.zeros(0, np.int64)] * len(values), labels),
        ]
    arrays = [v if type(v) is np.ndarray else _to_array(name, v) for v in values]
    if odd := [i for i, array in enumerate(arrays) if array.ndim != arrays[0].ndim]:
        raise ValueError(
            f"{name} has shape {arrays[0].shape} in sample {labels[0]}, but {arrays[odd[0]].shape} "
            f"in sample {labels[odd[0]]}. Give them the same number of dimensions."
        )
    filled = [array.reshape(-1) for array in arrays if array.size] or [arrays[0].reshape(-1)]
    dtype = _common_dtype(name, {array.dtype for array in filled})
    joined = Field(name, [np.concatenate(filled, dtype=dtype)], labels)
    shapes = Field(name, [np.array([array.shape for array in arrays], np.int64)], labels)
    joined.unstack()
    shapes.unstack()
    return [joined, shapes]


def is_array_like(values: list[Any]) -> bool:
    """Whether a list holds only numbers or only strings, either itself or in rows."""
    kinds = _kinds_in(values)
    if {list} < set(map(type, values)):  # As in [features, label].
        return False
    return all(issubclass(kind, _TEXT) for kind in kinds) or all(
        issubclass(kind, (*_NUMBERS, np.number, np.bool_)) for kind in kinds
    )


def _kinds_in(values: list[Any], rank: int = 1) -> set[type]:
    if rank > _MAX_RANK:
        raise ValueError(f"Lists are nested more than {_MAX_RANK} deep.")
    kinds: set[type] = set(map(type, values))
    if list in kinds:
        kinds.remove(list)
        kinds.update(*(_kinds_in(value, rank + 1) for value in values if type(value) is list))
    return kinds


def _to_array(name: str, value: Any) -> np.ndarray:
    kinds = _kinds_in(value) if isinstance(value, list) else {type(value)}
    dtype: Any = None
    if kinds and all(issubclass(kind, _TEXT) for kind in kinds):
        dtype = object  # NumPy's own string types drop trailing zero bytes.
    elif kinds.issubset((bool, int, float)) and kinds != {bool}:
        dtype = np.float32 if float in kinds else np.int64
    try:
        return np.asarray(value, dtype)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{name} can't be made an array: {error}") from None


def _common_dtype(name: str, dtypes: set[np.dtype]) -> np.dtype:
    if len(dtypes) == 1 and dtypes <= _NUMERIC_DTYPES:
        return dtypes.pop()
    if all(dtype.kind in "OSUT" for dtype in dtypes):
        return np.dtype(object)
    if all(dtype.char in _NUMERIC_CODES or dtype.name == "bfloat16" for dtype in dtypes):
        return np.result_type(*dtypes).newbyteorder("=")
    found = " and ".join(sorted(map(str, dtypes)))
    raise TypeError(f"{name} holds {found}, but a tensor holds either numbers or strings.")


def _encode(name: str, array: np.ndarray) -> np.ndarray:
    encoded = np.empty(array.size, object)
    for i, value in enumerate(array.ravel().tolist()):
        if not isinstance(value, _TEXT):
            raise TypeError(
                f"{name} holds a {type(value).__name__}, but a sample is a nest of tuples, lists "
                "and dicts with numeric arrays, numbers and strings in it."
            )
        encoded[i] = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return encoded.reshape(array.shape)
