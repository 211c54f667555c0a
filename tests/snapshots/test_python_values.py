"""The notice names the Python value that changed a key, and an object can have a key of its own."""

import argparse
import copy
import functools
import gc
import pickle
import weakref

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf.snapshots.keys.named_values import MAX_ENTRIES

REMEDY = "tdb.keyed(object, key)"


@pytest.fixture
def store(tmp_path):
    def store(rows):
        spec = tf.TensorSpec([], tf.int64)
        dataset = tf.data.Dataset.from_generator(rows, output_signature=spec)
        return tdb.materialize(dataset, tmp_path).path

    return store


def using(thing):
    def rows():
        yield int(thing is not None)

    return rows


class Tokenizer:
    def __init__(self, words):
        self.words = words

    def __call__(self, text, max_length=None):
        self.last_max_length = max_length
        return [self.words.index(word) for word in text.split()][:max_length]


def used(tokenizer, max_length):
    tokenizer("a", max_length)
    return tokenizer


def entries(count, last):
    return {f"k{number}": 0 for number in range(count - 1)} | {"last": last}


CHANGES = {
    "thing": lambda n: n,
    "thing.run_id": lambda n: argparse.Namespace(size=3, run_id=f"run-{n}"),
    "thing.log.'run id'": lambda n: {"log": [{"run id": n}], "size": 3},
    "thing.last_max_length": lambda n: used(Tokenizer(["a"]), n),
    "thing.new": lambda n: argparse.Namespace(**{"new": 1} if n == 2 else {}),
    "thing.last": lambda n: entries(MAX_ENTRIES, n),
    "thing.many": lambda n: {"many": entries(MAX_ENTRIES + 1, n)},
}


@pytest.mark.parametrize("path", CHANGES)
def test_the_notice_names_the_value_and_a_key_of_its_own_hides_it(store, capfd, path):
    one, two = ([CHANGES[path](n)] for n in (1, 2))
    assert store(using(one)) != store(using(two))
    log = capfd.readouterr().err
    assert f": the Python value rows > {path} changed," in log and REMEDY in log
    assert store(using(tdb.keyed(one, "same"))) == store(using(tdb.keyed(two, "same")))


def test_the_address_inside_a_fitted_vectorizer_is_named(store, capfd):
    from sklearn.feature_extraction.text import CountVectorizer

    one, two = (CountVectorizer(stop_words=["the"]).fit(["the cat", "a dog"]) for _ in range(2))
    # Newer releases of scikit-learn may leave it out of the pickle.
    differs = one.__getstate__() != two.__getstate__()
    assert (store(using(one)) != store(using(two))) == differs
    assert ("rows > thing._stop_words_id changed" in capfd.readouterr().err) == differs
    paths = {store(using(tdb.keyed(each, each.vocabulary_))) for each in (one, two)}
    assert len(paths) == 1


def test_an_own_key_counts_and_so_does_the_class(store):
    things = [(Tokenizer([]), 1), (Tokenizer([]), 2), (argparse.Namespace(), 1)]
    assert len({store(using(tdb.keyed(*pair))) for pair in things}) == 3


def test_a_class_gives_the_key_of_its_instances(store):
    class Keyed(Tokenizer):
        def __snapshot_key__(self):
            return self.words

    first = store(using(Keyed(["a"])))
    assert store(using(used(Keyed(["a"]), 5))) == first != store(using(Keyed(["b"])))


def test_a_key_stands_for_what_cannot_be_hashed(store):
    running = (number for number in range(3))
    with pytest.raises(ValueError, match=r"rows > thing, of type generator.*tdb\.keyed"):
        store(using(running))
    assert store(using(tdb.keyed(running, "three")))


def test_a_function_takes_a_key(store):
    paths = {store(tdb.keyed(using(number), "same")) for number in (1, 2)}
    assert len(paths) == 1
    assert store(tdb.keyed(functools.partial(range, 2), "same")) not in paths


def test_a_key_leaves_the_object_as_it_is(store):
    tokenizer = Tokenizer(["a"])
    before, unkeyed = pickle.dumps(tokenizer), store(using(Tokenizer(["a"])))
    assert tdb.keyed(tokenizer, "key") is tokenizer
    assert pickle.dumps(tokenizer) == before
    assert store(using(copy.copy(tokenizer))) == unkeyed
    alive = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert alive() is None


def test_what_cannot_take_a_key_is_refused():
    with pytest.raises(TypeError, match="object that holds it"):
        tdb.keyed("run-1", "key")
    with pytest.raises(ValueError, match="other than the object"):
        tdb.keyed(thing := [], thing)
