"""From two text files to vocabularies and shuffled bucket shards."""

import dataclasses
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tf_databuf import order
from tf_databuf.buckets import files, prepared, scratch, sharding, text
from tf_databuf.buckets.definitions import MAX_SEQ_LEN, define_parallel_buckets
from tf_databuf.buckets.parallel_data import ParallelDataSet
from tf_databuf.buckets.prepared import BucketReport, PreparedData
from tf_databuf.buckets.vocabulary import Vocabulary, WordCounter
from tf_databuf.checks import boolean, integer
from tf_databuf.paths import PathLike


def prepare(
    source: PathLike,
    target: PathLike,
    output: PathLike,
    *,
    max_seq_len_source: int = 100,
    max_seq_len_target: int = 100,
    bucket_width: int = 10,
    bucket_scaling: bool = True,
    num_words: int = 50_000,
    min_count: int = 1,
    vocabularies_from: PathLike | None = None,
    pairs_per_shard: int = 1_000_000,
    seed: int = 0,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> PreparedData:
    """Turns parallel text into vocabularies and shuffled shards, and reports what it kept.

    >>> import pathlib
    >>> _ = pathlib.Path("en.txt").write_text("good morning\\nthank you\\n\\n")
    >>> _ = pathlib.Path("de.txt").write_text("guten Morgen\\ndanke\\nbitte\\n")
    >>> data = tdb.buckets.prepare("en.txt", "de.txt", "en-de")
    >>> data.kept, data.dropped_empty
    (2, 1)

    Args:
        source: a text file, gzipped or not, with a sentence a line and white space between words.
        target: the translations, line by line.
        output: the folder to make. It appears whole or not at all.
        max_seq_len_source: pairs with a longer source are dropped. The end mark counts as one.
        max_seq_len_target: the same for targets.
        bucket_width: as in `define_parallel_buckets`.
        bucket_scaling: likewise, with the length ratio of the kept pairs.
        num_words: each vocabulary keeps at most this many of the most frequent words.
        min_count: and only those that occur this often.
        vocabularies_from: an earlier output whose vocabularies to use, as for validation data.
        pairs_per_shard: the most pairs in a shard. Memory grows with this, not with the files.
        seed: decides the shuffle.
        encoding: that of files with no byte-order mark; by default UTF-8 or UTF-16.
        overwrite: whether to replace an earlier output. No other folder is ever replaced.
        progress: whether to show progress bars; by default, on a terminal.

    Raises:
        ValueError: the files differ in their number of lines, cannot be decoded, or have no pair
            to keep. The message gives the file and the line.
        OSError: a file cannot be read or written, or `output` is taken.
    """
    corpus = _Corpus(
        integer("max_seq_len_source", max_seq_len_source, 2, MAX_SEQ_LEN),
        integer("max_seq_len_target", max_seq_len_target, 2, MAX_SEQ_LEN),
        integer("num_words", num_words, 1),
    )
    integer("bucket_width", bucket_width, 1)
    integer("min_count", min_count, 1)
    integer("pairs_per_shard", pairs_per_shard, 1)
    seed = integer("seed", seed)
    bucket_scaling = boolean("bucket_scaling", bucket_scaling)
    overwrite = boolean("overwrite", overwrite)
    hidden = None if progress is None else not boolean("progress", progress)
    source, target, output = map(files.local, (source, target, output))
    scratch.remove_abandoned(output.resolve())  # Also if this call is refused.
    _check_output(output, overwrite)
    vocabularies = None
    if vocabularies_from is not None:
        earlier = PreparedData.open(vocabularies_from)
        vocabularies = earlier.source_vocabulary, earlier.target_vocabulary

    with files.replacing(output) as folder:
        pairs = folder.with_name("pairs")
        size = os.path.getsize(source) + os.path.getsize(target)
        with tqdm(desc="Reading", total=size, unit="B", unit_scale=True, disable=hidden) as bar:
            corpus.read(text.read_pairs(source, target, encoding, bar.update), pairs)
        if corpus.kept == 0:
            raise ValueError(
                f"{source} and {target} have no pair to keep: {corpus.dropped_empty} have an "
                f"empty side, and {corpus.dropped_too_long} exceed the maximum lengths."
            )
        vocabularies = vocabularies or corpus.vocabularies(min_count)
        vocabularies[0].save(folder / prepared.SOURCE_VOCABULARY_FILE)
        vocabularies[1].save(folder / prepared.TARGET_VOCABULARY_FILE)

        buckets = define_parallel_buckets(
            *corpus.max_lens, bucket_width, bucket_scaling, corpus.length_ratio
        )
        result = PreparedData(
            folder,
            math.ceil(corpus.kept / pairs_per_shard),
            corpus.dropped_empty,
            corpus.dropped_too_long,
            [BucketReport(bucket) for bucket in buckets],
        )
        with tqdm(desc="Writing", total=corpus.kept, unit=" pairs", disable=hidden) as bar:
            _write_shards(pairs, corpus.kept, vocabularies, seed, result, bar)
        prepared.write_report(result)
        _check_output(output, overwrite)  # Much time may have passed.
    return dataclasses.replace(result, path=output)


class _Corpus:
    """What one pass over the text finds out."""

    def __init__(self, max_source_len: int, max_target_len: int, num_words: int) -> None:
        self.max_lens = max_source_len, max_target_len
        self.kept = self.dropped_empty = self.dropped_too_long = 0
        self._source_tokens = self._target_tokens = 0
        self._source_words, self._target_words = WordCounter(num_words), WordCounter(num_words)

    def read(self, pairs: Iterable[tuple[list[str], list[str]]], kept_pairs: Path) -> None:
        with open(kept_pairs, "wb") as file:
            for source, target in pairs:
                if not source or not target:
                    self.dropped_empty += 1
                elif len(source) >= self.max_lens[0] or len(target) >= self.max_lens[1]:
                    self.dropped_too_long += 1
                else:
                    self.kept += 1
                    self._source_tokens += len(source) + 1
                    self._target_tokens += len(target) + 1
                    self._source_words.add(source)
                    self._target_words.add(target)
                    file.write(sharding.pair_line(source, target))

    @property
    def length_ratio(self) -> float:
        return self._target_tokens / self._source_tokens

    def vocabularies(self, min_count: int) -> tuple[Vocabulary, Vocabulary]:
        return self._source_words.vocabulary(min_count), self._target_words.vocabulary(min_count)


def _check_output(output: Path, overwrite: bool) -> None:
    if files.is_vacant(output):
        return
    if not (output / prepared.REPORT_FILE).is_file():
        raise FileExistsError(f"{output} exists and holds no prepared data. Name a new folder.")
    if not overwrite:
        raise FileExistsError(
            f"{output} holds prepared data already. Use it through PreparedData.open, or replace "
            "it with overwrite=True, which is --overwrite on the command line."
        )
    for name in os.listdir(output):
        if not prepared.OWN_NAMES.fullmatch(name):
            raise FileExistsError(f"Overwriting {output} would delete {name}. Move that away.")


def _write_shards(
    pairs: Path,
    num_pairs: int,
    vocabularies: tuple[Vocabulary, Vocabulary],
    seed: int,
    result: PreparedData,
    bar: tqdm,
) -> None:
    piles = [pairs.with_name(f"pile-{shard}") for shard in range(result.num_shards)]
    sharding.deal(pairs, num_pairs, piles, seed)
    pairs.unlink()
    for shard, (pile, path) in enumerate(zip(piles, result.shard_paths, strict=True)):
        shard_seed = order.derive_seed(seed, stream=1 + shard)
        data = sharding.encode_pile(pile, result.buckets, *vocabularies, shard_seed)
        pile.unlink()
        data.save(path)
        _count(data, result.bucket_reports)
        bar.update(sum(data.get_bucket_counts()))
        del data  # Or it would stay in memory beside the next.


def _count(data: ParallelDataSet, reports: list[BucketReport]) -> None:
    for report, source, target in zip(reports, data.source, data.target, strict=True):
        report.pairs += len(source)
        report.source_tokens += int(np.count_nonzero(source))
        report.target_tokens += int(np.count_nonzero(target[:, 1:]))
