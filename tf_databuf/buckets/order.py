"""The kernels' shuffle order, for NumPy arrays."""

import numpy as np

from tf_databuf._native import load_ops
from tf_databuf.checks import integer


def valid_seed(seed: int) -> int:
    return integer("seed", seed)


def permute(positions: np.ndarray, size: int, seed: int, stream: int) -> np.ndarray:
    """What stands at `positions` in a shuffle of range(size). Each stream has its own."""
    return load_ops().databuf_permute(positions.astype(np.int64), size, seed, stream).numpy()


def permutation(size: int, seed: int, stream: int) -> np.ndarray:
    return permute(np.arange(size), size, seed, stream)


def derive_seed(seed: int, stream: int) -> int:
    """A seed whose shuffles are independent of those of `seed` and of its other streams."""
    return int(permute(np.zeros(1), 2**62, seed, stream)[0])


def filled_up(rows: np.ndarray, batch_size: int) -> np.ndarray:
    """`rows`, continued from their start up to a multiple of `batch_size`."""
    return np.resize(rows, len(rows) + -len(rows) % batch_size)
