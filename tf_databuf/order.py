"""The kernels' shuffle, of which a seed has another for each stream, and their sharing of steps."""

import numpy as np

from tf_databuf._native import load_ops


def permute(positions: np.ndarray, size: int, seed: int, stream: int) -> np.ndarray:
    """What stands at `positions` in a shuffle of range(size)."""
    return load_ops().databuf_permute(np.asarray(positions, np.int64), size, seed, stream).numpy()


def permutation(size: int, seed: int, stream: int) -> np.ndarray:
    return permute(np.arange(size), size, seed, stream)


def shares(steps: range, size: int, shard_index: int, num_shards: int) -> list[range]:
    """One shard's positions in each of these steps, in an epoch of `size` positions."""
    if num_shards == 1:  # There is nothing to share, and so no need to load the kernels.
        return [range(start, min(start + steps.step, size)) for start in steps]
    first, count = load_ops().databuf_share_steps(
        np.array(steps, np.int64), size, steps.step // num_shards, shard_index, num_shards
    )
    return list(map(range, first.numpy().tolist(), (first.numpy() + count.numpy()).tolist()))


def derive_seed(seed: int, stream: int) -> int:
    """A seed whose shuffles are independent of those of `seed` and of its other streams."""
    return int(permute(np.zeros(1), 2**62, seed, stream)[0])
