import itertools
import json
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests.buckets.pairs import buckets_for, in_memory, numbered_data, numbers, sizes_for
from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain
from tf_databuf.buckets import (
    ParallelDataSet,
    ParallelSampleIter,
    ShardedParallelSampleIter,
    shard_format,
)

SHARD_COUNTS = [[3, 0, 4], [0, 0, 0], [1, 2, 0], [2, 2, 1]]


def sharded(paths, counts=SHARD_COUNTS[0], **options):
    return ShardedParallelSampleIter(paths, buckets_for(counts), 2, sizes_for(counts, 2), **options)


def save_shards(folder, shard_counts):
    paths = [folder / f"shard{i}" for i in range(len(shard_counts))]
    for i, (path, counts) in enumerate(zip(paths, shard_counts, strict=True)):
        numbered_data(counts, first=1000 * i + 1).save(path)
    return paths


def epochs(iterator):
    while True:
        yield from iterator
        iterator.reset()


def take(iterator, count):
    return [plain(batch) for batch in itertools.islice(epochs(iterator), count)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return save_shards(tmp_path_factory.mktemp("shards"), SHARD_COUNTS)


@pytest.fixture(params=["in_memory", "sharded"])
def make(request):
    """Makes iterators over 15 rows, in 9 batches."""
    if request.param == "in_memory":
        return lambda **options: in_memory(numbered_data([7, 0, 5, 3]), **options)
    paths = request.getfixturevalue("shards")
    return lambda **options: sharded(paths, **options)


def test_a_batch_shifts_the_target_and_counts_the_first_factor():
    source = np.array([[[5, 1], [6, 0], [0, 9]]], np.float32)
    target = np.array([[2, 7, 3, 0, 0]], np.uint8)
    batch = in_memory(ParallelDataSet([source], [target])).next()
    assert plain(batch._asdict()) == {
        "source": 2 * source.tolist(),
        "target": 2 * [[2, 7, 0, 0]],
        "source_length": [2, 2],
        "target_length": [2, 2],
        "labels": {"target_label": 2 * [[7, 3, 0, 0]]},
        "weights": [1, 0],
        "samples": 2,
        "tokens": 6,
        "bucket_key": (10, 10),
    }
    assert (batch.source.dtype, batch.target.dtype) == (np.float32, np.uint8)


@pytest.mark.parametrize("factors", [(), (2,)])
def test_a_target_has_one_id_for_each_label_in_rows_of_any_length(factors):
    for words in range(5):
        sentence = [*range(3, 3 + words)]  # No id is taken for an end mark by its value.
        stored = np.array([[1, *sentence, 9] + [0] * (4 - words)])
        stored = np.stack([stored, 2 * stored], axis=2) if factors else stored
        before = stored.copy()
        batch = in_memory(ParallelDataSet([[[1]]], [stored]), 1).next()
        target, label = batch.target.reshape(5, -1), batch.labels["target_label"].reshape(5, -1)
        assert target[:, 0].tolist() == [1, *sentence] + [0] * (4 - words)
        assert batch.target_length.tolist() == [words + 1]
        assert ((target != 0) == (label != 0)).all()
        assert (stored == before).all()


def test_a_given_label_leaves_the_target_whole():
    batch = in_memory(ParallelDataSet([[[1]], []], [[[2, 3]], []], [[[4, 5]], []]), 1).next()
    assert (batch.target.tolist(), batch.labels["target_label"].tolist()) == ([[2, 3]], [[4, 5]])


def test_sources_stay_with_their_targets():
    ids = np.arange(1, 42)[:, None]
    for batch in in_memory(ParallelDataSet([ids], [np.hstack([ids + 100, ids + 200])]), 4):
        assert (batch.target == batch.source + 100).all()
        assert (batch.labels["target_label"] == batch.source + 200).all()


def test_every_epoch_has_every_row_once_in_a_new_order(make):
    iterator, orders = make(), []
    for _ in range(4):
        batches = []
        while iterator.iter_next():
            batches.append(iterator.next())
        with pytest.raises(StopIteration):
            iterator.next()
        assert [batch.samples for batch in batches] == [2] * 9
        orders.append(tuple(numbers(batches)))
        assert len(orders[-1]) == len(set(orders[-1])) == 15
        iterator.reset()
    assert len(set(orders)) == 4


def test_the_seed_decides_the_order(make):
    assert numbers(make(seed=1)) == numbers(make(seed=1)) != numbers(make(seed=2))


def test_copies_from_fill_up_weigh_nothing_after_saving(tmp_path):
    numbered_data([3, 0, 4]).fill_up(sizes_for([3, 0, 4], 5)).save(tmp_path / "shard")
    assert sorted(numbers(sharded([tmp_path / "shard"]))) == [1, 2, 3, 4, 5, 6, 7]


def test_two_shards_of_ten_buckets_of_twenty_rows_give_200_batches(tmp_path):
    counts = [20] * 10
    assert len(list(sharded(save_shards(tmp_path, [counts, counts]), counts))) == 200


def test_one_shard_gives_the_batches_of_the_same_data_in_memory(shards):
    one, other = sharded(shards[:1]), in_memory(ParallelDataSet.load(shards[0]))
    for _ in range(2):
        batches = plain(list(one))
        assert len(batches) == 4
        assert batches == plain(list(other))
        one.reset()
        other.reset()


def test_only_empty_shards_give_no_batch(shards):
    for iterator in (sharded(shards[1:2]), sharded([])):
        assert not iterator.iter_next()
        assert list(iterator.keras_batches()) == list(iterator.as_dataset()) == []


def test_shards_come_whole_in_shuffled_order(shards):
    iterator, orders = sharded(shards), set()
    for _ in range(6):
        order = [shard for shard, _ in itertools.groupby(n // 1000 for n in numbers(iterator))]
        assert sorted(order) == [0, 2, 3]
        orders.add(tuple(order))
        iterator.reset()
    assert len(orders) > 2


def test_at_most_two_shards_are_in_memory(shards, monkeypatch):
    read, arrays, alive = shard_format.read, [], []

    def counting_read(path):
        sides, header = read(path)
        arrays.append(weakref.ref(sides["source"][0]))
        alive.append(sum(array() is not None for array in arrays))
        return sides, header

    monkeypatch.setattr(shard_format, "read", counting_read)
    iterator = sharded(shards)
    for count in (20, 1, 5, 3):
        take(iterator, count)
        iterator.reset()
    assert max(alive) == 2


def test_a_replaced_shard_is_an_error_until_it_is_back(tmp_path):
    (path,) = save_shards(tmp_path, [[3, 0, 4]])
    iterator = sharded([path])
    numbered_data([3, 0, 4], first=50).save(path)
    with pytest.raises(ValueError, match="shard0 was replaced"):
        iterator.next()
    numbered_data([3, 0, 4]).save(path)
    assert sorted(numbers(iterator)) == [1, 2, 3, 4, 5, 6, 7]


def test_shards_are_still_found_after_a_change_of_directory(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(shards[0].parent)
    iterator = sharded([path.name for path in shards])
    monkeypatch.chdir(tmp_path)
    assert numbers(iterator) == numbers(sharded(shards))


def test_load_state_repeats_the_last_batch_and_then_follows_the_original(make, tmp_path):
    unbroken = take(make(seed=5), 30)
    original, loaded = make(seed=5), make()
    for step, _ in enumerate(itertools.islice(epochs(original), 19)):
        original.save_state(tmp_path / "state")
        loaded.reset()
        loaded.load_state(tmp_path / "state")
        assert take(loaded, 11) == unbroken[step : step + 11]


def test_load_state_repeats_nothing_at_the_start_of_an_epoch(make, tmp_path):
    original, loaded = make(), make()
    original.next()
    original.reset()
    original.save_state(tmp_path / "state")
    loaded.load_state(tmp_path / "state")
    assert take(loaded, 10) == take(original, 10)


def test_saving_straight_after_loading_goes_back_no_further(make, tmp_path):
    iterator = make()
    last = take(iterator, 3)[-1]
    for _ in range(2):
        iterator.save_state(tmp_path / "state")
        iterator.load_state(tmp_path / "state")
    assert plain(iterator.next()) == last


def test_a_checkpoint_goes_on_with_the_first_unseen_batch(make, tmp_path):
    assert_resumes_at_every_step(make, tmp_path, steps=12, outputs=epochs)


def test_a_checkpoint_resumes_in_another_process(shards, tmp_path):
    original = sharded(shards)
    take(original, 12)
    path = tf.train.Checkpoint(data=original).write(str(tmp_path / "checkpoint"))

    def resume():
        restored = sharded(shards)
        tf.train.Checkpoint(data=restored).read(path).assert_consumed()
        return take(restored, 10)

    assert in_new_process(resume) == take(original, 10)


def test_an_asynchronous_save_holds_the_position_of_its_call(make, tmp_path, monkeypatch):
    assert_saves_asynchronously(make, tmp_path, monkeypatch, lambda data: take(data, 2))


def test_state_of_other_data_or_batches_is_refused(tmp_path):
    data = numbered_data([7, 3])
    original = in_memory(data)
    original.save_state(tmp_path / "state")
    checkpoint = tf.train.Checkpoint(data=original).write(str(tmp_path / "checkpoint"))
    changed = numbered_data([7, 3])
    changed.target[1][2, 1] += 1
    for other, what in ((in_memory(changed), "other data"), (in_memory(data, 3), "batch sizes")):
        with pytest.raises(ValueError, match=what):
            other.load_state(tmp_path / "state")
        with pytest.raises(ValueError, match=what):
            tf.train.Checkpoint(data=other).read(checkpoint)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": None}, "no valid format version"),
        ({"position": 99}, "out of range"),
        ({"epoch": "1"}, "'epoch' is missing or of the wrong type"),
        ({"kind": "vocabulary"}, "holds no bucket iterator state"),
    ],
)
def test_state_is_json_and_checked(tmp_path, change, message):
    iterator, path = in_memory(numbered_data([7])), tmp_path / "state"
    iterator.save_state(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        iterator.load_state(path)


def test_keras_batches_finish_an_epoch_and_mask_padding_and_copies(make):
    iterator = make()
    expected = list(itertools.islice(epochs(make()), 18))
    take(iterator, 4)
    rest, following = list(iterator.keras_batches()), list(iterator.keras_batches())
    assert (len(rest), len(following)) == (5, 9)
    for (x, y, weights), batch in zip(rest + following, expected[4:], strict=True):
        assert plain((x, y)) == plain(((batch.source, batch.target), batch.labels["target_label"]))
        assert (weights == (y != 0) & (batch.weights[:, None] == 1)).all()


def test_as_dataset_gives_an_epoch_a_pass_and_keeps_the_iterator_in_step(make):
    iterator = make()
    dataset = iterator.as_dataset()
    expected = take(make(), 21)
    assert plain(list(dataset) + list(dataset) + list(dataset.take(2))) == expected[:20]
    assert plain(iterator.next()) == expected[20]
    assert plain(list(make().as_dataset(for_keras=True))) == plain(list(make().keras_batches()))


def test_as_dataset_has_one_spec_for_buckets_of_different_dtypes():
    source = [np.ones((1, 2, 3), np.uint8), [], np.full((1, 4, 3), -300, np.int16)]
    data = ParallelDataSet(source, [[[1, 2]], [], [[1, 2]]])
    dataset = in_memory(data, 1).as_dataset()
    assert dataset.element_spec.source == tf.TensorSpec([None, None, 3], tf.int16)
    assert sorted(int(batch.source[0, 0, 0]) for batch in dataset) == [-300, 1]


def test_data_that_does_not_match_the_buckets_is_refused():
    with pytest.raises(ValueError, match=r"source of width 11 in the bucket \(10, 10\)"):
        in_memory(ParallelDataSet([np.ones((1, 11))], [np.ones((1, 2))]))
    with pytest.raises(ValueError, match="has 1 buckets, but 2 are given"):
        ParallelSampleIter(numbered_data([1]), buckets_for([1, 1]), 2, sizes_for([1, 1], 2))
    with pytest.raises(ValueError, match='fill_up must be "replicate"'):
        in_memory(numbered_data([1]), fill_up="zeros")
    with pytest.raises(TypeError, match="the result of define_bucket_batch_sizes"):
        ParallelSampleIter(numbered_data([1]), buckets_for([1]), 2, [2])
    with pytest.raises(TypeError, match="pairs of a source and a target length"):
        ParallelSampleIter(numbered_data([1]), [10], 2, sizes_for([1], 2))
    with pytest.raises(TypeError, match="a list of paths"):
        sharded("shard0")
