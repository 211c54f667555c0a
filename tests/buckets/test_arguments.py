"""Arguments that could be taken for something else are refused."""

import collections
import io

import numpy as np
import pytest

from tf_databuf.buckets import (
    ParallelDataSet,
    Vocabulary,
    define_bucket_batch_sizes,
    define_parallel_buckets,
    prepare,
)

BUCKETS = [(5, 5), (9, 9)]
ROWS = [np.ones((3, 2))]
WORDS = Vocabulary(["a", "b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prepare("s", "t", "out", overwrite="no"), "overwrite must be True or False"),
        (lambda: prepare("s", "t", "out", bucket_scaling=1.5), "bucket_scaling must be True"),
        (lambda: prepare("s", "t", "out", progress="off"), "progress must be True or False"),
        (lambda: define_parallel_buckets(9, 9, 3, "false", 2.0), "must be a number"),
        (lambda: define_parallel_buckets(9, 9, 3, 1.5, 2.0), "gives the ratio 1.5"),
        (lambda: define_bucket_batch_sizes(BUCKETS, 9, "sentence", 1, [4, 8]), "batch_by_words"),
        (lambda: define_bucket_batch_sizes(set(BUCKETS), 9, True, 1, [4, 8]), "must be pairs"),
        (lambda: define_bucket_batch_sizes(BUCKETS, 9, True, 1, {5: 4, 9: 8}), "must be a list"),
        (lambda: ParallelDataSet(ROWS, ROWS, num_copies=[1.5]), "must be an integer"),
        (lambda: Vocabulary(io.StringIO("a\nb\n")), "takes a list of words"),
        (lambda: WORDS.encode([b"a", b"b"]), "takes words as str"),
        (lambda: WORDS.encode([4, 5]), "takes words as str"),
        (lambda: WORDS.decode([0.1, 4.9]), "takes whole numbers"),
        (lambda: WORDS.decode([True, False]), "takes whole numbers"),
        (lambda: WORDS.decode("45"), "takes whole numbers"),
    ],
)
def test_an_argument_is_not_misread(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("ids", [{"a": 0, "b": 1}, {"a": 5, "b": 4}])
def test_ids_that_a_vocabulary_does_not_keep_give_a_warning(ids):
    with pytest.warns(UserWarning, match="does not keep the ids"):
        assert Vocabulary(ids).encode("a b") == [4, 5]


@pytest.mark.filterwarnings("error")
def test_words_may_come_in_any_collection_that_gives_no_other_ids():
    letters = "abcdefgh"
    ids = {letter: 4 + i for i, letter in enumerate(letters)}
    counts = collections.Counter({letter: 8 - i for i, letter in enumerate(letters)})
    for words in (set(letters), dict.fromkeys(letters), ids, counts):
        assert Vocabulary(words).words == tuple(letters)
    assert WORDS.decode(np.array([5.0, 4.0])) == "b a"
    assert WORDS.decode([]) == ""
