import errno
import fcntl
import gzip
import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import pytest

from tests.processes import Child
from tests.resuming import plain
from tf_databuf.buckets import (
    ParallelDataSet,
    PreparedData,
    Vocabulary,
    prepare,
    prepared,
    scratch,
    sharding,
)


@pytest.fixture
def run(tmp_path):
    def run(source, target, output="out", **options):
        for name, content in (("source.txt", source), ("target.txt", target)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return prepare(
            tmp_path / "source.txt", tmp_path / "target.txt", tmp_path / output, **options
        )

    return run


def sentences(data):
    """The pairs of one epoch, as text."""
    return [
        (data.source_vocabulary.decode(source), data.target_vocabulary.decode(label))
        for batch in data.iterator(batch_size=4)
        for source, label, weight in zip(
            batch.source, batch.labels["target_label"], batch.weights, strict=True
        )
        if weight
    ]


def contents(data):
    return [plain(ParallelDataSet.load(path).sides) for path in data.shard_paths]


def numbered_text(count):
    sources = [" ".join([f"s{i}"] * (1 + i % 23)) for i in range(count)]
    targets = [" ".join([f"t{i}"] * (1 + i % 17)) for i in range(count)]
    return "\n".join(sources), "\n".join(targets)


def test_every_pair_comes_back_once_from_even_shuffled_shards(run, monkeypatch):
    monkeypatch.setattr(sharding, "_DEAL_BYTES", 1000)
    source, target = numbered_text(200)
    data = run(source, target, pairs_per_shard=70)
    assert sorted(sentences(data)) == sorted(
        zip(source.split("\n"), target.split("\n"), strict=True)
    )
    shards = [ParallelDataSet.load(path) for path in data.shard_paths]
    assert [sum(shard.get_bucket_counts()) for shard in shards] == [67, 67, 66]
    for shard in shards:
        fullest = max(shard.source, key=len)
        lines = [int(data.source_vocabulary.decode(row[:1])[1:]) for row in fullest]
        assert lines != sorted(lines)
        assert max(lines) - min(lines) > 100  # No run of neighbouring lines.


def test_the_seed_decides_the_shuffle(run):
    first, same, other = (
        contents(run(*numbered_text(30), f"out{i}", seed=seed)) for i, seed in enumerate([1, 1, 2])
    )
    assert first == same != other


def test_rows_have_start_and_end_marks(run):
    data = run("b a a", "x", max_seq_len_source=5, max_seq_len_target=3)
    (batch,) = data.iterator(batch_size=1)
    assert batch.source.tolist() == [[5, 4, 4, Vocabulary.END, 0]]
    assert batch.target.tolist() == [[Vocabulary.START, 4, Vocabulary.PAD]]
    assert batch.labels["target_label"].tolist() == [[4, Vocabulary.END, 0]]


def test_the_report_counts_kept_and_dropped_pairs_and_padding(run, capsys):
    pairs = [("a", "x"), ("a b c", "x y"), ("", "x"), ("a", " \t"), ("a b c d", "x"), ("a", "x y")]
    source, target = ("\n".join(side) for side in zip(*pairs, strict=True))
    limits = {"max_seq_len_source": 4, "max_seq_len_target": 4, "bucket_width": 2}
    data = run(source, target, **limits, progress=True)
    assert (data.kept, data.dropped_empty, data.dropped_too_long) == (3, 2, 1)
    assert [(r.bucket, r.pairs, r.padding) for r in data.bucket_reports] == [
        ((2, 2), 1, 0),
        ((4, 4), 2, 0.25),
    ]
    assert str(data).splitlines()[2].split() == ["(4,", "4)", "2", "25.0%"]
    assert PreparedData.open(data.path) == data
    bars = capsys.readouterr().err
    assert "Reading: 100%" in bars
    assert "Writing: 100%" in bars


def test_buckets_scale_with_the_length_ratio(run):
    data = run("a", "x y z", max_seq_len_source=10, max_seq_len_target=20)
    assert data.buckets == [(5, 10), (10, 20)]


def test_untidy_files_give_the_same_shards_as_clean_ones(run):
    clean = run("one two\nthree four\nfive\n", "eins zwei\ndrei vier\nfünf\n", "clean")
    untidy = run(
        gzip.compress("\ufeff one\u2028two \r\nthree\ffour\r\nfive".encode()),
        "eins\rzwei\ndrei   vier\nfünf\n".encode("utf-16"),
    )
    assert contents(untidy) == contents(clean)
    assert sentences(untidy) == sentences(clean)


@pytest.mark.parametrize("ends", [("\n", ""), ("", "\r\n \n\t\n"), ("\n\n", "\n"), ("\n", "\n")])
def test_blank_lines_at_the_end_are_no_pairs_and_others_are(run, ends):
    data = run("a\n\n\nb\nc\n" + ends[0], "x\n\n\ny\n\n" + ends[1])
    assert sorted(sentences(data)) == [("a", "x"), ("b", "y")]
    assert data.dropped_empty == 3


def test_vocabularies_are_limited_and_can_be_reused(run):
    train = run("a a a b b c c d", "x x y", "train", num_words=2, min_count=2)
    assert train.source_vocabulary.words == ("a", "b")
    assert train.target_vocabulary.words == ("x",)
    assert sentences(run("d b", "y x", vocabularies_from=train.path)) == [("<unk> b", "<unk> x")]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a\nb\nc\nd\n", "x\ny\n", r"source.txt, line 3: the file has 4 lines, but .*target.txt"),
        ("a\n", "x\n\ny\n", r"target.txt, line 2: the file has 3 lines"),
        ("a\nb\n", b"x\n\xff\n", r"target.txt, line 2: some bytes are not valid"),
        ("", "", "no pair to keep"),
    ],
)
def test_bad_text_leaves_no_output(run, tmp_path, source, target, message):
    with pytest.raises(ValueError, match=message):
        run(source, target)
    assert sorted(os.listdir(tmp_path)) == ["source.txt", "target.txt"]


