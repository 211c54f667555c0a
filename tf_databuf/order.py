"""The kernels' shuffle order, for NumPy arrays. A seed has another shuffle for each stream."""

import numpy as np

from tf_databuf._native import load_ops


def permute(positions: np.ndarray, size: int, seed: int, stream: int) -> np.ndarray:
    """What stands at `positions` in a shuffle of range(size)."""
    return load_ops().databuf_permute(np.asarray(positions, np.int64), size, seed, stream).numpy()


def permutation(size: int, seed: int, stream: int) -> np.ndarray:
    return permute(np.arange(size), size, seed, stream)


def derive_seed(seed: int, stream: int) -> int:
    """A seed whose shuffles are independent of those of `seed` and of its other streams."""
    return int(permute(np.zeros(1), 2**62, seed, stream)[0])
