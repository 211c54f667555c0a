"""Keras's own loaders resume exactly, also without a seed, which each process then draws anew."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import utils

import tf_databuf as tdb
from tests.training import corpora
from tests.training.runs import Listener, assert_resumes_from_every_save, train

pytestmark = pytest.mark.filterwarnings("error:tdb.fit")

SERIES = np.arange(12.0)


def images(root, **options):
    return utils.image_dataset_from_directory(
        root / "images", batch_size=4, image_size=(4, 4), **options
    )


def augmented(root):
    flip = keras.layers.RandomFlip()
    rows = images(root, label_mode="categorical").unbatch().filter(lambda x, y: True).take(10)
    rows = rows.cache().shuffle(4, seed=1).apply(tdb.random_map(lambda x, y: (flip(x), y)))
    return rows.batch(4).prefetch(2)


LOADERS = {
    "augmented": augmented,
    "texts": lambda root: utils.text_dataset_from_directory(root / "texts", batch_size=4),
    "sounds": lambda root: utils.audio_dataset_from_directory(root / "sounds", batch_size=4),
    "series": lambda _: utils.timeseries_dataset_from_array(
        SERIES, SERIES[2:], 2, batch_size=4, shuffle=True
    ),
}


class Hashing(Listener):
    """Remembers a number for each row, which depends on all of its values and their order."""

    def train_step(self, data):
        x, y = (tf.reshape(each, [tf.shape(each)[0], -1]) for each in data)
        texts = [x if x.dtype == tf.string else tf.as_string(x), tf.as_string(y)]
        rows = tf.strings.reduce_join(tf.concat(texts, 1), axis=1)
        return super().train_step(tf.strings.to_hash_bucket_fast(rows, 2**20))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return corpora.write(tmp_path_factory.mktemp("corpora"))


@pytest.mark.parametrize("name", LOADERS)
def test_it_resumes_at_every_step(tmp_path, root, name):
    model = Hashing()
    np.random.seed(0)
    assert_resumes_from_every_save(model, lambda: LOADERS[name](root), tmp_path, epochs=2)
    first, second = np.reshape(model.numbers(), [2, 10]).tolist()
    assert len(set(first)) == 10
    assert first != second


class Validated(Hashing):
    test_step = Hashing.train_step


@pytest.mark.parametrize("is_split_off", [False, True])
def test_the_validation_data_keeps_its_seed_too(tmp_path, root, is_split_off):
    made = []

    def training():
        made.append(LOADERS["texts"](root))
        return made[-1].skip(1)

    def validation():
        return {"validation_data": (made[-1] if is_split_off else LOADERS["texts"](root)).take(1)}

    np.random.seed(0)
    assert_resumes_from_every_save(Validated(), training, tmp_path, validation)


def test_other_files_and_another_split_are_refused(tmp_path, root):
    split = {"validation_split": 0.2, "subset": "training"}
    train(Hashing(), images(root, seed=1, **split), tmp_path, epochs=1)
    for other in (images(root, seed=2, **split), images(root)):
        with pytest.raises(ValueError, match="other data"):
            train(Hashing(), other, tmp_path)
