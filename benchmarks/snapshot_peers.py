"""Other ways to read a workload in a fully shuffled order, each tuned as its own guide advises.

Each function stores the rows, and gives a function that reads one epoch.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.workloads import Workload, drain

Epoch = Callable[[], object]
Rows = dict[str, np.ndarray | list[np.ndarray]]  # A list where rows differ in length.


def in_memory_cache(workload: Workload, rows: tf.data.Dataset) -> Epoch:
    cached = rows.cache()
    drain(cached.batch(1024) if not workload.padded else cached.padded_batch(1024))
    batches = workload.batched(cached.shuffle(len(rows)))
    return lambda: drain(batches)


def tfrecord(workload: Workload, spec: dict, examples: list[bytes], folder: Path) -> Epoch:
    """A shuffle buffer as large as the data, which is what makes TFRecord's shuffle a full one."""
    path = str(folder / "rows.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for example in examples:
            writer.write(example)
    records = tf.data.TFRecordDataset(path, buffer_size=8 << 20).shuffle(len(examples))
    batches = records.batch(workload.batch_size).map(
        _parser(spec), num_parallel_calls=tf.data.AUTOTUNE
    )
    return lambda: drain(batches)


def array_record(workload: Workload, spec: dict, examples: list[bytes], folder: Path) -> Epoch:
    """One record to a chunk, no compression, and many indices to a call."""
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    path = str(folder / "rows.array_record")
    writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
    for example in examples:
        writer.write(example)
    writer.close()
    reader = ArrayRecordReader(path, "readahead_buffer_size:0")
    count = len(examples)

    def read(indices: np.ndarray) -> np.ndarray:
        return np.array(reader.read(indices.tolist()), object)

    order = tf.data.Dataset.from_tensors(0).flat_map(
        lambda _: _index_batches(count, workload.batch_size)
    )
    batches = order.map(
        lambda indices: _parser(spec)(
            tf.ensure_shape(tf.numpy_function(read, [indices], tf.string), [None])
        ),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    return lambda: drain(batches)


def numpy_take(workload: Workload, rows: Rows, folder: Path) -> Epoch:
    """The limit for rows of one size: no checksums, no tensors and no tf.data."""
    columns = []
    for name, values in rows.items():
        np.save(folder / f"{name}.npy", values)
        columns.append(np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")))
    random = np.random.default_rng(0)

    def epoch() -> None:
        order = random.permutation(len(columns[0]))
        for start in range(0, len(order), workload.batch_size):
            indices = order[start : start + workload.batch_size]
            for column in columns:
                column.take(indices, axis=0)

    return epoch


def to_examples(rows: Rows) -> list[bytes]:
    """Images as raw bytes, which parse fastest, and the rest as lists of numbers."""
    example, examples = tf.train.Example(), []
    features = {name: example.features.feature[name] for name in rows}
    for row in zip(*rows.values(), strict=True):
        for feature, value in zip(features.values(), row, strict=True):
            if value.dtype == np.uint8:
                feature.bytes_list.value[:] = [value.tobytes()]
            else:
                numbers = feature.float_list if value.dtype.kind == "f" else feature.int64_list
                numbers.value[:] = value.tolist() if value.ndim else [value.item()]
        examples.append(example.SerializeToString())
    return examples


def _index_batches(count: int, batch_size: int) -> tf.data.Dataset:
    order = tf.random.shuffle(tf.range(count))
    return tf.data.Dataset.range(math.ceil(count / batch_size)).map(
        lambda step: order[step * batch_size : (step + 1) * batch_size]
    )


def _parser(spec: dict[str, tf.TensorSpec]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    def feature(column: tf.TensorSpec) -> object:
        if column.dtype == tf.uint8:
            return tf.io.FixedLenFeature([], tf.string)
        dtype = tf.float32 if column.dtype.is_floating else tf.int64
        if column.shape.is_fully_defined():
            return tf.io.FixedLenFeature(column.shape, dtype)
        return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)

    def restore(column: tf.TensorSpec, parsed: tf.Tensor) -> tf.Tensor:
        if column.dtype == tf.uint8:
            return tf.reshape(tf.io.decode_raw(parsed, tf.uint8), [-1, *column.shape])
        return tf.cast(parsed, column.dtype)

    features = {name: feature(column) for name, column in spec.items()}
    return lambda records: tf.nest.map_structure(
        restore, spec, tf.io.parse_example(records, features)
    )
