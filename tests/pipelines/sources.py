"""The sources of generated pipelines. Each yields at most `size` int64 scalars."""

import functools
import itertools

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

import tf_databuf as tdb

Dataset = tf.data.Dataset
SOURCES = {}

# On both sides of a state's chunk of 512 items, of a block of wide rows, and of 2**16.
_LARGE = [300, 505, 512, 513, 520, 1000, 1030]
_HUGE = [8191, 8193, 65535, 65537, 100_000]
small = st.integers(1, 9)
sizes = st.sampled_from([*range(1, 41), *_LARGE])
row_counts = st.sampled_from([0, *range(1, 61), *range(1, 61), *_LARGE * 3, *_HUGE])
seeds = st.integers(1, 99)
flags = st.booleans()


def source(*arguments):
    """Registers `function(files, size, *arguments)`."""

    def register(function):
        SOURCES[function.__name__] = function, arguments
        return function

    return register


class Files:
    """The stored rows that sources read. They never change, so all cases share them."""

    def __init__(self, folder):
        self.folder = folder
        self.snapshot = functools.cache(self._snapshot)

    def _snapshot(self, size, function=None):
        rows = Dataset.range(size)
        return tdb.materialize(rows.map(function) if function else rows, self.folder / "snapshots")

    def written(self, name, size, write):
        """Three files, over which `write(path, numbers)` has spread the numbers."""
        paths = [self.folder / f"{name}-{size}-{part}" for part in range(3)]
        for path, numbers in zip(paths, np.array_split(np.arange(size), 3), strict=True):
            if not path.exists():
                write(path, numbers)
        return list(map(str, paths))

    def lines(self, size):
        return self.written("text", size, lambda path, numbers: np.savetxt(path, numbers, "%07d"))


def sequence(x):
    return tf.fill([x % 5 + 1], x)


def widen(x):
    """A block holds 8,192 such rows."""
    return tf.fill([16], x)


def number(text):
    return tf.strings.to_number(text, tf.int64)


@source()
def numbers(files, size):
    return Dataset.range(size)


@source()
def slices(files, size):
    return Dataset.from_tensor_slices(np.arange(size))


@source()
def one_tensor(files, size):
    return Dataset.from_tensors(np.arange(size)).unbatch()


@source()
def a_list(files, size):
    return tf.data.experimental.from_list([*np.arange(min(size, 20) + 1)]).skip(1)


@source()
def sparse_slices(files, size):
    values = tf.sparse.from_dense(np.arange(1, size + 2)[:, None])
    rows = tf.compat.v1.data.Dataset.from_sparse_tensor_slices(values)
    return rows.skip(1).map(lambda _, values, shape: values[0])


@source(seeds, flags)
def random(files, size, seed, again):
    return Dataset.random(seed, rerandomize_each_iteration=again).take(size)


@source(seeds, flags)
def global_shuffle(files, size, seed, again):
    if not hasattr(Dataset, "global_shuffle"):
        from tensorflow.python.data.experimental.ops import global_shuffle_op

        return global_shuffle_op._global_shuffle(Dataset.range(size + 1), seed, again).skip(1)
    return Dataset.range(size + 1).global_shuffle(seed, again).skip(1)


@source(st.sampled_from([None, 2]))
def text_lines(files, size, parallel):
    return tf.data.TextLineDataset(files.lines(size), num_parallel_reads=parallel).map(number)


@source(seeds)
def listed_files(files, size, seed):
    names = Dataset.list_files(files.lines(size), seed=seed)
    return names.interleave(tf.data.TextLineDataset, cycle_length=2).map(number)


@source(flags)
def csv(files, size, header):
    rows = tf.data.experimental.CsvDataset(files.lines(size + 3), [tf.int64], header=header)
    return rows.map(lambda x: x).skip(0 if header else 3)


@source()
def fixed_length(files, size):
    return tf.data.FixedLengthRecordDataset(files.lines(size), 8).map(number)


@source(flags)
def examples(files, size, zipped):
    compression = "GZIP" if zipped else ""

    def write(path, numbers):
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for each in numbers:
                example = tf.train.Example()
                example.features.feature["x"].int64_list.value.append(each)
                writer.write(example.SerializeToString())

    records = tf.data.TFRecordDataset(files.written(f"records{zipped}", size, write), compression)
    parse = tf.data.experimental.parse_example_dataset({"x": tf.io.FixedLenFeature([], tf.int64)})
    return records.batch(5).apply(parse).map(lambda batch: batch["x"]).unbatch()


@source()
def loaded(files, size):
    path = files.folder / f"saved-{size}"
    if not path.exists():
        Dataset.range(size + 1).save(str(path))
    return Dataset.load(str(path)).skip(1)


@source(seeds, st.none() | sizes, st.none() | sizes, st.sampled_from([None, None, 3]), flags)
def reader(files, size, seed, batch_size, window, epoch, is_sharded):
    is_sharded &= epoch is not None
    shard = {"shard_index": 1, "num_shards": 2, "drop_remainder": True} if is_sharded else {}
    rows = files.snapshot(size).dataset(
        batch_size, shuffle=True, seed=seed, shuffle_window=window, epoch=epoch, **shard
    )
    return rows.unbatch() if batch_size else rows


@source(seeds, flags)
def reader_of_epochs(files, size, seed, is_endless):
    rows = files.snapshot(size // 3).dataset(
        shuffle=True, seed=seed, num_epochs=None if is_endless else 3
    )
    return rows.take(size) if is_endless else rows


@source(seeds, st.sampled_from([None, 100, 20_000]))
def reader_of_wide_rows(files, size, seed, window):
    rows = files.snapshot(size, widen).dataset(64, shuffle=True, seed=seed, shuffle_window=window)
    return rows.map(lambda batch: batch[:, 0]).unbatch()


@source(seeds)
def reader_with_seeds(files, size, seed):
    return files.snapshot(size).dataset(seed=seed, with_seeds=True).map(lambda x, s: x + s[0] % 99)


@source(seeds, st.integers(0, 5))
def reader_of_a_view(files, size, seed, start):
    snap = files.snapshot(size)
    view = tdb.concat(snap.split({"a": 0.5, "b": 0.5}, seed).values())
    return view.dataset(shuffle=True, seed=seed, start=min(start, size))


@source(seeds, flags)
def mixture_of_packs(files, size, seed, split):
    documents = files.snapshot(size // 2 + 1, sequence)
    packs = {
        name: tdb.pack(documents, 6, split=split, eos=eos) for name, eos in (("a", 7), ("b", 9))
    }
    rows = tdb.mix(packs, {"a": 2, "b": 1}, num_rows=size).dataset(seed=seed)
    return rows.map(lambda row: tf.reduce_sum(row["ids"]))


@source(seeds, st.integers(8, 64))
def bucketed(files, size, seed, tokens):
    batches = tdb.bucketed(
        files.snapshot(size, sequence), None, tokens, boundaries=[2, 4, 8], seed=seed
    )
    return batches.map(lambda batch: tf.nest.flatten(batch)[0][:, 0]).unbatch()


@source(seeds, sizes)
def gathered(files, size, seed, batch_size):
    indices = Dataset.range(size).shuffle(size + 1, seed).batch(batch_size)
    return indices.map(files.snapshot(size).gather).unbatch()


@source()
def generator(files, size):
    spec = tf.TensorSpec([], tf.int64)
    generate = lambda: itertools.islice(range(size), 300)  # noqa: E731
    return Dataset.from_generator(generate, output_signature=spec)
