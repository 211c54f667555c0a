"""`sources=` names the files that a pipeline reads where nothing can see it."""

import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import rows_of

Dataset = tf.data.Dataset


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("data/deep")
    Path("data/deep/a.txt").write_text("1")


def stored(sources, **options):
    return Path(tdb.materialize(Dataset.range(2), "s", sources=sources, **options).path).name


@pytest.mark.parametrize("key", [None, "name"])
@pytest.mark.parametrize(
    "sources", ["data/deep/a.txt", [Path("data")], ["data/*/?.txt"], ["**/*.txt"], "."], ids=str
)
def test_a_declared_file_counts_by_its_content(sources, key, capfd):
    first = stored(sources, key=key)
    Path("data/deep/a.txt").write_text("2")
    assert stored(sources, key=key) != first
    assert "a.txt changed." in capfd.readouterr().err
    assert stored(sources, key=key, check_sources=False) != first  # The newest.
    Path("data/deep/a.txt").write_text("1")
    assert stored(sources, key=key) == first


def test_a_pattern_counts_by_the_files_that_match():
    first = stored("data/**/*.txt")
    Path("data/b.log").touch()
    assert stored("data/**/*.txt") == first
    Path("data/b.txt").touch()
    second = stored("data/**/*.txt")
    Path("data/deep/a.txt").unlink()
    assert len({first, second, stored("data/**/*.txt")}) == 3


def test_order_and_repeats_make_no_difference():
    Path("b").touch()
    assert stored(["b", "data"]) == stored(["data", "b", "./b"]) != stored(["b"])
    assert stored([]) == stored(None) != stored(["b"])


def test_a_source_must_be_there_for_writing_but_not_for_reading():
    first = stored("data")
    shutil.rmtree("data")
    assert stored("data") == first
    with pytest.raises(tf.errors.NotFoundError, match=r"sources name .*/dtaa, but"):
        stored("dtaa")


def test_a_link_back_up_is_not_followed():
    first = stored("data")
    os.symlink("..", "data/deep/up")
    assert stored("data") == first


@pytest.mark.parametrize("key", [None, "name"])
def test_a_change_during_the_pass_stops_the_commit(key):
    rows = iter(Dataset.range(100).apply(tdb.snapshot("s", key=key, sources="data")))
    next(rows)
    Path("data/new").touch()
    with pytest.raises(tf.errors.FailedPreconditionError, match="data/new is new"):
        list(rows)


@pytest.mark.parametrize("key", [None, "name"])
def test_a_snapshot_above_inherits_them(key):
    inner = Dataset.range(1).apply(tdb.snapshot("inner", key=key, sources="data"))
    first = tdb.materialize(inner, "s").path
    Path("data/new").touch()
    assert tdb.materialize(inner, "s").path != first


def test_they_answer_the_warning_of_computed_names(capfd):
    Path("data/manifest").write_text("data/deep/a.txt")
    dataset = tf.data.TextLineDataset("data/manifest").map(tf.io.read_file)
    for text in (b"1", b"2"):
        Path("data/deep/a.txt").write_bytes(text)
        assert rows_of(dataset.apply(tdb.snapshot("s", sources="data"))) == [text]
    assert "will not notice" not in capfd.readouterr().err


def test_parts_meet_under_the_same_sources_and_others_get_a_warning(caplog):
    def part(number, sources):
        rows = Dataset.range(number, number + 1)
        return tdb.materialize(rows, "s", key="k", part=number, num_parts=2, sources=sources)

    assert part(0, "data") is None
    assert "same sources" not in caplog.text
    assert part(1, "data/deep") is None
    assert "same sources" in caplog.text
    assert rows_of(part(1, "data")) == [0, 1]


@pytest.mark.parametrize(("sources", "error"), [(3, TypeError), ([3], TypeError), ("", ValueError)])
def test_what_is_no_path_is_refused(sources, error):
    with pytest.raises(error, match="sources takes"):
        tdb.snapshot("s", sources=sources)
