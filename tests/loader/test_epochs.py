"""Which samples come when, and what randomness they see."""

import concurrent.futures
import random

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented
from tests.resuming import plain


def epoch_of(loader):
    return plain(list(loader))


@pytest.mark.parametrize(
    ("size", "drop_last", "expected"),
    [
        (5, False, [[0, 1], [2, 3], [4]]),
        (5, True, [[0, 1], [2, 3]]),
        (4, True, [[0, 1], [2, 3]]),
        (1, True, []),
        (0, False, []),
    ],
)
def test_an_epoch_has_len_batches(size, drop_last, expected, num_workers):
    loader = tdb.DataLoader(range(size), 2, drop_last=drop_last, num_workers=num_workers)
    assert epoch_of(loader) == epoch_of(loader()) == expected
    assert len(loader) == len(expected)


def test_the_order_is_the_shared_function_of_seed_and_epoch():
    loader = tdb.DataLoader(range(2500), batch_size=100, shuffle=True, seed=-7)
    for epoch in range(2):
        assert loader.epoch == epoch
        expected = tdb.load_ops().databuf_permute(range(2500), 2500, seed=-7, epoch=epoch)
        assert plain(tf.concat(list(loader), 0)) == plain(expected)


@pytest.mark.parametrize("shard_index", range(3))
def test_a_snapshot_of_the_same_rows_gives_the_same_batches(tmp_path, shard_index):
    options = {"batch_size": 4, "shuffle": True, "seed": 5}
    options |= {"shard_index": shard_index, "num_shards": 3}
    snapshot = tdb.materialize(tf.data.Dataset.range(29), tmp_path)
    loader = tdb.DataLoader(range(29), **options)
    for epoch in range(2):
        assert epoch_of(loader) == epoch_of(snapshot.dataset(epoch=epoch, **options))


def test_a_huge_dataset_starts_at_once():
    batch = next(iter(tdb.DataLoader(range(10**10), batch_size=4, shuffle=True, seed=7)))
    assert plain(batch) == plain(tdb.load_ops().databuf_permute(range(4), 10**10, 7, 0))


def test_any_number_of_workers_gives_the_same_data():
    def two_epochs(**options):
        loader = tdb.DataLoader(Calls(23, augmented), 4, shuffle=True, seed=3, **options)
        return epoch_of(loader), epoch_of(loader)

    assert two_epochs() == two_epochs(num_workers=1) == two_epochs(num_workers=3, prefetch=1)


def test_randomness_depends_on_seed_epoch_and_index_alone():
    def draws(seed, **options):
        loader = tdb.DataLoader(Calls(20, augmented), seed=seed, **options)
        return {
            (epoch, index): (numpy[0], python)
            for epoch in range(2)
            for batch in epoch_of(loader)
            for index, numpy, python in zip(
                batch["index"], batch["numpy"], batch["python"], strict=True
            )
        }

    assert draws(0) == draws(0, batch_size=7, shuffle=True)
    assert len({value for seed in (0, 1) for pair in draws(seed).values() for value in pair}) == 160


def test_the_seeds_of_samples_never_change():
    loader = tdb.DataLoader(
        Calls(2, lambda _: (np.random.randint(1000), random.randrange(1000))), 2
    )
    assert epoch_of(loader) + epoch_of(loader) == [([203, 911], [110, 907]), ([6, 362], [40, 563])]


@pytest.mark.parametrize("from_generator", [False, True])
def test_the_callers_random_state_is_left_alone(from_generator):
    def draws(steps):
        np.random.seed(1)
        random.seed(1)
        return [(np.random.normal(), random.gauss(0, 1)) for _ in steps]

    loader = tdb.DataLoader(Calls(5, augmented))
    if from_generator:
        loader = tdb.DataLoader.from_generator(2, use_multiprocess=False)
        loader.set_batch_generator(lambda: map(augmented, range(5)))
    assert draws(loader) == draws(range(5))


def test_loaders_in_threads_do_not_mix_their_randomness():
    def load(seed):
        return epoch_of(tdb.DataLoader(Calls(300, augmented), batch_size=100, seed=seed))

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(load, range(3))) == list(map(load, range(3)))


