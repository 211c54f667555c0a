"""A key changes with whatever changes the stored rows, and with nothing else."""

import collections
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process

Dataset = tf.data.Dataset


def run(dataset, path, **options):
    return list(dataset.apply(tdb.snapshot(path, **options)).as_numpy_iterator())


def only_key(write):
    with tempfile.TemporaryDirectory() as path:
        write(path)
        (folder,) = Path(path).iterdir()
        return folder.name


def key_of(dataset, **options):
    return only_key(lambda path: list(dataset.apply(tdb.snapshot(path, **options))))


def numbers():
    return Dataset.range(8)


def shuffled(seed):
    return numbers().shuffle(8, seed=seed)


def adding(value):
    return numbers().map(lambda x: x + value)


def looking_up(table):
    return numbers().map(table.lookup)


def static_table(keys, values):
    keys, values = np.int64(keys), np.int64(values)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)


def filled(table, value):
    table.insert(np.int64([1]), np.int64([value]))
    return table


def vectorized(words):
    layer = keras.layers.TextVectorization(vocabulary=words)
    return Dataset.from_tensors(["a b"]).map(layer)


def generated(generator, *args):
    return Dataset.from_generator(generator, args=args, output_signature=tf.TensorSpec([]))


def through_python(op, function):
    return numbers().map(lambda x: op(function, [x], tf.int64))


def capturing(dataset):
    return Dataset.range(1).flat_map(lambda _: dataset)


def draws(pick):
    return numbers().map(lambda _: pick(tf.random.uniform([]), tf.random.uniform([])))


def drawing(generator):
    return numbers().map(lambda _: generator.normal([]))


def rows_of(snapshot_folder, count):
    return tdb.materialize(Dataset.range(count), snapshot_folder).dataset()


# Each is built with 1 and with 2.
CHANGES = {
    "argument": lambda k: Dataset.range(k),
    "constant in a function": adding,
    "tensor": lambda k: Dataset.from_tensor_slices(np.r_[np.zeros(5000), k]),
    "string boundary": lambda k: Dataset.from_tensor_slices(["abc"[:k], "abc"[k:]]),
    "ragged": lambda k: Dataset.from_tensor_slices(tf.ragged.constant([[k], []])),
    "sparse": lambda k: Dataset.from_tensors(tf.sparse.from_dense([0, k])),
    "attribute": lambda k: numbers().map(lambda x: tf.strings.as_string(x, width=k)),
    "dict key": lambda k: numbers().map(lambda x: {f"x{k}": x}),
    "which argument": lambda k: numbers().enumerate(5).map(lambda *row: row[k - 1]),
    "inner or outer argument": lambda k: numbers().flat_map(
        lambda x: numbers().map(lambda y: (x, y)[k - 1])
    ),
    "branch": lambda k: numbers().map(lambda x: tf.cond(x > 3, lambda: x * k, lambda: x)),
    "loop": lambda k: numbers().map(
        lambda x: tf.while_loop(lambda i: i < 9, lambda i: [i + k], [x])
    ),
    "nested tf.function": lambda k: numbers().map(tf.function(lambda x: x + k)),
    "assertion": lambda k: (
        numbers().map(lambda x: (tf.assert_less(x, np.int64(k)), x)[1]).ignore_errors()
    ),
    "cycle length": lambda k: numbers().interleave(Dataset.range, k),
    "captured dataset": lambda k: capturing(Dataset.range(k)),
    "datasets as elements": lambda k: Dataset.from_tensor_slices(
        [numbers(), Dataset.range(k)]
    ).flat_map(lambda d: d),
    "variable": lambda k: adding(tf.Variable(k, dtype=tf.int64)),
    "variable in a captured dataset": lambda k: capturing(adding(tf.Variable(np.int64(k)))),
    "static table": lambda k: looking_up(static_table([1], [k])),
    "mutable table": lambda k: looking_up(
        filled(tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0), k)
    ),
    "dense table": lambda k: looking_up(
        filled(tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2, 8), k)
    ),
    "vocabulary": lambda k: vectorized(["a", "b"] if k == 1 else ["b", "a"]),
    "py_function": lambda k: through_python(tf.py_function, lambda x: x + k),
    "numpy_function": lambda k: through_python(tf.numpy_function, lambda x: x + k),
    "generator": lambda k: generated(lambda: [k]),
    "generator's argument": lambda k: generated(lambda x: [x], k),
    "captured generator": lambda k: capturing(generated(lambda: [k])),
    "random op's seed": lambda k: numbers().map(lambda _: tf.random.uniform([], seed=k)),
    "which draw": lambda k: draws(lambda a, b: (a, b, (a, b)[k - 1])),
    "random generator": lambda k: drawing(tf.random.Generator.from_seed(k)),
    "shuffle, take": lambda k: shuffled(k).take(4),
    "shuffle, skip": lambda k: shuffled(k).map(tf.negative).skip(4),
    "shuffle, shard": lambda k: shuffled(k).shard(2, 0),
    "shuffle, zip": lambda k: Dataset.zip(shuffled(k), numbers()),
    "shuffle, batch": lambda k: shuffled(k).batch(2),
    "shuffle, random op": lambda k: shuffled(k).map(lambda x: (x, tf.random.uniform([], seed=1))),
    "inner shuffle, take": lambda k: Dataset.range(2).flat_map(lambda _: shuffled(k)).take(3),
}


