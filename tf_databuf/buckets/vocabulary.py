"""Words and their ids."""

import collections
import heapq
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tf_databuf.buckets import files, records
from tf_databuf.buckets.text import split_words
from tf_databuf.paths import PathLike

_KIND = "vocabulary"
_RESERVED = ("<pad>", "<unk>", "<s>", "</s>")
_MIN_COUNTED_WORDS = 2_000_000


class Vocabulary:
    """Numbers `words` from 4 on. No text maps to a reserved id: a literal "</s>" is a word.

    >>> vocabulary = tdb.buckets.Vocabulary(["the", "cat"])
    >>> vocabulary.encode("the black cat")
    [4, 1, 5]
    >>> vocabulary.decode([2, 4, 1, 5, 3, 0])
    'the <unk> cat'
    """

    PAD, UNKNOWN, START, END = range(len(_RESERVED))

    def __init__(self, words: Iterable[str]) -> None:
        if isinstance(words, str | os.PathLike | io.IOBase):
            raise TypeError(
                "Vocabulary takes a list of words. To read a file, use Vocabulary.load."
            )
        self.words = tuple(words)
        if not all(isinstance(word, str) for word in self.words):
            raise ValueError("A vocabulary's words must be strings.")
        if isinstance(words, set | frozenset):  # Its order differs from process to process.
            self.words = tuple(sorted(self.words))
        self._spellings = _RESERVED + self.words
        self._ids = {word: i for i, word in enumerate(self.words, start=len(_RESERVED))}
        if len(self._ids) != len(self.words):
            raise ValueError("A vocabulary's words must be distinct.")
        if _gives_ids(words) and words != self._ids:
            warnings.warn(
                f"Vocabulary numbers its words itself, from {len(_RESERVED)} on, and does not keep "
                "the ids in this dict. Give it a list of the words, without the reserved ones.",
                stacklevel=2,
            )

    def __len__(self) -> int:
        """The number of ids, the reserved ones included: the size of an embedding."""
        return len(self._spellings)

    def encode(self, sentence: str | Sequence[str]) -> list[int]:
        """The ids of a sentence's words, with no start or end mark."""
        if isinstance(sentence, bytes):
            raise TypeError("Vocabulary.encode takes a str or a list of words. Decode the bytes.")
        words = split_words(sentence) if isinstance(sentence, str) else sentence
        id_of, unknown = self._ids.get, self.UNKNOWN
        ids = [id_of(word, unknown) for word in words]
        if unknown in ids and (others := [word for word in words if not isinstance(word, str)]):
            raise TypeError(f"Vocabulary.encode takes words as str, but got {others[0]!r}.")
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """The words up to the first end mark."""
        row, words = np.asarray(list(ids)), []
        if row.ndim != 1:
            raise ValueError(f"Vocabulary.decode takes one row of ids, not the shape {row.shape}.")
        if row.dtype.kind in "bSU" or (row != row.astype(np.int64)).any():
            raise TypeError(f"Vocabulary.decode takes whole numbers, but got {row}.")
        for i in map(int, row):
            if not 0 <= i < len(self):
                raise ValueError(f"There is no id {i} in a vocabulary of size {len(self)}.")
            if i == self.END:
                break
            if i not in (self.PAD, self.START):
                words.append(self._spellings[i])
        return " ".join(words)

    def save(self, path: PathLike) -> None:
        files.write_text(path, records.dumps(_KIND, {"reserved": _RESERVED, "words": self.words}))

    @classmethod
    def load(cls, path: PathLike) -> "Vocabulary":
        return cls(**records.loads(_KIND, files.local(path).read_bytes(), path, {"words": list}))


def _gives_ids(words: Iterable[str]) -> bool:
    """Whether this is a dict from words to consecutive numbers."""
    if not isinstance(words, Mapping) or isinstance(words, collections.Counter):
        return False
    ids = {value for value in words.values() if isinstance(value, int | np.integer)}
    return len(ids) == len(words) > 0 and max(ids) - min(ids) == len(ids) - 1


class WordCounter:
    """Finds the `num_words` most frequent words in bounded memory.

    Counts are exact up to millions of distinct words. Past that, the rarest are forgotten.
    """

    def __init__(self, num_words: int) -> None:
        self._num_words = num_words
        self._capacity = max(_MIN_COUNTED_WORDS, 4 * num_words)
        self._counts: collections.Counter[str] = collections.Counter()

    def add(self, words: Iterable[str]) -> None:
        self._counts.update(words)
        if len(self._counts) > self._capacity:
            self._counts = collections.Counter(dict(self._most_frequent(self._capacity // 2)))

    def vocabulary(self, min_count: int) -> Vocabulary:
        frequent = self._most_frequent(self._num_words)
        return Vocabulary(word for word, count in frequent if count >= min_count)

    def _most_frequent(self, limit: int) -> list[tuple[str, int]]:
        return heapq.nsmallest(limit, self._counts.items(), key=lambda item: (-item[1], item[0]))