@pytest.mark.parametrize("size", [12, 13, 14, 17])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shards_split_each_step_evenly(size, drop_last):
    options = {"dataset": range(size), "shuffle": True, "drop_last": drop_last}
    steps = epoch_of(tdb.DataLoader(batch_size=6, **options))
    shards = [
        tdb.DataLoader(batch_size=2, shard_index=i, num_shards=3, **options) for i in range(3)
    ]
    assert {len(shard) for shard in shards} == {len(steps)}
    for step, *shares in zip(steps, *map(epoch_of, shards), strict=True):
        assert shares == [share.tolist() for share in np.array_split(step, 3)]


@pytest.mark.parametrize("collate_fn", [None, lambda samples: tuple(map(list, zip(*samples)))])  # noqa: B905
def test_a_shard_without_a_share_gets_an_empty_batch(collate_fn, num_workers):
    options = {"collate_fn": collate_fn, "num_workers": num_workers}
    ((ids, name),) = tdb.DataLoader([([1, 2], "a")], shard_index=1, num_shards=2, **options)
    assert (ids.shape, ids.dtype, name.shape, name.dtype) == ((0, 2), tf.int64, (0,), tf.string)


def test_a_new_epoch_ends_the_last(num_workers):
    reference = tdb.DataLoader(range(40), 2, shuffle=True)
    loader = tdb.DataLoader(range(40), 2, shuffle=True, num_workers=num_workers)
    iter(loader)  # Hands nothing out, and so uses no epoch up.
    first = iter(loader)
    assert plain(next(first)) == epoch_of(reference)[0]
    assert epoch_of(loader) == epoch_of(reference)
    with pytest.raises(RuntimeError, match="epoch is over"):
        next(first)


def test_a_finished_iterator_stays_finished():
    loader = tdb.DataLoader(range(2))
    batches = iter(loader)
    assert len(list(batches)) == 2
    assert list(batches) == []
    assert loader.epoch == 1


def test_close_ends_the_epoch_but_not_the_loader(num_workers):
    with tdb.DataLoader(range(3), num_workers=num_workers) as loader:
        batches = iter(loader)
        next(batches)
    with pytest.raises(RuntimeError, match="was closed"):
        next(batches)
    assert epoch_of(loader) == [[0], [1], [2]]


def test_a_dataset_may_grow_between_epochs(num_workers):
    samples = [0]
    loader = tdb.DataLoader(samples, batch_size=2, num_workers=num_workers)
    assert epoch_of(loader) == [[0]]
    samples += [1, 2]
    assert epoch_of(loader) == [[0, 1], [2]]


def test_a_tf_function_is_pointed_to_as_dataset():
    loader = tdb.DataLoader(range(3))
    with pytest.raises(RuntimeError, match="as_dataset"):
        tf.function(lambda: next(iter(loader)), autograph=False)()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("dataset", iter([1]), TypeError),
        ("batch_size", 0, ValueError),
        ("batch_size", 1.5, TypeError),
        ("seed", None, TypeError),
        ("seed", 2**63, ValueError),
        ("num_workers", -1, ValueError),
        ("num_workers", 10**6, ValueError),
        ("places", ["/CPU:0", "/CPU:1"], ValueError),
        ("places", 0, TypeError),
        ("collate_fn", "pad", TypeError),
        ("worker_init_fn", 0, TypeError),
        ("shuffle", "false", TypeError),
        ("drop_last", "/CPU:0", TypeError),
        ("places", "", TypeError),
        ("timeout", True, TypeError),
        ("prefetch", 0, ValueError),
        ("timeout", 0, ValueError),
        ("timeout", float("nan"), ValueError),
        ("shard_index", 1, ValueError),
        ("num_shards", 0, ValueError),
    ],
)
def test_bad_arguments_are_named(name, value, error):
    with pytest.raises(error, match=name):
        tdb.DataLoader(**{"dataset": [1], name: value})


def test_what_is_mistaken_for_a_dataset_gets_its_remedy():
    for dataset, remedy in [
        (Calls, "Pass an instance"),
        (tf.data.Dataset.range(3), "Batch it with tf.data"),
        ("images/", "whose __getitem__ loads a sample"),
        ({"x": [1, 2], "y": [3, 4]}, "For columns"),
        (lambda: [1], "use DataLoader.from_generator"),
    ]:
        with pytest.raises(TypeError, match=remedy):
            tdb.DataLoader(dataset)
    assert epoch_of(tdb.DataLoader({0: 5, 1: 6}, 2)) == [[5, 6]]