def test_an_interrupted_overwrite_leaves_the_earlier_output(run, tmp_path, monkeypatch):
    earlier = run("a", "x")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(prepared, "write_report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("b", "y", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["out", "source.txt", "target.txt"]
    assert sentences(earlier) == [("a", "x")]


@pytest.mark.parametrize(
    ("owner", "name", "survivor"),
    [(sharding, "encode_pile", "a"), (Path, "replace", "a"), (shutil, "rmtree", "b")],
    ids=["writing", "between the renames", "cleaning up"],
)
def test_the_next_call_removes_what_a_killed_one_left(run, tmp_path, owner, name, survivor):
    def overwrite_and_die():
        original = getattr(owner, name)

        def die_at_the_output(first, *rest, **options):
            if owner is sharding or Path(rest[0] if rest else first).parent == tmp_path:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(first, *rest, **options)

        setattr(owner, name, die_at_the_output)
        run("b", "x", "out[1]", overwrite=True)

    run("a", "x", "out[1]")
    (tmp_path / "out[1]-tmp-20240101").mkdir()  # The user's own.
    expected = sorted(os.listdir(tmp_path))
    with Child(overwrite_and_die) as child:
        assert child.exit_code() == -signal.SIGKILL
    assert set(os.listdir(tmp_path)) - set(expected)

    with pytest.raises(FileExistsError):
        run("c", "x", "out[1]")
    assert sorted(os.listdir(tmp_path)) == expected
    assert sentences(PreparedData.open(tmp_path / "out[1]")) == [(survivor, "x")]


@pytest.mark.parametrize("locks_work", [True, False])
def test_a_call_leaves_the_scratch_of_a_running_one_alone(run, tmp_path, monkeypatch, locks_work):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not locks_work:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    with scratch.beside(tmp_path / "out") as in_use:
        run("a", "x")
        assert in_use.exists()
    assert sorted(os.listdir(tmp_path)) == ["out", "source.txt", "target.txt"]


def test_only_prepared_data_is_overwritten_and_only_on_request(run, tmp_path):
    (tmp_path / "out").mkdir()
    run("a", "x")
    with pytest.raises(FileExistsError, match="holds prepared data already"):
        run("b", "y")
    assert sentences(run("b", "y", overwrite=True)) == [("b", "y")]
    with pytest.raises(FileExistsError, match="holds no prepared data"):
        run("b", "y", output=".", overwrite=True)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"would delete notes\.txt"):
        run("b", "y", overwrite=True)


def test_paths_may_begin_with_a_tilde_and_must_be_local(run, tmp_path, monkeypatch):
    run("a", "x")  # Loads the kernels, which are found through the home folder too.
    monkeypatch.setenv("HOME", str(tmp_path))
    prepare("~/source.txt", "~/target.txt", "~/prepared")
    data = PreparedData.open("~/prepared")
    assert (data.path, sentences(data)) == (tmp_path / "prepared", [("a", "x")])
    with pytest.raises(ValueError, match="is a URL"):
        prepare("~/source.txt", "~/target.txt", "ram://prepared")
    with pytest.raises(FileNotFoundError, match="holds no prepared data"):
        PreparedData.open("~")


def test_memory_does_not_grow_with_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "_DEAL_BYTES", 2**16)

    def peak_bytes(pairs):
        path = tmp_path / "text"
        path.write_text((" ".join(["word" * 25] * 9) + "\n") * pairs)
        tracemalloc.start()
        try:
            prepare(path, path, tmp_path / str(pairs), bucket_width=100, pairs_per_shard=1000)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(1)  # Imports and caches fill.
    assert peak_bytes(6000) < 1.5 * peak_bytes(1000)
