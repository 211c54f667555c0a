"""What samples turn into, and how long a batch lasts."""

import collections
import os
import random
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, image
from tests.loader.resources import needs_proc, shared_ranges
from tests.processes import in_new_process
from tests.resuming import plain


def only_batch(samples, **options):
    (batch,) = tdb.DataLoader(samples, batch_size=len(samples), **options)
    return batch


def test_nests_keep_their_structure(num_workers):
    Pair = collections.namedtuple("Pair", "name flag")
    samples = [
        {"pair": Pair(f"é{i}", i == 0), "rest": ([image(i), b"a\0"], i / 2), "ids": [i, 7]}
        for i in range(2)
    ]
    batch = only_batch(samples, num_workers=num_workers)
    assert all(isinstance(leaf, tf.Tensor) for leaf in tf.nest.flatten(batch))
    assert type(batch["pair"]) is Pair
    assert plain(batch) == {
        "pair": (["é0".encode(), "é1".encode()], [True, False]),
        "rest": ([[[0] * 1024, [1] * 1024], [b"a\0", b"a\0"]], [0, 0.5]),
        "ids": [[0, 7], [1, 7]],
    }


@pytest.mark.parametrize("shape", [(), (0,), (3,), (3, 1500)])
def test_arrays_keep_their_type(shape, num_workers):
    dtypes = [*"?bBhHiIlLqQefdFD", ">i4", tf.bfloat16.as_numpy_dtype]
    values = np.random.default_rng(0).integers(0, 100, (2, *shape))
    samples = [tuple(np.asarray(row).astype(dtype).T for dtype in dtypes) for row in values]
    for i, tensor in enumerate(only_batch(samples, num_workers=num_workers)):
        expected = np.stack([sample[i] for sample in samples])
        assert tensor.numpy().dtype == expected.dtype.newbyteorder("=")
        np.testing.assert_array_equal(tensor, expected)


@pytest.mark.parametrize(
    ("samples", "dtype", "expected"),
    [
        ([1, 2**40], tf.int64, [1, 2**40]),
        ([0, 0.5], tf.float32, [0, 0.5]),
        ([True, False], tf.bool, [True, False]),
        ([np.float64(0.1), np.float64(2)], tf.float64, [0.1, 2]),
        ([np.int8(1), np.int32(1000)], tf.int32, [1, 1000]),
        ([[[1.0], [2]], [[3.0], [4]]], tf.float32, [[[1], [2]], [[3], [4]]]),
        ([["a", "b"], ["c", b"\xff"]], tf.string, [[b"a", b"b"], [b"c", b"\xff"]]),
        ([np.array(["a"]), np.array(["né"])], tf.string, [[b"a"], ["né".encode()]]),
        ([os.fsdecode(b"\xff.png")], tf.string, [b"\xff.png"]),
    ],
)
def test_python_values_get_tensorflow_types(samples, dtype, expected):
    batch = only_batch(samples)
    assert (batch.dtype, plain(batch)) == (dtype, expected)


@pytest.mark.parametrize("features", [[0.5, 1.5], np.array([0.5, 1.5])])
def test_a_list_of_features_and_label_is_a_nest(features):
    assert plain(only_batch([[features, 3], [features, 4]])) == [[[0.5, 1.5]] * 2, [3, 4]]


def test_samples_may_be_tensors():
    assert plain(only_batch([(tf.constant([1, 2]), tf.constant("a"))])) == ([[1, 2]], [b"a"])


def test_unequal_shapes_name_the_field_and_both_shapes(num_workers):
    samples = [{"x": (0, np.zeros((2, 3)))}, {"x": (0, np.zeros((2, 4)))}]
    message = r"sample\['x'\]\[1\] has shape \(2, 3\) in sample 0, but \(2, 4\) in sample 1"
    with pytest.raises(ValueError, match=message):
        only_batch(samples, num_workers=num_workers)


def cyclic(container):
    container[0] = container
    return container


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        ([{"a": 1}, {"b": 1}], ValueError, r"dict of \['a'\] in sample 0, but a dict of \['b'\]"),
        ([(1, 2), (1,)], ValueError, "tuple of 2 in sample 0, but a tuple of 1 in sample 1"),
        ([1, (1,)], ValueError, "one int in sample 0"),
        ([{"a": [1]}, {"a": [1, 2]}], ValueError, r"\(1,\) in sample 0, but \(2,\)"),
        ([{"a": [[1], [1, 2]]}], ValueError, r"sample\['a'\] can't be made an array"),
        ([{"a": 2**63}], ValueError, r"sample\['a'\] can't be made an array"),
        ([{"a": None}], TypeError, r"sample\['a'\] holds a NoneType"),
        ([1, "a"], TypeError, "either numbers or strings"),
        ([np.datetime64("2020")], TypeError, "datetime64"),
        ([cyclic({})], ValueError, "nested more than"),
        ([cyclic([0])], ValueError, "nested more than"),
    ],
)
def test_samples_that_make_no_batch_are_refused(samples, error, message):
    with pytest.raises(error, match=message):
        only_batch(samples)


