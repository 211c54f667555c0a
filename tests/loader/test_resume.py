import itertools
import json

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.loader.datasets import Calls, augmented, record, recorded
from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain
from tf_databuf.loader import position


def endless(loader):
    while True:
        yield from loader


def save(loader, folder):
    return tf.train.Checkpoint(loader=loader).write(str(folder / "loader"))


def restore(loader, path):
    tf.train.Checkpoint(loader=loader).read(path).assert_consumed()
    return loader


def take(batches, count):
    return plain(list(itertools.islice(batches, count)))


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"shard_index": 1, "num_shards": 2}])
def test_a_dataset_resumes_at_every_step_of_several_epochs(tmp_path, options):
    def make():
        return tdb.DataLoader(Calls(7, augmented), 3, shuffle=True, **options)

    assert_resumes_at_every_step(make, tmp_path, steps=8, outputs=endless)


def test_an_asynchronous_save_holds_the_position_of_its_call(tmp_path, monkeypatch):
    def make():
        return tdb.DataLoader(range(7), 3, shuffle=True)

    assert_saves_asynchronously(make, tmp_path, monkeypatch, lambda loader: plain(list(loader)))


def test_the_number_of_workers_may_change(tmp_path):
    counts = itertools.cycle([0, 2, 1])

    def make():
        return tdb.DataLoader(Calls(7, augmented), 2, shuffle=True, num_workers=next(counts))

    assert_resumes_at_every_step(make, tmp_path)


def test_a_generator_resumes_at_every_step(tmp_path, use_multiprocess):
    def make():
        loader = tdb.DataLoader.from_generator(4, use_multiprocess)
        return loader.set_sample_generator(lambda: map(augmented, range(5)), batch_size=2)

    assert_resumes_at_every_step(make, tmp_path, steps=5, outputs=endless)


def test_another_process_resumes_without_loading_skipped_samples(tmp_path):
    log = tmp_path / "loaded"
    loader = tdb.DataLoader(range(20), 3, shuffle=True, num_workers=2)
    batches = iter(loader)
    take(batches, 4)
    path = save(loader, tmp_path)

    def resume():
        dataset = Calls(20, lambda index: record(log, index))
        return plain(list(restore(tdb.DataLoader(dataset, 3, shuffle=True, num_workers=1), path)))

    rest = plain(list(batches))
    assert in_new_process(resume) == rest
    assert recorded(log) == list(itertools.chain(*rest))


def test_an_epoch_is_over_once_its_loop_has_ended(tmp_path):
    loader = tdb.DataLoader(range(4), 2, shuffle=True)
    batches = iter(loader)
    take(batches, 2)
    in_the_loop = restore(tdb.DataLoader(range(4), 2, shuffle=True), save(loader, tmp_path))
    assert list(batches) == []
    after_the_loop = restore(tdb.DataLoader(range(4), 2, shuffle=True), save(loader, tmp_path))

    assert list(in_the_loop) == []
    assert plain(list(in_the_loop)) == plain(list(after_the_loop)) == plain(list(loader))


def test_batch_size_and_shards_may_change(tmp_path):
    loader = tdb.DataLoader(range(11), 2, shard_index=1, num_shards=2)
    next(iter(loader))
    restored = restore(tdb.DataLoader(range(11), 3), save(loader, tmp_path))
    assert plain(list(restored)) == [[4, 5, 6], [7, 8, 9], [10]]


def test_a_running_iterator_follows_a_restore(tmp_path, num_workers):
    loader = tdb.DataLoader(range(9), num_workers=num_workers)
    batches = iter(loader)
    take(batches, 2)
    path = save(loader, tmp_path)
    take(batches, 3)
    restore(loader, path)
    assert plain(list(batches)) == [[i] for i in range(2, 9)]


def test_a_restored_position_survives_saving_and_unused_iterators(tmp_path):
    loader = tdb.DataLoader(range(3))
    next(iter(loader))
    restored = restore(tdb.DataLoader(range(3)), save(loader, tmp_path))
    iter(restored)
    again = restore(tdb.DataLoader(range(3)), save(restored, tmp_path))
    assert plain(list(restored)) == plain(list(again)) == [[1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed=0, but this loader has seed=1"),
        ({"shuffle": True}, "shuffle=False"),
        ({"dataset": range(6)}, "samples=5"),
    ],
)
def test_a_loader_with_other_data_is_refused(tmp_path, change, message):
    loader = tdb.DataLoader(range(5))
    next(iter(loader))
    with pytest.raises(ValueError, match=message):
        restore(tdb.DataLoader(**{"dataset": range(5), **change}), save(loader, tmp_path))


def test_a_generator_may_be_set_after_the_restore_but_must_fit(tmp_path):
    def restored():
        return restore(tdb.DataLoader.from_generator(2, use_multiprocess=False), path)

    loader = tdb.DataLoader.from_generator(2, False).set_sample_generator(lambda: range(6), 2)
    take(loader, 2)
    path = save(loader, tmp_path)
    assert plain(list(restored().set_sample_generator(lambda: range(6), 2))) == [[4, 5]]
    with pytest.raises(ValueError, match="batch_size=2"):
        restored().set_sample_generator(lambda: range(6), 3)
    with pytest.raises(ValueError, match="continue after 2 batches, but ended after 1"):
        list(restored().set_sample_generator(lambda: range(2), 2))
    with pytest.raises(ValueError, match="source='generator'"):
        restore(tdb.DataLoader(range(6), 2), path)


def test_a_checkpoint_of_a_newer_release_is_refused_and_changes_nothing(tmp_path, monkeypatch):
    loader = tdb.DataLoader(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(position, "_FORMAT_VERSION", 3)
        path = save(loader, tmp_path)
    batches = iter(loader)
    next(batches)
    with pytest.raises(ValueError, match=r"version 3, so a newer tf_databuf wrote it.*Upgrade"):
        restore(loader, path)
    assert plain(list(batches)) == [[1], [2]]


def test_foreign_state_is_refused():
    loader = tdb.DataLoader(range(5))
    state = json.loads(loader.serialize())
    with pytest.raises(ValueError, match="no valid format version"):
        loader.deserialize(json.dumps({**state, "format_version": None}))
    for text in ("", "[]", json.dumps({**state, "offset": -1})):
        with pytest.raises(ValueError, match="doesn't hold a loader's position"):
            loader.deserialize(text)