@pytest.mark.parametrize("build", CHANGES.values(), ids=CHANGES)
def test_key_changes_with_the_rows(build):
    assert key_of(build(1)) == key_of(build(1)) != key_of(build(2))


def in_either_order(k):
    a, b = tf.Variable(np.int64(2), name=f"a{k}"), tf.Variable(np.int64(3), name=f"b{k}")

    def first(x):
        left = tf.multiply(x, a, name="left")
        return left - (x + b)

    def second(row):
        right = row + b
        return row * a - right

    return Dataset.range(8, name=f"range{k}").map((first, second)[k - 1], name=f"map{k}")


def calls(k):
    return {"num_parallel_calls": (None, 2)[k - 1]}


SAME = {
    "names and order of construction": in_either_order,
    "parallel map": lambda k: numbers().map(tf.negative, **calls(k)),
    "parallel batch": lambda k: numbers().batch(2, **calls(k)),
    "parallel interleave": lambda k: numbers().interleave(Dataset.range, 2, **calls(k)),
    "autotuned interleave": lambda k: numbers().interleave(
        Dataset.range, 3, num_parallel_calls=(None, tf.data.AUTOTUNE)[k - 1]
    ),
    "prefetch": lambda k: numbers().prefetch(4) if k == 1 else numbers(),
    "options": lambda k: numbers().with_options(tf.data.Options()) if k == 1 else numbers(),
    "print": lambda k: numbers().map(lambda x: (k == 1 and tf.print(end=""), x)[1]),
    "table's order": lambda k: looking_up(static_table(*[range(50)[:: 3 - 2 * k]] * 2)),
    "shuffle": shuffled,
    "shuffle, map, filter": lambda k: shuffled(k).map(tf.negative).filter(lambda x: x < 0),
    "batch, shuffle, repeat": lambda k: numbers().batch(2).shuffle(4, seed=k).repeat(2),
    "inner shuffle": lambda k: Dataset.range(2).flat_map(lambda _: shuffled(k)),
}


@pytest.mark.parametrize("build", SAME.values(), ids=SAME)
def test_key_ignores_what_cannot_change_the_rows(build):
    assert key_of(build(1)) == key_of(build(2))


def test_key_ignores_compression():
    assert key_of(numbers(), compression="GZIP") == key_of(numbers(), compression=None)


def test_shard_func_counts_by_its_value():
    zero = key_of(numbers(), shard_func=lambda _: 0)
    assert key_of(numbers(), shard_func=lambda _: np.int64(0)) == zero
    assert key_of(numbers(), shard_func=lambda _: tf.constant(0)) == zero
    assert len({zero, key_of(numbers(), shard_func=lambda _: 1), key_of(numbers())}) == 3


