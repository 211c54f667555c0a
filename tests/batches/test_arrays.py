"""`batches` gives what `dataset` gives, as arrays that are the user's own."""

import collections
import gc
import inspect
import itertools
import socket
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.batches.readers import KINDS, ROWS, assert_same, read
from tests.processes import in_new_process
from tf_databuf import _tf_private

Pair = collections.namedtuple("Pair", ["left", "right"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": True, "seed": 3, "epoch": 2, "num_epochs": 3},
        {"shuffle": True, "epoch": 0, "shard_index": 2, "num_shards": 3},
        {"shuffle": True, "num_epochs": None, "shuffle_window": 300},
    ],
    ids=str,
)
def test_every_reader_gives_the_batches_of_its_dataset(snap, kind, arguments):
    assert_same(KINDS[kind](snap), 4, steps=100, **arguments)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("snapshot", {}),
        ("snapshot", {"batch_size": 7, "drop_remainder": True, "columns": ["text"]}),
        ("snapshot", {"batch_size": 7, "ragged": True, "with_seeds": True, "with_indices": True}),
        ("snapshot", {"batch_size": 7, "start": 60, "num_epochs": 2, "shuffle": True}),
        ("snapshot", {"batch_size": 16, "ragged": True, "shard_index": 2, "num_shards": 3}),
        ("packed", {"with_indices": True}),
        ("mixture", {"batch_size": 3, "with_sources": True, "ragged": True}),
    ],
    ids=str,
)
def test_the_other_arguments_mean_the_same(snap, kind, arguments):
    source = KINDS[kind](snap)
    assert_same(source, **arguments)
    names = [list(inspect.signature(each).parameters) for each in (source.batches, source.dataset)]
    assert names[0] == names[1]


def test_every_dtype_and_nest(tmp_path):
    names = "bool int8 uint16 int32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
    values = tf.reshape(tf.range(12.0), [6, 2])
    rows = (
        {name: tf.cast(values, name) for name in names.split()},
        Pair(tf.fill([6, 2, 2], b"a\0\xff\0"), tf.zeros([6, 0, 3])),
        collections.OrderedDict(b=values, a=tf.range(6)),
    )
    rows = tf.data.Dataset.from_tensor_slices(rows).map(lambda *row: (*row, None))
    snap = tdb.materialize(rows, tmp_path)
    assert_same(snap, 4)
    assert_same(snap)


@pytest.mark.parametrize("arguments", [{}, {"batch_size": 3, "shard_index": 1, "num_shards": 2}])
def test_ragged_and_sparse_columns(tmp_path, arguments):
    def row(i):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(i + 1), [i, 1])
        return {
            "ragged": tf.strings.as_string(ragged),
            "sparse": tf.sparse.from_dense(tf.one_hot(i, 9)),
            "varying": tf.ensure_shape(tf.fill([i, i % 3, 2], i), [None, None, 2]),
        }

    snap = tdb.materialize(tf.data.Dataset.range(7).map(row), tmp_path)
    assert_same(snap, ragged=True, **arguments)  # The second shard's last batch has no rows.


def test_a_column_without_arrays_is_refused_by_name(tmp_path):
    rows = tf.data.Dataset.range(3).map(
        lambda i: {"i": i, "maybe": tf.experimental.Optional.from_value(i)}
    )
    snap = tdb.materialize(rows, tmp_path)
    with pytest.raises(TypeError, match=r'"maybe".*Leave it out'):
        snap.batches()
    assert_same(snap, 2, columns="i")


def test_each_iterator_takes_the_next_epoch_at_its_first_batch(snap):
    batches = snap.batches(8, shuffle=True)
    iter(batches)
    assert [read(batches), read(batches)] == [
        read(snap.dataset(8, shuffle=True, epoch=epoch)) for epoch in (0, 1)
    ]


