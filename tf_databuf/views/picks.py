"""Which rows of another snapshot a view has, in the forms of kernels/core/rows/pick.h."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private

# With one row kept in this many or more, a bit for each row takes half the memory of a list.
MASK_SPARSITY = 32
_WORDS_AT_ONCE = 1 << 16


class Array:
    """Integers that the kernels read in place."""

    def __init__(self, values: np.ndarray) -> None:
        self.digest = hashlib.sha256(values.data).hexdigest()
        with _tf_private.eager.eagerly(), tf.device("CPU"):
            self.tensor = tf.constant(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (np.asarray(self.tensor),)


@dataclasses.dataclass(frozen=True)
class Pick:
    """Takes `count` rows.

    Attributes:
        extent: how many rows of the source a pass in order goes over.
        form: what the kernels are told.
        array: the rows or the bits, for a form that has any.
    """

    count: int
    extent: int
    form: dict[str, Any]
    array: Array | None = None

    def as_range(self) -> range | None:
        if self.form["pick"] != "range":
            return None
        first, step = self.form["first"], self.form["step"]
        return range(first, first + step * self.count, step)


def of_range(rows: range) -> Pick:
    first, step = (rows.start, rows.step if len(rows) > 1 else 1) if rows else (0, 1)
    form = {"pick": "range", "first": first, "step": step, "count": len(rows)}
    return Pick(len(rows), len(rows) * abs(step), form)


def of_sample(total: int, count: int, seed: int, the_rest: bool) -> Pick:
    """`count` of `total` rows at random, or the others."""
    size = total - count if the_rest else count
    if size in (0, total):
        return of_range(range(size))
    return Pick(size, total, {"pick": "sample", "count": count, "seed": seed, "the_rest": the_rest})


def of_indices(indices: np.ndarray, total: int) -> Pick:
    """Ascending ones give what their mask gives. All are from 0 to `total` - 1."""
    count = len(indices)
    is_ascending = bool((indices[1:] > indices[:-1]).all())
    extent = int(indices[-1] - indices[0]) + 1 if count and is_ascending else count
    if is_ascending and extent == count:
        return of_range(range(indices[0], indices[-1] + 1) if count else range(0))
    if is_ascending and total <= count * MASK_SPARSITY:
        mask = np.zeros(total, bool)
        mask[indices] = True
        return Mask(total).extended(mask).pick()
    form = {"pick": "list", "ascending": is_ascending}
    return Pick(count, extent, form, Array(np.ascontiguousarray(indices, np.int64)))


class Mask:
    """Collects a bool for each of `total` rows, in a bit each."""

    def __init__(self, total: int) -> None:
        self._words = np.zeros(-(-total // 64), np.int64)
        self._total, self._done = total, 0
        self._count, self._first, self._last = 0, 0, -1

    def extended(self, flags: np.ndarray) -> "Mask":
        """Adds those of the next rows."""
        if count := int(np.count_nonzero(flags)):
            byte, bit = divmod(self._done, 8)
            shifted = np.concatenate([np.zeros(bit, bool), flags]) if bit else flags
            packed = np.packbits(shifted, bitorder="little")
            self._words.view(np.uint8)[byte : byte + len(packed)] |= packed
            self._first = self._first if self._count else self._done + int(flags.argmax())
            self._last = self._done + len(flags) - 1 - int(flags[::-1].argmax())
            self._count += count
        self._done += len(flags)
        return self

    def pick(self) -> Pick:
        extent = self._last + 1 - self._first
        if extent == self._count:
            return of_range(range(self._first, self._last + 1))
        if self._total <= self._count * MASK_SPARSITY:
            return Pick(self._count, extent, {"pick": "mask"}, Array(self._words))
        found = []
        for start in range(0, len(self._words), _WORDS_AT_ONCE):
            some = self._words[start : start + _WORDS_AT_ONCE].view(np.uint8)
            found.append(np.flatnonzero(np.unpackbits(some, bitorder="little")) + 64 * start)
        return of_indices(np.concatenate(found), self._total)
