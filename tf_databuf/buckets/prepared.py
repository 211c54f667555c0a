"""The folder that `prepare` writes, and its report."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

from tf_databuf import checks
from tf_databuf.buckets import files, records
from tf_databuf.buckets.definitions import Bucket, define_bucket_batch_sizes
from tf_databuf.buckets.iterators import ShardedParallelSampleIter
from tf_databuf.buckets.vocabulary import Vocabulary
from tf_databuf.paths import PathLike

REPORT_FILE = "prepared.json"
SOURCE_VOCABULARY_FILE = "vocabulary.source.json"
TARGET_VOCABULARY_FILE = "vocabulary.target.json"
OWN_NAMES = re.compile(r"prepared\.json|vocabulary\.(source|target)\.json|shard\.\d+")

_KIND = "report of prepared data"
_COUNTS = ("num_shards", "dropped_empty", "dropped_too_long")
_BUCKET = {"bucket": [int], "pairs": int, "source_tokens": int, "target_tokens": int}
_FORM = {"num_shards": range(1 << 24), "buckets": [_BUCKET]}


def shard_name(shard: int) -> str:
    return f"shard.{shard:05}"


@dataclasses.dataclass
class BucketReport:
    """What one bucket holds. Tokens are a sentence's words and its end mark."""

    bucket: Bucket
    pairs: int = 0
    source_tokens: int = 0
    target_tokens: int = 0

    @property
    def padding(self) -> float:
        """The share of the bucket's positions that hold no token."""
        positions = self.pairs * sum(self.bucket)
        return 1 - (self.source_tokens + self.target_tokens) / positions if positions else 0.0

    @property
    def average_target_len(self) -> float | None:
        return self.target_tokens / self.pairs if self.pairs else None


@dataclasses.dataclass(frozen=True)
class PreparedData:
    """Vocabularies and shards in the folder `path`. `str()` gives the report as a table."""

    path: Path
    num_shards: int
    dropped_empty: int
    dropped_too_long: int
    bucket_reports: list[BucketReport]

    @classmethod
    def open(cls, path: PathLike) -> "PreparedData":
        """Reads the report of a folder that `prepare` wrote."""
        folder = files.local(path)
        report = folder / REPORT_FILE
        if not report.is_file():
            raise FileNotFoundError(
                f"{folder} holds no prepared data: it has no {REPORT_FILE}. Name the folder that "
                "`prepare` wrote."
            )
        types = {**dict.fromkeys(_COUNTS, int), "buckets": list}
        fields = records.loads(_KIND, report.read_bytes(), report, types)
        if not checks.has_form(fields, _FORM):
            raise ValueError(f"{report} is damaged: a bucket or the number of shards is invalid.")
        reports = [
            BucketReport(tuple(b["bucket"]), b["pairs"], b["source_tokens"], b["target_tokens"])
            for b in fields.pop("buckets")
        ]
        return cls(folder, bucket_reports=reports, **fields)

    @property
    def kept(self) -> int:
        return sum(report.pairs for report in self.bucket_reports)

    @property
    def buckets(self) -> list[Bucket]:
        return [report.bucket for report in self.bucket_reports]

    @property
    def shard_paths(self) -> list[Path]:
        return [self.path / shard_name(shard) for shard in range(self.num_shards)]

    @functools.cached_property
    def source_vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.path / SOURCE_VOCABULARY_FILE)

    @functools.cached_property
    def target_vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.path / TARGET_VOCABULARY_FILE)

    def iterator(
        self,
        batch_size: int,
        batch_by_words: bool = False,
        batch_num_devices: int = 1,
        *,
        seed: int = 0,
    ) -> ShardedParallelSampleIter:
        """An iterator over the shards, with batch sizes from `define_bucket_batch_sizes`."""
        averages = [report.average_target_len for report in self.bucket_reports]
        sizes = define_bucket_batch_sizes(
            self.buckets, batch_size, batch_by_words, batch_num_devices, averages
        )
        return ShardedParallelSampleIter(
            self.shard_paths, self.buckets, batch_size, sizes, seed=seed
        )

    def as_dict(self) -> dict[str, Any]:
        """The report, ready for JSON."""
        return {
            "kept": self.kept,
            **{name: getattr(self, name) for name in _COUNTS},
            "buckets": [
                {**dataclasses.asdict(report), "padding": round(report.padding, 4)}
                for report in self.bucket_reports
            ],
        }

    def __str__(self) -> str:
        lines = [f"{'bucket':>12} {'pairs':>12} {'padding':>8}"]
        lines += [
            f"{report.bucket!s:>12} {report.pairs:>12,} {report.padding:>8.1%}"
            for report in self.bucket_reports
        ]
        lines.append(
            f"Pairs kept: {self.kept:,}. Dropped: {self.dropped_empty:,} with an empty side, "
            f"{self.dropped_too_long:,} too long. Shards: {self.num_shards:,}."
        )
        return "\n".join(lines)


def write_report(data: PreparedData) -> None:
    files.write_text(data.path / REPORT_FILE, records.dumps(_KIND, data.as_dict()))
