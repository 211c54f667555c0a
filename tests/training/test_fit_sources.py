"""`tdb.fit` with the package's buffers, bucket iterators, loaders and segments."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import Listener, assert_resumes_from_every_save, train, values_of


def make_buffer():
    return tdb.DataBuffer(tf.TensorSpec([], tf.int64), capacity=4, seed=1)


def test_a_buffer_that_a_callback_fills(tmp_path):
    newest = []

    def make_data():
        newest[:] = [make_buffer()]
        return newest[0].as_dataset(2)

    def more():
        def add(batch, logs):
            newest[0].add_batch(np.array([batch + 10 * int(model.count.numpy())]))

        callback = keras.callbacks.LambdaCallback(on_train_batch_begin=add)
        return {"track": {"buffer": newest[0]}, "callbacks": [callback]}

    model = Listener()
    assert_resumes_from_every_save(model, make_data, tmp_path, more, steps_per_epoch=3)
    assert len(set(model.numbers())) > 4


def test_a_buffer_must_be_tracked_and_not_prefetched(tmp_path):
    buffer = make_buffer()
    with pytest.raises(ValueError, match="buffer that is not saved"):
        train(Listener(), buffer.as_dataset(2), tmp_path, steps_per_epoch=1)
    with pytest.raises(ValueError, match="Prefetch runs Databuf"):
        data = buffer.as_dataset(2).prefetch(1)
        train(Listener(), data, tmp_path, steps_per_epoch=1, track={"buffer": buffer})


def test_segments_of_shuffled_sequences(tmp_path):
    def make(num_unroll=2):
        sequences = tf.data.Dataset.range(1, 5).shuffle(4, seed=1).map(lambda n: tf.fill([n], n))
        return sequences.apply(tdb.segment(num_unroll, 2))

    assert_resumes_from_every_save(Listener(), make, tmp_path)
    with pytest.raises(ValueError, match=r"other data: .* DatabufSegment"):
        train(Listener(), make(num_unroll=3), tmp_path / "run")


def bucket_iterator(first=1):
    ids = np.arange(first, first + 6).reshape(-1, 1)
    source = [np.tile(ids[:4], 2), np.tile(ids[4:], 3)]
    buckets = [(2, 2), (3, 3)]
    sizes = tdb.buckets.define_bucket_batch_sizes(buckets, 2, False, 1, [None, None])
    data = tdb.buckets.ParallelDataSet(source, source)
    return tdb.buckets.ParallelSampleIter(data, buckets, 2, sizes, seed=1)


def loader(rows=5, **options):
    return tdb.DataLoader(np.arange(rows), batch_size=2, shuffle=True, **options)


def generator_loader():
    loader = tdb.DataLoader.from_generator(capacity=2, use_multiprocess=False)
    loader.set_batch_generator(lambda: ([np.array([number])] for number in range(3)))
    return loader


@pytest.mark.parametrize("steps_per_epoch", [None, 2])
@pytest.mark.parametrize("make", [bucket_iterator, loader, generator_loader])
def test_it_resumes_at_every_step(tmp_path, make, steps_per_epoch):
    model = Listener()
    assert_resumes_from_every_save(model, make, tmp_path, steps_per_epoch=steps_per_epoch)

    data, expected = make(), []
    for _ in range(2 if steps_per_epoch else 3):
        for batch in data.keras_batches() if make is bucket_iterator else data:
            expected += np.ravel(tf.nest.flatten(batch)[0]).tolist()
    assert model.numbers() == expected


def test_a_loader_with_worker_processes_goes_on_without_them(tmp_path):
    unbroken, _ = train(Listener(), loader(), tmp_path / "unbroken")
    with loader(num_workers=2) as data:
        train(Listener(), data, tmp_path / "broken", epochs=1)
    assert train(Listener(), loader(), tmp_path / "broken") == (unbroken, 6)


@pytest.mark.parametrize("make", [bucket_iterator, loader])
def test_other_data_is_refused_and_the_model_stays_as_it_was(tmp_path, make):
    train(Listener(), make(), tmp_path, epochs=1)
    model = Listener()
    before = values_of(model)
    with pytest.raises(ValueError, match="other"):
        train(model, make(7), tmp_path)
    assert values_of(model) == before
