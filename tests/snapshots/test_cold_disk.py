"""Files that are not in the page cache, and readers with little memory."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.snapshots.on_disk import data_files, rows_of
from tf_databuf.snapshots.writing import materializing

ROWS, WIDTH = 8192, 2048  # 64 MiB in rows of 8 KiB.
LIMIT = "TF_DATABUF_READER_MEMORY"


def bytes_from_disk():
    return int(Path("/proc/self/io").read_text().split("\nread_bytes:")[1].split()[0])


def evict(folder):
    for path in data_files(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def values():
    return np.random.default_rng(0).integers(-(2**31), 2**31, (ROWS, WIDTH), np.int32)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cold")
    tdb.materialize({"x": values(), "id": np.arange(ROWS)}, folder, key="rows")
    return folder / "rows"


@pytest.fixture
def cold(stored, tmp_path):
    """A copy that nobody has mapped, and that is on the disk alone."""
    folder = Path(shutil.copytree(stored, tmp_path / "rows"))
    evict(folder)
    before = bytes_from_disk()
    data_files(folder)[0].read_bytes()
    if bytes_from_disk() == before:
        pytest.skip("The temporary folder is not on a disk.")
    evict(folder)
    return folder


def bytes_checked():
    return int(tdb.load_ops().databuf_bytes_loaded())


@pytest.mark.parametrize(
    "read",
    [
        lambda snap: snap.dataset(32, shuffle=True).take(8),
        lambda snap: snap.dataset(32, shuffle=True, epoch=0, num_shards=4, shard_index=1).take(8),
        lambda snap: snap.select(np.random.default_rng(0).permutation(ROWS)).dataset(32).take(8),
        lambda snap: tdb.mix({"a": snap, "b": snap}, {"a": 1, "b": 1}).dataset(32).take(8),
        lambda snap: [snap.gather(np.arange(0, ROWS, 32))],
    ],
    ids=["shuffle", "share", "view", "mixture", "gather"],
)
def test_scattered_rows_are_fetched_and_checked_by_their_pages(cold, read):
    expected, before = values(), bytes_checked()
    for batch in read(tdb.Snapshot.open(cold)):
        np.testing.assert_array_equal(batch["x"], expected[batch["id"]])
    assert 256 * 8192 <= bytes_checked() - before < 2 * 256 * 8192


def test_a_shuffle_reads_its_rows_and_those_of_the_next_batches(cold):
    batches = tdb.Snapshot.open(cold).dataset(32, shuffle=True).take(8)
    list(batches.take(0))
    before = bytes_from_disk()
    assert len(list(batches)) == 8
    assert bytes_from_disk() - before < 24 << 20


def test_a_cold_epoch_has_the_order_of_a_warm_one(cold, stored):
    def ids(folder):
        batches = tdb.Snapshot.open(folder).dataset(50, shuffle=True, epoch=3, with_seeds=True)
        return rows_of(batches.map(lambda batch, seeds: (batch["id"], batch["x"][:, -1], seeds)))

    assert ids(cold) == ids(stored)


def test_a_damaged_page_is_data_loss_before_its_row(cold):
    with data_files(cold)[1].open("r+b") as file:
        file.seek(1_500_000)
        file.write(b"damage")
    evict(cold)
    expected = values()
    with pytest.raises(tf.errors.DataLossError, match=r"block 1 of .* fails its checksum"):
        for batch in tdb.Snapshot.open(cold).dataset(32, shuffle=True):
            np.testing.assert_array_equal(batch["x"], expected[batch["id"]])


@pytest.mark.parametrize("name", ["AUTO", "SNAPPY"])
def test_version_1_is_read_from_a_cold_disk(name, tmp_path):
    released = Path(__file__).parents[1] / "released/0.1/files/snapshots" / name
    evict(shutil.copytree(released, tmp_path / name))
    cold, warm = (tdb.Snapshot.open(path) for path in (tmp_path / name, released))
    warm.verify()
    assert str(list(cold.dataset(shuffle=True))) == str(list(warm.dataset(shuffle=True)))


def test_buckets_and_packing_give_the_same_cold_and_warm(tmp_path):
    random = np.random.default_rng(0)
    ids = [random.integers(1 << 30, size=size) for size in random.integers(1, 900, 3000)]
    snap = tdb.materialize({"ids": tf.ragged.stack(ids)}, tmp_path)
    for number, read in enumerate(
        (
            lambda rows: tdb.bucketed(rows, "ids", 4096),
            lambda rows: tdb.pack(rows, 512).dataset(8, shuffle=True),
        )
    ):
        copy = shutil.copytree(snap.path, tmp_path / f"copy{number}")
        evict(copy)
        assert rows_of(read(tdb.Snapshot.open(copy)).take(60)) == rows_of(read(snap).take(60))


def mappings_after_an_epoch(path, limit):
    os.environ[LIMIT] = limit
    snap = tdb.Snapshot.open(path)
    batches = snap.dataset(2, shuffle=True)
    assert sorted(np.concatenate(list(batches))) == list(range(len(snap)))
    return Path("/proc/self/maps").read_text().count(path)


def test_the_limit_on_memory_closes_files(tmp_path):
    for part in range(40):
        snap = tdb.materialize(np.arange(3) + 3 * part, tmp_path, key="k", part=part, num_parts=40)
    assert in_new_process(mappings_after_an_epoch, snap.path, "") == 40
    assert in_new_process(mappings_after_an_epoch, snap.path, str(1 << 20)) <= 12


def test_a_limit_that_is_no_number_is_refused(stored, tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT, "1 GB")
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{LIMIT} must be a number of bytes"):
        tdb.Snapshot.open(shutil.copytree(stored, tmp_path / "rows"))[0]


def test_a_slow_writer_leaves_no_file_for_each_save(tmp_path, monkeypatch):
    monkeypatch.setattr(materializing, "SAVE_EVERY_SECONDS", 0)
    snap = tdb.materialize(tdb.DataLoader(tdb.ArrayDataset(np.arange(40)), batch_size=1), tmp_path)
    assert np.ravel(snap[:]).tolist() == list(range(40))
    assert len(data_files(tmp_path)) <= len(list(tmp_path.rglob("*.shard"))) < 40