def test_batches_of_a_collate_fn_may_vary_in_size(num_workers):
    sizes = [2000, 1, 50_000, 0, 3000, 400_000, 2000, 5] * 3

    def collate(samples):
        return {"values": np.arange(sum(samples)), "total": sum(samples)}

    loader = tdb.DataLoader(sizes, collate_fn=collate, num_workers=num_workers, prefetch=1)
    for size, batch in zip(sizes, loader, strict=True):
        np.testing.assert_array_equal(batch["values"], np.arange(size))
        assert plain(batch["total"]) == size


def test_messages_may_be_larger_than_a_socket_buffer():
    loader = tdb.DataLoader(Calls(24, "{:0100000}".format), batch_size=8, num_workers=1)
    assert plain(tf.concat(list(loader), 0)) == [b"%0100000d" % i for i in range(24)]

    loader = tdb.DataLoader(range(150_000), 50_000, num_workers=1, collate_fn=sum)
    assert sum(plain(list(loader))) == sum(range(150_000))


@needs_proc
def test_tensors_lie_in_shared_memory_that_is_reused():
    addresses = set()
    for batch in tdb.DataLoader(Calls(100, image), num_workers=1, prefetch=2):
        address = np.asarray(memoryview(batch)).ctypes.data
        assert any(address in span for span in shared_ranges())
        addresses.add(address)
    assert len(addresses) <= 4


def test_whatever_holds_a_batch_keeps_it_valid():
    holders = [lambda t: t, memoryview, lambda t: t[:1], lambda t: tf.reshape(t, [-1]), tf.Variable]
    with tdb.DataLoader(Calls(120, image), num_workers=2) as loader:
        held = {i: holders[i % 5](batch) for i, batch in enumerate(loader) if i % 3 == 0}
        for batch in loader:
            tf.Variable(batch).assign_add(batch)
    for i, holder in held.items():
        assert set(np.asarray(holder).flat) == {i}


@needs_proc
def test_a_list_of_batches_costs_no_descriptors_and_few_mappings():
    with tdb.DataLoader(Calls(5000, image), num_workers=2) as loader:
        descriptors, mappings = len(os.listdir("/proc/self/fd")), len(shared_ranges())
        batches = list(loader)
        assert len(os.listdir("/proc/self/fd")) < descriptors + 10
        assert len(shared_ranges()) < 4200
        np.testing.assert_array_equal(tf.concat(batches, 0), [image(i) for i in range(5000)])
        del batches
        assert len(shared_ranges()) < mappings + 30


@needs_proc
def test_keeping_labels_does_not_keep_images():
    before = len(shared_ranges())
    with tdb.DataLoader(Calls(50, lambda i: (image(i), i)), num_workers=1) as loader:
        labels = [label for _, label in loader]
    assert len(shared_ranges()) <= before
    assert plain(labels) == [[i] for i in range(50)]


def test_places_chooses_the_device():
    def devices():
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        sample = (image(0), 1, "a")
        loaders = [
            tdb.DataLoader([sample], places="/CPU:1"),
            tdb.DataLoader([sample], places=["cpu:1"], num_workers=1),
            tdb.DataLoader.from_generator(1).set_batch_generator(lambda: [sample], "/CPU:1"),
        ]
        return [tensor.device[-5:] for loader in loaders for batch in loader for tensor in batch]

    assert in_new_process(devices) == ["CPU:1"] * 9


@pytest.mark.parametrize("device", ["/GPU:7", "cuda:0", "/gpu:x"])
def test_a_missing_device_is_an_error(device):
    with pytest.raises(ValueError, match=f"no device '{device}'. TensorFlow has .*CPU:0"):
        iter(tdb.DataLoader([1], places=device))


def refillers(size):
    """Functions that give the sample `i` in memory that they use again."""
    Pair = collections.namedtuple("Pair", "x y")
    array, ring, raw = np.zeros(size), np.zeros((2, size)), bytearray(8 * size)
    kept_tuple, kept_dict, kept_list = (np.zeros(size),), {}, [0.0] * size

    def fill(target, i):
        target[:] = [float(i)] * size
        return target

    return [
        lambda i: fill(array, i),
        lambda i: {"a": [Pair(fill(array, i)[:], i)]},
        lambda i: fill(ring[i % 2], i),
        lambda i: fill(np.frombuffer(raw), i),
        lambda i: (fill(kept_tuple[0], i), kept_tuple)[1],
        lambda i: kept_dict.update(x=np.full(size, i), y=i) or kept_dict,
        lambda i: fill(kept_list, i),
    ]


