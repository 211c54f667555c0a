"""Rows as plain Python, and tables to store."""

import numpy as np
import pyarrow as pa
import tensorflow as tf


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    return np.asarray(value.numpy(), object if value.dtype == tf.string else None).tolist()


def rows_in(snap):
    return [plain(snap[i]) for i in range(len(snap))]


def columns(count, start=0):
    """Of each kind that every way in can give."""
    numbers = np.arange(start, start + count)
    return {
        "id": numbers * 1000,
        "point": np.stack([numbers, -numbers], 1).astype(np.float32),
        "city": [f"city {i % 5}" for i in numbers],
        "tokens": [np.arange(i % 4, dtype=np.int32) + np.int32(i) for i in numbers],
    }


def table(count, start=0):
    data = columns(count, start)
    data["point"] = pa.FixedSizeListArray.from_arrays(data["point"].ravel(), 2)
    return pa.table(data)


def stream(whole, rows=3):
    return pa.RecordBatchReader.from_batches(whole.schema, iter(whole.to_batches(rows)))
