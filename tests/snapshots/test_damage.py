"""Damaged, moved and unwritable snapshots."""

import json
import os
import re
import resource
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.snapshots.on_disk import data_files, is_finished, key_folder, rows_of, runs, visible
from tf_databuf.snapshots import spec_json

Dataset = tf.data.Dataset
ROWS = [i * i for i in range(600)]


def pipeline(path, compression="AUTO"):
    snapshot = tdb.snapshot(path, compression, shard_func=lambda row: row // 120_000)
    return Dataset.range(600).map(tf.square).apply(snapshot)


def swap(file, other):
    contents = file.read_bytes()
    file.write_bytes(other.read_bytes())
    other.write_bytes(contents)


def flip(file, position):
    contents = bytearray(file.read_bytes())
    contents[position] ^= 1
    file.write_bytes(contents)


def replace_by_folder(file):
    file.unlink()
    file.mkdir()


DAMAGE = {
    "missing": lambda file, _: file.unlink(),
    "emptied": lambda file, _: file.write_bytes(b""),
    "truncated": lambda file, _: os.truncate(file, file.stat().st_size - 1),
    "extended": lambda file, _: file.write_bytes(file.read_bytes() + b"\0"),
    "altered": lambda file, _: flip(file, 5),
    "swapped": swap,
    "folder missing": lambda file, _: shutil.rmtree(file.parent),
    "folder in its place": lambda file, _: replace_by_folder(file),
}


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_data_loss_that_names_the_file_and_no_wrong_row_comes_first(
    tmp_path, damage, compression
):
    dataset = pipeline(tmp_path, compression).batch(100)
    assert np.concatenate(rows_of(dataset.repeat(2))).tolist() == ROWS * 2
    snap = tdb.Snapshot.open(key_folder(tmp_path))
    snap.verify()
    snap.gather(range(600))
    _, file, other = data_files(tmp_path)
    DAMAGE[damage](file, other)

    message = "0000000[12].shard/00000000.snapshot.*Delete the snapshot"
    seen = []
    with pytest.raises(tf.errors.DataLossError, match=message):
        for batch in dataset:
            seen += batch.numpy().tolist()
    assert seen == ROWS[: len(seen)]
    for read in (
        snap.verify,
        lambda: snap.gather(range(600)),
        lambda: rows_of(snap.dataset(shuffle=True)),
    ):
        with pytest.raises(tf.errors.DataLossError, match=message):
            read()


def test_a_missing_run_is_data_loss(tmp_path):
    rows_of(pipeline(tmp_path))
    shutil.rmtree(runs(tmp_path)[0])
    with pytest.raises(tf.errors.DataLossError, match="is missing"):
        rows_of(pipeline(tmp_path))
    assert rows_of(pipeline(tmp_path).ignore_errors()) == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "",
        lambda text: text[:-20],
        lambda text: text.replace('"rows": 600', '"rows": 500'),
        lambda text: "[" * 100_000,
        lambda text: "{}",
    ],
)
def test_damaged_metadata_is_data_loss(tmp_path, edit):
    rows_of(pipeline(tmp_path))
    file = key_folder(tmp_path) / "snapshot.metadata"
    file.write_text(edit(file.read_text()))
    for read in (lambda: rows_of(pipeline(tmp_path)), lambda: tdb.Snapshot.open(file.parent)):
        with pytest.raises(
            tf.errors.DataLossError, match=r"snapshot\.metadata.*Delete the snapshot"
        ):
            read()


def test_missing_metadata_is_data_loss_to_open_and_makes_the_pipeline_write_again(tmp_path):
    rows_of(pipeline(tmp_path))
    (key_folder(tmp_path) / "snapshot.metadata").unlink()
    with pytest.raises(tf.errors.DataLossError, match=r"snapshot\.metadata"):
        tdb.Snapshot.open(key_folder(tmp_path))
    assert rows_of(pipeline(tmp_path).repeat(2)) == ROWS * 2