@pytest.mark.parametrize("size", [4095, 4096])  # Larger arrays are copied only if need be.
@pytest.mark.parametrize("kind", ["dataset", "collate_fn", "generator"])
def test_a_source_that_refills_its_sample_loses_none(kind, size, num_workers):
    for i, refill in enumerate(refillers(size)):
        if num_workers and (i or kind == "collate_fn"):
            continue
        if kind == "generator":
            loader = tdb.DataLoader.from_generator(2, num_workers > 0)
            loader.set_sample_generator(lambda refill=refill: map(refill, range(7)), 4)
        else:
            collate_fn = (lambda samples: tuple(samples)) if kind == "collate_fn" else None
            loader = tdb.DataLoader(
                Calls(7, refill), 4, collate_fn=collate_fn, num_workers=num_workers
            )
        rows = []
        for batch in loader:
            samples = batch if kind == "collate_fn" else zip(*tf.nest.flatten(batch), strict=True)
            rows += [np.unique(np.hstack(tf.nest.flatten(sample))).tolist() for sample in samples]
        assert rows == [[index] for index in range(7)]


def test_refilled_samples_of_any_make_give_the_batches_of_fresh_ones(use_multiprocess):
    def samples(keep):
        rng, size = random.Random(0), 9000
        arrays = {kind: np.zeros((2, size), kind) for kind in ("i4", "f4", "f8")}
        for index in range(203):
            sample = {}
            for row, name in rng.sample([(0, "a"), (1, "b")], 2):
                kind = "f8" if index % 4 == index // 4 % 3 else rng.choice(list(arrays))
                arrays[kind][row] = np.arange(size) * (row + 1) + index
                sample[name] = keep(arrays[kind][row]) if index % 7 else arrays[kind][row].copy()
            yield {**sample, "again": sample["a"]} if index // 4 % 2 else sample

    loader = tdb.DataLoader.from_generator(2, use_multiprocess)
    loader.set_sample_generator(lambda: samples(lambda array: array), 4)
    next(iter(loader))  # The worker is cancelled while it has memory reserved.
    for got, expected in zip(loader, tdb.DataLoader(list(samples(np.copy)), 4), strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, got, expected)


def test_large_rows_of_an_array_are_copied_only_into_the_batch():
    table = np.random.rand(8, 100_000)
    loader = tdb.DataLoader(Calls(8, lambda i: (table[i], i)), 8)
    list(loader)
    tracemalloc.start()
    try:
        ((rows, _),) = loader
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(rows, table)
    assert table.nbytes <= peak < 1.25 * table.nbytes


def test_large_arrays_that_nobody_can_refill_are_not_copied(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((3, 4096)))
    mapped, addresses = np.load(tmp_path / "rows.npy", mmap_mode="r"), []

    def sample(index):
        arrays = (
            np.zeros(4096),
            np.zeros((2, 4096))[1],
            mapped[index],
            np.frombuffer(bytes(1 << 15)),
        )
        addresses.append([array.ctypes.data for array in arrays])
        return {"arrays": arrays}

    def collate(samples):
        return [[array.ctypes.data for array in sample["arrays"]] for sample in samples]

    assert plain(list(tdb.DataLoader(Calls(3, sample), 3, collate_fn=collate))) == [addresses]


def test_a_dtype_that_changes_between_batches_is_an_error(num_workers):
    samples = [{"x": 1.0, "y": (label,)} for label in (1, 0, 0.5, 1)]
    loader = tdb.DataLoader(samples, 2, num_workers=num_workers)
    batches = iter(loader)
    next(batches)
    message = r"^DataLoader: batch\['y'\]\[0\] was int64 in earlier batches, but is float32"
    for again in (batches.__next__, batches.__next__, loader.as_dataset):
        with pytest.raises(TypeError, match=message):
            again()


def test_a_dtype_that_changes_with_the_shape_is_an_error_too():
    with pytest.raises(TypeError, match="batch was int64 in earlier batches, but is float32"):
        list(tdb.DataLoader([[1], [0.5, 2]]))


def test_a_collate_fn_may_get_samples_of_any_depth():
    tree = {"children": []}
    for _ in range(50):
        tree = {"children": [tree, tree]}
    loader = tdb.DataLoader(Calls(3, lambda _: tree), 3, collate_fn=len)
    assert plain(list(loader)) == [3]


def test_empty_and_missing_fields_are_no_change_of_dtype():
    samples = [{"a": []}, {"a": [0.5]}, {"b": "text", "a": [1.5]}, {"a": []}]
    assert len(list(tdb.DataLoader(samples))) == 4
