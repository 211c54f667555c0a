import numpy as np
import pytest

from tf_databuf.buckets import define_bucket_batch_sizes, define_parallel_buckets

TENS = [(n, n) for n in range(10, 101, 10)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((100, 100, 10, 1, 1.0), TENS),
        ((100, 100, 10, 1.0), TENS),
        ((100, 100), TENS),
        ((25, 25, 10), [(10, 10), (20, 20), (25, 25)]),
        ((5, 3, 10), [(5, 3)]),
        ((20, 30, 10, True, 2.0), [(5, 10), (10, 20), (15, 30), (20, 30)]),
        ((20, 30, 10, 2.0), [(5, 10), (10, 20), (15, 30), (20, 30)]),
        ((20, 30, 10, 2), [(5, 10), (10, 20), (15, 30), (20, 30)]),
        ((20, 30, 10, np.float32(2)), [(5, 10), (10, 20), (15, 30), (20, 30)]),
        ((20, 30, 10, 0), [(10, 10), (20, 20), (20, 30)]),
        ((30, 20, 10, True, 0.66), [(10, 7), (20, 14), (30, 20)]),
        ((20, 30, 10, False, 2.0), [(10, 10), (20, 20), (20, 30)]),
        ((4, 20, 10, True, 100.0), [(2, 10), (2, 20), (3, 20), (4, 20)]),
        ((3, 3, 1), [(2, 2), (3, 3)]),
        ((1, 1, 1), [(2, 2)]),
    ],
)
def test_buckets_step_up_to_their_maxima(arguments, expected):
    assert define_parallel_buckets(*arguments) == expected


@pytest.mark.parametrize(
    "arguments",
    [(0, 9), (9, -1), (9, 9, 0), (9, 9, 3, True, 0.0), (9, 9, 3, True, float("nan")), (10**12, 9)],
)
def test_impossible_buckets_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        define_parallel_buckets(*arguments)


def test_by_sentences_every_bucket_gets_the_batch_size():
    sizes = define_bucket_batch_sizes([(10, 10), (20, 30)], 7, False, 2, [4.5, None])
    assert [(s.bucket, s.batch_size, s.average_target_words_per_batch) for s in sizes] == [
        ((10, 10), 7, 31.5),
        ((20, 30), 7, 210),
    ]


def test_by_words_rows_are_the_nearest_multiple_of_the_devices():
    averages = [9.0, None, 100.0]
    sizes = define_bucket_batch_sizes([(10, 10), (30, 30), (100, 100)], 100, True, 4, averages)
    assert [size.batch_size for size in sizes] == [12, 4, 4]
    assert averages[1] is None


def test_by_words_the_last_bucket_covers_every_other():
    sizes = define_bucket_batch_sizes([(25, 10), (30, 20)], 100, True, 2, [5, None])
    assert [size.batch_size for size in sizes] == [20, 18]  # 16 x 30 < 20 x 25 <= 18 x 30
    assert sizes[-1].average_target_words_per_batch == 18 * 20


def test_impossible_batch_sizes_are_refused():
    with pytest.raises(ValueError, match="19 words cannot hold one target of length 20"):
        define_bucket_batch_sizes([(10, 10), (20, 20)], 19, True, 1, [None, None])
    with pytest.raises(ValueError, match="1 entries for 2 buckets"):
        define_bucket_batch_sizes([(10, 10), (20, 20)], 2, False, 1, [None])
    with pytest.raises(TypeError, match=r"give \[None\] \* len\(buckets\)"):
        define_bucket_batch_sizes([(10, 10)], 2, False, 1, None)
    with pytest.raises(ValueError, match="positive or None"):
        define_bucket_batch_sizes([(10, 10)], 20, True, 1, [0])
    with pytest.raises(TypeError, match="batch_size must be an integer"):
        define_bucket_batch_sizes([(10, 10)], 2.5, False, 1, [None])
