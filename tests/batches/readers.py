"""Everything that has `batches`, and the comparison with what its `dataset` gives."""

import itertools
import types

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf.batches.values import Ragged, Sparse

ROWS = 50


def documents():
    return tf.data.Dataset.range(ROWS).map(
        lambda i: {"i": i, "ids": tf.range(1 + i % 7) + i, "text": tf.strings.as_string(i)}
    )


def buckets(snap):
    def dataset(batch_size, shuffle=True, **arguments):
        return tdb.bucketed(snap, "ids", 24, **arguments)

    return types.SimpleNamespace(
        dataset=dataset, batches=lambda *given, **named: dataset(*given, **named).batches()
    )


KINDS = {
    "snapshot": lambda snap: snap,
    "view": lambda snap: tdb.concat([snap.select(slice(30)), snap.select([44, 41, 48])]),
    "packed": lambda snap: tdb.pack(snap, 8, eos=0),
    "mixture": lambda snap: tdb.mix({"a": snap, "b": snap.select(slice(9))}, num_rows=40),
    "buckets": buckets,
}


def described(value):
    """A batch of tensors or of arrays, in one form that `==` compares whole."""
    if isinstance(value, Ragged | tf.RaggedTensor):
        return "ragged", described(value.values), described(value.row_splits)
    if isinstance(value, Sparse | tf.SparseTensor):
        return "sparse", *map(described, (value.indices, value.values, value.dense_shape))
    if isinstance(value, dict):
        return type(value), [(key, described(each)) for key, each in value.items()]
    if isinstance(value, tuple):
        return type(value).__name__, *map(described, value)
    if isinstance(value, tf.Tensor):
        value = np.asarray(value.numpy(), value.dtype.as_numpy_dtype)
    return None if value is None else (value.dtype, value.shape, value.tolist())


def read(batches, steps=None):
    return [described(batch) for batch in itertools.islice(batches, steps)]


def assert_same(source, *arguments, steps=None, **named):
    ours = list(itertools.islice(source.batches(*arguments, **named), steps))
    assert ours and read(ours) == read(source.dataset(*arguments, **named), steps)
    for leaf in tf.nest.flatten(ours):
        assert leaf is None or (type(leaf) is np.ndarray and leaf.flags.writeable)