def test_metadata_with_windows_line_ends_is_read(tmp_path):
    rows_of(pipeline(tmp_path))
    file = key_folder(tmp_path) / "snapshot.metadata"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert rows_of(tdb.Snapshot.open(file.parent)) == ROWS


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    rows_of(pipeline(tmp_path))
    file = key_folder(tmp_path) / "snapshot.metadata"
    file.write_text(json.dumps({**json.loads(file.read_text()), "version": 3}))
    before = sorted(tmp_path.rglob("*"))
    for read in (lambda: rows_of(pipeline(tmp_path)), lambda: tdb.Snapshot.open(file.parent)):
        with pytest.raises(tf.errors.UnimplementedError, match=r"version 3, so a newer.*Upgrade"):
            read()
    assert sorted(tmp_path.rglob("*")) == before


def test_a_newer_element_spec_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(spec_json, "_FORMAT_VERSION", 2)
        folder = tdb.materialize(Dataset.range(3), tmp_path).path
    with pytest.raises(ValueError, match=r"element_spec .* version 2, so a newer .* Upgrade"):
        tdb.Snapshot.open(folder)


def test_a_file_that_is_cut_short_under_a_reader_is_an_error_and_no_crash(tmp_path):
    def read():
        rows = Dataset.range(200).map(lambda i: tf.fill([1000], i))
        iterator = iter(tdb.materialize(rows, tmp_path, None).dataset(10))
        next(iterator)
        os.truncate(data_files(tmp_path)[0], 0)
        with pytest.raises(tf.errors.DataLossError, match=r"00000000\.snapshot was cut short"):
            next(iterator)

    in_new_process(read)


@pytest.mark.parametrize("name", ["with spaces", "br[a-z]ckets*?", "größe-数据", "a:b%20{c}"])
def test_a_snapshot_is_written_under_an_odd_path_and_read_after_a_move(tmp_path, name):
    assert rows_of(pipeline(tmp_path / name)) == ROWS
    moved = (tmp_path / name).rename(tmp_path / f"moved {name}")
    assert rows_of(tdb.Snapshot.open(key_folder(moved))) == rows_of(pipeline(moved)) == ROWS
    assert len(runs(moved)) == 1


def test_a_read_only_folder_can_be_read_and_is_one_error_to_write():
    def use(folder):
        rows_of(pipeline(folder / "written"))
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555)
        unwritten, written = pipeline(folder / "new"), pipeline(folder / "written")
        if os.geteuid() == 0:
            os.seteuid(65534)  # Root ignores permissions.
        assert rows_of(written) == ROWS
        with pytest.raises(
            tf.errors.PermissionDeniedError, match=re.escape(f"{folder}/new") + ".*denied"
        ):
            rows_of(unwritten)
        os.seteuid(os.getuid())
        folder.chmod(0o755)
        assert rows_of(unwritten) == ROWS
        assert is_finished(folder / "new")

    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's own.
        in_new_process(use, Path(folder))


def test_a_full_disk_is_one_error_that_loses_no_row_and_a_later_pass_succeeds(tmp_path):
    def write():
        dataset = Dataset.range(20_000).apply(tdb.snapshot(tmp_path, None)).batch(1000)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        iterator, rows, errors = iter(dataset), [], []
        while len(errors) < 2:
            try:
                rows += next(iterator).numpy().tolist()
            except (tf.errors.OpError, StopIteration) as error:
                errors.append(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert re.search(r"Cannot write .*\.snapshot: File too large", str(errors[0]))
        assert isinstance(errors[1], StopIteration)
        assert rows == [*range(20_000)]
        assert not is_finished(tmp_path)
        rows_of(dataset)

    in_new_process(write)
    assert len(tdb.Snapshot.open(key_folder(tmp_path))) == 20_000
    assert len(runs(tmp_path)) == 1


def test_ten_thousand_shards_fit_a_thousand_descriptors(tmp_path):
    def write_and_read():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        dataset = Dataset.range(20_000).apply(
            tdb.snapshot(tmp_path, shard_func=lambda i: i % 10_000)
        )
        return rows_of(dataset.batch(20_000).repeat(2))

    assert in_new_process(write_and_read) == [[*range(20_000)]] * 2
    assert len(visible(runs(tmp_path)[0])) == 10_000
