"""Shuffles a file of sentence pairs into bucket shards, with one shard in memory at a time."""

import array
import bisect
import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_databuf import order
from tf_databuf.buckets.definitions import Bucket
from tf_databuf.buckets.parallel_data import ParallelDataSet
from tf_databuf.buckets.vocabulary import Vocabulary

_DEAL_BYTES = 2**24


def pair_line(source: Sequence[str], target: Sequence[str]) -> bytes:
    """A pair as a line of a scratch file. Words hold no white space, so a tab can part them."""
    return f"{' '.join(source)}\t{' '.join(target)}\n".encode()


def deal(pairs: Path, num_pairs: int, piles: Sequence[Path], seed: int) -> None:
    """Deals the lines of `pairs` at random into files whose line counts differ by one at most."""
    dealt = 0
    with open(pairs, "rb") as file:
        while lines := file.readlines(_DEAL_BYTES):
            places = order.permute(np.arange(dealt, dealt + len(lines)), num_pairs, seed, stream=0)
            dealt += len(lines)
            hands = collections.defaultdict(list)
            for line, pile in zip(lines, (places % len(piles)).tolist(), strict=True):
                hands[pile].append(line)
            for pile, hand in hands.items():
                with open(piles[pile], "ab") as output:  # There may be more than descriptors.
                    output.writelines(hand)


def encode_pile(
    pile: Path,
    buckets: Sequence[Bucket],
    source_vocabulary: Vocabulary,
    target_vocabulary: Vocabulary,
    seed: int,
) -> ParallelDataSet:
    """The pairs of `pile` as shuffled rows of ids, each in the first bucket that holds it.

    A source is its words and END. A target is START, its words and END, and one wider than its
    bucket, since a batch leaves out its first or its last position.
    """
    source_lens, target_lens = zip(*buckets, strict=True)
    sources = [array.array("i") for _ in buckets]
    targets = [array.array("i") for _ in buckets]
    with open(pile, "rb") as file:
        for line in file:
            source_text, target_text = line.decode().split("\t")
            source = [*source_vocabulary.encode(source_text.split()), Vocabulary.END]
            target = [*target_vocabulary.encode(target_text.split()), Vocabulary.END]
            bucket = max(
                bisect.bisect_left(source_lens, len(source)),
                bisect.bisect_left(target_lens, len(target)),
            )
            sources[bucket].fromlist(_padded(source, source_lens[bucket]))
            targets[bucket].fromlist([Vocabulary.START, *_padded(target, target_lens[bucket])])

    def shuffled(ids: array.array, width: int, bucket: int) -> np.ndarray:
        rows = np.frombuffer(ids, np.int32).reshape(-1, width)
        return rows[order.permutation(len(rows), seed, stream=bucket)]

    return ParallelDataSet(
        [shuffled(sources[i], width, i) for i, width in enumerate(source_lens)],
        [shuffled(targets[i], width + 1, i) for i, width in enumerate(target_lens)],
    )


def _padded(ids: list[int], width: int) -> list[int]:
    return ids + [Vocabulary.PAD] * (width - len(ids))