def test_unseeded_shuffle_under_a_global_seed_writes_again_only_where_it_picks_rows(
    tmp_path, capfd
):
    tf.random.set_seed(1)
    try:
        assert key_of(shuffled(None)) == key_of(shuffled(None))
        for _ in range(2):
            run(shuffled(None).take(4), tmp_path)
    finally:
        tf.random.set_seed(None)
    assert len(list(tmp_path.iterdir())) == 2
    assert "the seed of step 2 (shuffle) changed (under a global seed" in capfd.readouterr().err


def mixed():
    offset = tf.constant(np.arange(1000))
    inner = tf.function(lambda x: tf.cond(x > 2, lambda: x * 2 + 1 * 3, lambda: x))
    return shuffled(3).take(6).map(lambda x: inner(x) + offset[x])


def test_key_is_the_same_in_a_function_in_a_session_and_as_an_element():
    def in_function(path):
        tf.function(lambda: mixed().apply(tdb.snapshot(path)).reduce(0, lambda n, _: n + 1))()

    def in_session(path):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            session.run(mixed().apply(tdb.snapshot(path)).reduce(0, lambda n, _: n + 1))

    def as_element(path):
        list(Dataset.from_tensors(mixed().apply(tdb.snapshot(path))).flat_map(lambda d: d))

    assert [only_key(way) for way in (in_function, in_session, as_element)] == [key_of(mixed())] * 3


def test_key_is_the_same_in_another_process_after_unrelated_functions():
    def build():
        words = vectorized(["a", "b"]).map(tf.reduce_sum)
        return words.concatenate(through_python(tf.py_function, lambda x: x + 1))

    def after_others():
        through_python(tf.py_function, lambda x: x), vectorized(["c"])
        return key_of(build())

    assert in_new_process(after_others) == key_of(build())


Pair = collections.namedtuple("Pair", "x y")

GOLDEN = {
    "1088fa3d7273ab41977e-000000000000": numbers,
    "ba5dc6e3e4a89b341057-000000000000": lambda: adding(3).batch(2),
    "807719f66ed6d236bf4c-000000000000": lambda: shuffled(7).take(3),
    "e4dbc5888e865212fb5a-000000000000": lambda: Dataset.from_tensor_slices(
        {"a": Pair([1.5], ["text"])}
    ),
    "e13c3f09e694e585a68b-000000000000": lambda: adding(tf.Variable(np.int64(4))),
    "ed59aaadeadaa4aab1a5-000000000000": lambda: looking_up(static_table([1, 2], [3, 4])),
    "f80561d8b9a7639871c1-000000000000": lambda: (
        numbers().interleave(Dataset.range, 2).filter(lambda x: x > 1)
    ),
}


def test_golden_keys():
    """A release that changes one of these throws away its users' snapshots."""
    assert [key_of(build()) for build in GOLDEN.values()] == list(GOLDEN)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Bytecode differs between versions.")
def test_golden_key_of_python_code():
    scope = {}
    exec("def rows():\n for i in range(3): yield i / 2", scope)
    assert key_of(generated(scope["rows"])) == "9fd262425ef8801c7048-000000000000"


def test_three_gigabytes_of_constants():
    def write():
        dataset = Dataset.from_tensor_slices(tf.zeros([3 << 10, 1 << 20], tf.uint8))
        return key_of(dataset.take(2))

    assert in_new_process(write) == "bb253085823d0784f5e3-000000000000"


def test_variable_is_read_at_the_first_element_and_its_change_is_logged(tmp_path, capfd):
    scale = tf.Variable(np.int64(1), name="scale")
    dataset = numbers().map(lambda x: x * scale).apply(tdb.snapshot(tmp_path))
    run(Dataset.range(3), tmp_path)
    for value in (2, 3, 2):
        scale.assign(value)
        assert list(dataset.as_numpy_iterator()) == [value * x for x in range(8)]
    assert len(list(tmp_path.iterdir())) == 3
    assert capfd.readouterr().err.count(": variable scale changed.") == 1


def test_variable_that_changes_during_the_pass_stops_the_commit(tmp_path):
    scale = tf.Variable(np.int64(1), name="scale")
    rows = iter(Dataset.range(1000).map(lambda x: x * scale).apply(tdb.snapshot(tmp_path)))
    next(rows)
    scale.assign(2)
    with pytest.raises(tf.errors.FailedPreconditionError, match="variable scale changed"):
        list(rows)
    assert not list(tmp_path.glob("*/snapshot.metadata"))


