"""Memory for the copies that a save writes behind the training."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private

_MIN_BYTES = 64 << 10
_ALIGNMENT = 64  # TensorFlow aborts on less.
_DTYPES = {
    *(tf.bfloat16, tf.float16, tf.float32, tf.float64, tf.complex64, tf.complex128),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
}


def copy_of(tensor: tf.Tensor) -> tf.Tensor:
    """In memory of its own. A variant, such as an iterator's state, never changes."""
    return tensor if tensor.dtype == tf.variant else tf.raw_ops.DeepCopy(x=tensor)


class Staging:
    """Keeps its memory from save to save: fresh pages take several times as long as the copy."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def copies(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Of CPU tensors. The next call overwrites them."""
        pairs = zip(tensors, self.rooms(list(map(_size, tensors))), strict=True)
        return [_copy_into(room, each) if room.size else copy_of(each) for each, room in pairs]

    def rooms(self, sizes: Sequence[int]) -> list[np.ndarray]:
        """So many bytes each, aligned for a tensor. The next call gives the same memory."""
        needed = sum(sizes) + _ALIGNMENT * (len(sizes) + 1)
        if not needed <= len(self._memory) <= 2 * needed:
            self._memory = np.empty(needed + needed // 8, np.uint8)  # Untouched pages are free.
        start, rooms = -self._memory.ctypes.data % _ALIGNMENT, []
        for size in sizes:
            rooms.append(self._memory[start : start + size])
            start += size + -size % _ALIGNMENT
        return rooms


def _size(tensor: tf.Tensor) -> int:
    """0 for one that gets memory of its own."""
    size = tensor.shape.num_elements() * tensor.dtype.size if tensor.dtype in _DTYPES else 0
    return size if size >= _MIN_BYTES else 0


def _copy_into(room: np.ndarray, tensor: tf.Tensor) -> tf.Tensor:
    room[:] = _tf_private.eager.array_over(tensor).reshape(-1).view(np.uint8)
    width = tensor.dtype.size
    shaped = room.reshape([*tensor.shape, width] if width > 1 else list(tensor.shape))
    return tf.bitcast(tf.experimental.dlpack.from_dlpack(shaped.__dlpack__()), tensor.dtype)