def test_lengths_and_ends(snap):
    assert len(snap.batches(8, num_epochs=2)) == 14
    nothing = snap.batches(ROWS + 1, drop_remainder=True, num_epochs=None)
    assert not nothing and list(nothing) == []
    endless = snap.batches(8, num_epochs=None)
    assert endless
    with pytest.raises(TypeError, match="no end"):
        len(endless)
    iterator = iter(snap.batches(ROWS))
    assert [next(iterator, None) is None for _ in range(4)] == [False, True, True, True]


@pytest.mark.parametrize("width", [1, 1 << 16])
def test_a_batch_lasts_while_it_is_held_and_is_nobody_elses(tmp_path, width):
    rows = np.repeat(np.arange(40, dtype=np.int32)[:, None], width, 1)
    iterator = iter(tdb.materialize(rows, tmp_path).batches(4, num_epochs=None))
    held = [batch[1:] for batch in itertools.islice(iterator, 10)]
    for step, batch in enumerate(itertools.islice(iterator, 300)):
        assert (batch == rows[step % 10 * 4 :][:4]).all()
        batch[:] = -1
    del iterator, batch
    gc.collect()
    assert (np.stack(held) == rows.reshape(10, 4, width)[:, 1:]).all()


def test_memory_goes_with_each_array_by_itself(tmp_path):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    def growth():
        rows = {"image": np.ones((8, 1 << 20), np.uint8), "label": np.arange(8)}
        iterator = iter(tdb.materialize(rows, tmp_path, None).batches(4, num_epochs=None))
        labels = [next(iterator)["label"] for _ in range(20)]
        before = resident()
        labels += [next(iterator)["label"] for _ in range(200)]  # Of 800 MiB.
        for _ in range(50):
            iterator.set_state(iterator.get_state())
            next(iterator)
        gone = weakref.ref(iterator)
        del iterator
        return resident() - before, gone()

    grown, iterator = in_new_process(growth)
    assert grown < 150 << 20 and iterator is None


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_other_libraries_take_the_arrays_without_a_copy(tmp_path, library):
    def addresses():
        try:
            module = __import__(library)
        except ImportError:
            return None
        rows = {"x": np.ones((30, 5), np.float32), "y": np.arange(30, dtype=np.int32)}
        arrays = tf.nest.flatten(list(tdb.materialize(rows, tmp_path).batches(7)))
        if library == "torch":
            theirs = [module.from_numpy(array).data_ptr() for array in arrays]
        else:
            cpu = module.devices("cpu")[0]
            theirs = [module.device_put(array, cpu).unsafe_buffer_pointer() for array in arrays]
        return theirs, [array.ctypes.data for array in arrays]

    if (found := in_new_process(addresses)) is None:
        pytest.skip(f"{library} is not installed")
    assert found[0] == found[1]


def test_ops_run_on_the_local_cpu_and_none_for_a_batch(snap):
    """With a GPU, an op's inputs would go there. A second CPU device stands in for it."""
    path = snap.path

    def devices_used(source, default):
        def note(_, inputs):
            seen.extend(each.device for each in inputs if tf.is_tensor(each))

        seen = []
        with tf.device(default), _tf_private.eager.watching_ops(note):
            batches = source.batches(4)
            built, seen = set(seen), []
            assert read(batches) and seen == []
        return built

    def scenario():
        (cpu,) = tf.config.list_physical_devices("CPU")
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, two)
        with socket.create_server(("localhost", 0)) as free:
            cluster = tf.train.ClusterSpec({"worker": [f"localhost:{free.getsockname()[1]}"]})
        tf.distribute.Server(cluster)
        tf.config.experimental_connect_to_cluster(cluster)
        snap = tdb.Snapshot.open(path)
        used = [devices_used(kind(snap), "CPU:1") for kind in KINDS.values()]
        return [*used, devices_used(snap, "/job:worker/task:0")]

    assert in_new_process(scenario) == [{"/job:localhost/replica:0/task:0/device:CPU:0"}] * 6
