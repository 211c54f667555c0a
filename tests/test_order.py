import pytest
import tensorflow as tf

import tf_databuf as tdb


def test_shuffle_order_never_changes():
    permute = tdb.load_ops().databuf_permute
    assert permute(range(10), 10, seed=0, epoch=0).numpy().tolist() == [
        0,
        8,
        9,
        6,
        5,
        7,
        4,
        3,
        2,
        1,
    ]
    assert permute(range(4), 10**10, seed=7, epoch=3).numpy().tolist() == [
        1171028913,
        7852543538,
        9434930390,
        8619390223,
    ]


@pytest.mark.parametrize(("positions", "size"), [([3], 3), ([-1], 3), ([], -1), ([0], [3])])
def test_impossible_positions_are_refused(positions, size):
    with pytest.raises(tf.errors.InvalidArgumentError):
        tdb.load_ops().databuf_permute(positions, size, seed=0, epoch=0)
