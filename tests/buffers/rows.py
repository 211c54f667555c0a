"""Rows whose every field tells which row it belongs to."""

import numpy as np
import scipy.stats
import tensorflow as tf

SPEC = {
    "id": tf.TensorSpec([], tf.int64),
    "obs": tf.TensorSpec([2, 3], tf.float32),
    "info": (tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.bool)),
}


def rows(ids):
    ids = np.asarray(ids, np.int64)
    text = np.array([b"row\0%d" % i * (i % 7) for i in ids.flat], object).reshape(ids.shape)
    obs = (ids[..., None, None] + np.arange(6).reshape(2, 3)).astype(np.float32)
    return {"id": ids, "obs": obs, "info": (text, ids % 2 == 1)}


def ids_of(batch):
    """The ids in `batch`, after checking that all fields agree on them."""
    ids = np.asarray(batch["id"])
    tf.nest.map_structure(np.testing.assert_array_equal, batch, rows(ids))
    return ids.tolist()


def assert_drawn_in_proportion(drawn, shares):
    """A chi-square test that `drawn` holds the keys of `shares`, in proportion to their values."""
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == sorted(shares)
    expected = np.array([shares[value] for value in values], float)
    assert scipy.stats.chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 1e-3
