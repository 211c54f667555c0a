"""Pipelines as plain values, which Hypothesis draws and `build` turns into datasets.

A recipe is `(source, size, *arguments)` or `(stage, *inputs, *arguments)`. Every stage takes and
gives int64 scalars, in a way that shows any change of their order, so that any two compose.
"""

import itertools

import tensorflow as tf
from hypothesis import strategies as st

import tf_databuf as tdb
from tests.pipelines.sources import SOURCES, flags, row_counts, seeds, sequence, sizes, small, widen

Dataset = tf.data.Dataset
experimental = tf.data.experimental
STAGES = {}
MOST_ROWS = 100_000

parallelism = st.sampled_from([None, None, 2, tf.data.AUTOTUNE])


def stage(*arguments, inputs=1, growth=1, weight=1, stores=False):
    """Registers `function(*inputs, *arguments)`. One that `stores` takes a new folder last."""

    def register(function):
        STAGES[function.__name__] = function
        vars(function).update(
            arguments=arguments, inputs=inputs, growth=growth, weight=weight, stores=stores
        )
        return function

    return register


def fold(values):
    values = tf.reshape(values, [-1])
    return tf.reduce_sum(values * tf.range(1, tf.size(values, tf.int64) + 1)) % 1_000_003


def pair(x, y):
    return (x * 31 + y) % 1_000_003


@stage(parallelism, weight=3)
def mapped(rows, parallel):
    return rows.map(lambda x: x + 1, parallel)


@stage(st.integers(2, 5))
def filtered(rows, every):
    return rows.filter(lambda x: x % every != 1)


@stage(sizes, flags, parallelism, weight=3)
def batch(rows, size, drop, parallel):
    return rows.batch(size, drop, parallel).unbatch()


@stage(small, flags)
def folded_batch(rows, size, drop):
    return rows.batch(size, drop).map(fold)


@stage(small)
def padded_batch(rows, size):
    return rows.map(sequence).padded_batch(size).map(fold)


@stage(small)
def ragged_batch(rows, size):
    return rows.map(sequence).ragged_batch(size).map(lambda batch: fold(batch.values))


@stage(small)
def sparse_batch(rows, size):
    return rows.map(sequence).sparse_batch(size, [5]).map(lambda batch: fold(batch.values))


@stage(sizes, small)
def rebatch(rows, first, second):
    return rows.batch(first).rebatch(second).map(fold)


@stage(small)
def map_and_batch(rows, size):
    return rows.apply(experimental.map_and_batch(lambda x: x + 1, size)).unbatch()


@stage(small)
def by_length(rows, size):
    length = lambda row: tf.shape(row)[0]  # noqa: E731
    return rows.map(sequence).bucket_by_sequence_length(length, [3], [size, 2]).map(fold)


@stage(small, sizes)
def by_window(rows, keys, size):
    return rows.group_by_window(lambda x: x % keys, lambda _, window: window, size)


@stage(sizes, growth=12)  # It leaves few rows, so a run takes many passes over its input.
def by_reducer(rows, keys):
    reducer = experimental.Reducer(lambda key: key, pair, lambda state: state)
    return rows.apply(experimental.group_by_reducer(lambda x: x % keys, reducer))


@stage(small, small, flags, growth=4)
def window(rows, size, shift, drop):
    return rows.window(size, shift, 1, drop).flat_map(lambda each: each.batch(size)).map(fold)


@stage(growth=8)
def flat_map(rows):
    return rows.flat_map(lambda x: Dataset.range(x, x + x % 3))


@stage(small, small, parallelism, growth=8)
def interleave(rows, cycle, block, parallel):
    parallel = parallel and min(parallel, cycle)
    return rows.interleave(lambda x: Dataset.range(x, x + x % 4), cycle, block, parallel)


@stage(small, growth=8)
def old_interleave(rows, cycle):
    return rows.apply(experimental.parallel_interleave(lambda x: Dataset.range(x, x + 2), cycle))


@stage(seeds, flags, growth=12)
def shuffle_in_a_function(rows, seed, repeats):
    def shuffled(x):
        inner = Dataset.range(x, x + 3).shuffle(3, seed)
        return inner.repeat(2) if repeats else inner

    return rows.flat_map(shuffled)


@stage()
def scan(rows):
    return rows.scan(tf.constant(0, tf.int64), lambda state, x: (pair(state, x),) * 2)


@stage(seeds)
def stateless_noise(rows, seed):
    def add_noise(index, x):
        return x + tf.random.stateless_uniform([], [index, seed], 0, 9, tf.int64)

    return rows.enumerate().map(add_noise)


@stage(seeds, parallelism, weight=3)
def random_map(rows, seed, parallel):
    def add_noise(x):
        return x + tf.random.uniform([], 0, 9, tf.int64)

    return rows.apply(tdb.random_map(add_noise, seed, parallel))


@stage()
def looked_up(rows):
    keys = tf.range(9, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys * 7), 0)
    return rows.map(lambda x: x + table.lookup(x % 9))


@stage(sizes, weight=2)
def take(rows, count):
    return rows.take(count)


@stage(small)
def skip(rows, count):
    return rows.skip(count)


@stage(sizes)
def take_while(rows, every):
    return rows.take_while(lambda x: x % (every + 9) != 8)