def test_a_random_layer_that_advances_its_state_is_written_once(tmp_path):
    flip = keras.layers.RandomFlip(seed=1)
    images = Dataset.from_tensor_slices(np.arange(32.0).reshape(8, 2, 2, 1)).map(flip)
    passes = list(images.apply(tdb.snapshot(tmp_path)).repeat(3).batch(8).as_numpy_iterator())
    assert np.array_equal(passes[0], passes[1]) and np.array_equal(passes[0], passes[2])
    assert len(list(tmp_path.iterdir())) == 1


def test_a_counter_that_no_row_depends_on_is_not_in_the_key(tmp_path):
    count = tf.Variable(0)
    dataset = numbers().map(lambda x: (count.assign_add(1), x)[1])
    assert run(dataset, tmp_path) == run(dataset, tmp_path)
    assert count.numpy() == 8


@pytest.mark.parametrize(
    ("after", "line"),
    [
        (lambda: adding(2), "step 2 (map) changed"),
        (lambda: adding(1).take(3), "step 3 (take) was added"),
        (numbers, "step 2 (map) was removed"),
    ],
)
def test_the_log_names_the_step(tmp_path, capfd, after, line):
    run(adding(1), tmp_path)
    assert "Compared with" not in capfd.readouterr().err
    run(after(), tmp_path)
    assert f": {line}." in capfd.readouterr().err


def test_the_log_names_the_python_function(tmp_path, capfd):
    for k in (1, 2):

        def rows(k=k):
            yield k

        assert run(generated(rows), tmp_path) == [k]
    assert ": the Python function rows or a value that it uses changed" in capfd.readouterr().err


def test_what_cannot_be_hashed_is_named_and_a_key_name_serves(tmp_path):
    stream = (x for x in [1.0])
    with pytest.raises(ValueError, match=r"stream, of type generator.*key="):
        run(generated(lambda: stream), tmp_path)
    assert run(generated(lambda: stream), tmp_path, key="stream") == [1.0]

    queue = tf.queue.FIFOQueue(1, tf.int32, shapes=[[]])
    queue.enqueue(5)
    dataset = Dataset.range(1).map(lambda _: queue.dequeue())
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Queue.*key="):
        run(dataset, tmp_path)
    assert run(dataset, tmp_path, key="queue") == [5]
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["queue", "stream"]


def test_another_element_spec_under_a_key_name_is_an_error(tmp_path):
    assert run(numbers(), tmp_path, key="name") == run(adding(1), tmp_path, key="name")
    with pytest.raises(tf.errors.OpError, match="name"):
        run(numbers().batch(2), tmp_path, key="name")


def test_a_snapshot_below_counts_by_its_rows(tmp_path):
    def above(dataset, folder, then=lambda d: d, **options):
        return key_of(then(dataset.apply(tdb.snapshot(tmp_path / folder, **options))))

    plain = above(generated(lambda: [1]), "a")
    assert above(generated(lambda: [1]), "b", compression="GZIP", name="other") == plain
    assert above(shuffled(1), "a") == above(shuffled(2), "a")
    stream = (x for x in [1.0])
    others = [
        key_of(generated(lambda: [1])),
        above(generated(lambda: [2]), "a"),
        above(generated(lambda: [1]), "a", lambda d: d.batch(2)),
        above(generated(lambda: [1]), "a", reader_func=lambda s: s.flat_map(lambda d: d)),
        above(generated(lambda: stream), "a", key="one"),
        above(generated(lambda: [1]), "a", key="two"),
        above(generated(lambda: [2]), "b", key="two"),
    ]
    assert len({plain, *others}) == 1 + len(others)


def test_a_stored_snapshot_counts_by_its_rows(tmp_path):
    here = key_of(rows_of(tmp_path / "a", 3))
    assert key_of(rows_of(tmp_path / "b", 3)) == here != key_of(rows_of(tmp_path / "a", 4))