@stage(st.integers(2, 3))
def shard(rows, shards):
    return rows.shard(shards, 1)


@stage(st.integers(2, 4), growth=4, weight=5)
def repeat(rows, count):
    return rows.repeat(count)


@stage(sizes, weight=2)
def repeat_and_take(rows, count):
    return rows.repeat().take(count * 3)


@stage(sizes | row_counts.filter(bool), seeds, st.sampled_from([True, True, False]), weight=8)
def shuffle(rows, buffer, seed, again):
    return rows.shuffle(buffer, seed, again)


@stage(sizes, seeds, growth=2)
def shuffle_and_repeat(rows, buffer, seed):
    return rows.apply(experimental.shuffle_and_repeat(buffer, 2, seed))


@stage(weight=2)
def cache(rows):
    return rows.cache()


@stage(st.sampled_from([1, 2, 9, 600, tf.data.AUTOTUNE]), weight=3)
def prefetch(rows, buffer):
    return rows.prefetch(buffer)


@stage()
def unique(rows):
    return rows.unique()


@stage()
def ignore_errors(rows):
    return rows.map(lambda x: x + 0 // (x % 7)).ignore_errors()


@stage(small)
def counted(rows, count):
    filled = rows.concatenate(Dataset.range(count)).take(count)
    return filled.apply(experimental.assert_cardinality(count))


@stage(flags)
def with_options(rows, optimizes):
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    options.threading.max_intra_op_parallelism = 1
    options.experimental_optimization.apply_default_optimizations = optimizes
    options.experimental_optimization.filter_parallelization = optimizes
    return rows.with_options(options)


@stage(st.none() | sizes, weight=2, stores=True)
def snapshot(rows, batch_size, folder):
    stored = rows.apply(tdb.snapshot(folder))
    return stored.batch(batch_size).unbatch() if batch_size else stored


@stage(stores=True)
def wide_snapshot(rows, folder):
    return rows.map(widen).apply(tdb.snapshot(folder)).map(lambda row: row[0])


@stage(stores=True)
def legacy_snapshot(rows, folder):
    return rows.apply(tdb.legacy_snapshot(folder))


@stage(small, small, growth=5)
def segment(rows, unroll, batch_size):
    segments = rows.map(sequence).apply(tdb.segment(unroll, batch_size))
    return segments.map(lambda batch: fold(tf.nest.flatten(batch)[0]))


@stage(seeds)
def stateful_noise(rows, seed):
    return rows.map(lambda x: x + tf.random.uniform([], 0, 9, tf.int64, seed))


@stage(inputs=2, weight=2)
def zipped(first, second):
    return Dataset.zip(first, second).map(pair)


@stage(inputs=2, weight=2)
def concatenate(first, second):
    return first.concatenate(second)


@stage(seeds, flags, inputs=2, weight=3)
def sample(first, second, seed, stops):
    return Dataset.sample_from_datasets([first, second], [0.3, 0.7], seed, stops)


@stage(seeds, inputs=2, growth=3)
def oversample(first, second, seed):
    return Dataset.sample_from_datasets([first.repeat(), second], None, seed, True)


@stage(flags, inputs=2)
def choose(first, second, stops):
    return Dataset.choose_from_datasets([first, second], Dataset.range(2).repeat(), stops)


@stage(flags, growth=2)
def used_twice(rows, side_by_side):
    return Dataset.zip(rows, rows.skip(1)).map(pair) if side_by_side else rows.concatenate(rows)


def inputs_of(recipe):
    return () if recipe[0] in SOURCES else recipe[1 : 1 + STAGES[recipe[0]].inputs]


def parts_of(recipe):
    yield recipe
    for each in inputs_of(recipe):
        yield from parts_of(each)


def work_of(recipe):
    """About the most rows that pass through one of its stages, weighted by what a row costs."""
    if recipe[0] in SOURCES:
        return recipe[1]
    return sum(map(work_of, inputs_of(recipe))) * STAGES[recipe[0]].growth


def build(recipe, files, folder):
    """A new dataset, as a new process would make it. Its snapshots are in `folder`."""
    numbers = itertools.count()

    def built(recipe):
        name, *rest = recipe
        if name in SOURCES:
            return SOURCES[name][0](files, *rest)
        function = STAGES[name]
        inputs = [built(each) for each in rest[: function.inputs]]
        path = [folder / f"stage-{next(numbers)}"] if function.stores else []
        return function(*inputs, *rest[function.inputs :], *path)

    return built(recipe)


def source_recipes(name):
    return st.tuples(st.just(name), row_counts, *SOURCES[name][1])


def stage_recipes(name, inputs):
    return st.tuples(st.just(name), *[inputs] * STAGES[name].inputs, *STAGES[name].arguments)


@st.composite
def _recipes(draw, depth):
    if depth <= 0:
        names = [*SOURCES, *["numbers", "reader"] * 5]
        return draw(source_recipes(draw(st.sampled_from(names))))
    name = draw(st.sampled_from([n for n, each in STAGES.items() for _ in range(each.weight)]))
    return draw(stage_recipes(name, _recipes(depth - STAGES[name].inputs)))


def recipes(depth):
    drawn = st.integers(1, depth).flatmap(_recipes)
    return drawn.filter(lambda recipe: work_of(recipe) <= 2 * MOST_ROWS)
