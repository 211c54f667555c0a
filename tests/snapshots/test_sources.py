"""A snapshot is stale when the content of a file that its pipeline reads has changed."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process, wait_until
from tests.snapshots.on_disk import key_folder, metadata
from tests.snapshots.test_format import crc32c

Dataset = tf.data.Dataset


def run(dataset, path, **options):
    return list(dataset.apply(tdb.snapshot(path, **options)).as_numpy_iterator())


def count(path):
    return len(list(path.glob("*/snapshot.metadata")))


def write(file, text):
    if file.suffix == ".tfrecord":
        with tf.io.TFRecordWriter(str(file)) as writer:
            writer.write(text)
    else:
        file.write_bytes(text)


def names(file):
    return Dataset.from_tensor_slices([str(file)])


def joined(file):
    folder = str(file.parent)
    return names(file.name).map(lambda name: tf.io.read_file(tf.strings.join([folder, name], "/")))


def with_labels(file):
    rows = Dataset.zip(names("label"), names(file).shuffle(2))
    return rows.map(lambda _, name: tf.function(tf.io.read_file)(name))


READERS = {
    "a.tfrecord": lambda file: tf.data.TFRecordDataset(str(file)),
    "parallel.tfrecord": lambda file: tf.data.TFRecordDataset([str(file)], num_parallel_reads=2),
    "lines": lambda file: tf.data.TextLineDataset([str(file)]),
    "csv": lambda file: tf.data.experimental.CsvDataset(str(file), [""]).map(lambda x: x),
    "fixed": lambda file: tf.data.FixedLengthRecordDataset([str(file)], 3),
    "listed": lambda file: Dataset.list_files(f"{file}*").interleave(tf.data.TextLineDataset),
    "read": lambda file: names(file).map(tf.io.read_file),
    "joined": joined,
    "labelled": with_labels,
    "matched": lambda file: names(f"{file}*").flat_map(Dataset.list_files).map(tf.io.read_file),
    "line\nbreak é \\": lambda file: names(file).map(tf.io.read_file),
}


@pytest.mark.parametrize("name", READERS)
def test_changed_content_gets_a_folder_of_its_own(tmp_path, name, capfd):
    file, path = tmp_path / name, tmp_path / "snapshots"
    for text in (b"old", b"new", b"old"):
        write(file, text)
        os.utime(file, (1000, 1000))
        assert run(READERS[name](file), path) == [text]
    assert count(path) == 2
    log = capfd.readouterr().err
    shown = name.replace("\\", "\\x5c").replace("\n", "\\x0a")
    assert f"{shown} changed." in log
    assert "will not notice" not in log


@pytest.fixture
def files(tmp_path):
    """Two files that are old enough for their time stamps to be trusted."""
    both = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file in both:
        file.write_text(file.stem)
    clock = tmp_path / "clock"
    wait_until(
        lambda: clock.touch() or clock.stat().st_ctime > both[1].stat().st_ctime + 0.05,
        "the clock has moved on",
    )
    return both


def lines(files):
    return tf.data.TextLineDataset([str(file) for file in files])


def test_a_change_that_keeps_size_and_time_is_noticed(tmp_path, files):
    run(lines(files), tmp_path / "s")
    before = files[0].stat()
    files[0].write_text("z")
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(lines(files), tmp_path / "s") == [b"z", b"b"]


def test_touched_copied_and_missing_files_are_not_stale(tmp_path, files):
    def reuses():
        return run(lines(files), tmp_path / "s") == [b"a", b"b"] and count(tmp_path / "s") == 1

    assert reuses()
    files[0].touch()
    assert reuses()
    os.replace(shutil.copy(files[1], tmp_path / "copy"), files[1])
    assert reuses()
    for file in files:
        file.unlink()
        assert reuses()


def test_golden_key_of_sources(tmp_path, files, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        os.path.basename(tdb.materialize(lines(["a.txt", "b.txt"]), "s").path)
        == "a60a401fc8bada6585bd-c9a4b1a61b3d"
    )


def test_a_missing_file_hides_no_change_in_another(tmp_path, files):
    run(lines(files), tmp_path / "s")
    files[0].write_text("z")
    files[1].unlink()
    with pytest.raises(tf.errors.NotFoundError):
        run(lines(files), tmp_path / "s")


def test_a_file_that_appears_makes_the_snapshot_stale(tmp_path, files):
    dataset = Dataset.from_tensor_slices(list(map(str, files))).map(tf.io.read_file).ignore_errors()
    files[1].unlink()
    assert run(dataset, tmp_path / "s") == [b"a"]
    files[1].write_text("b")
    assert run(dataset, tmp_path / "s") == [b"a", b"b"]


def test_list_files_with_fewer_files_is_another_pipeline(tmp_path, files):
    def listed():
        return Dataset.list_files(str(tmp_path / "*.txt")).map(tf.io.read_file)

    assert sorted(run(listed(), tmp_path / "s")) == [b"a", b"b"]
    files[1].unlink()
    assert run(listed(), tmp_path / "s") == [b"a"]


def test_the_old_snapshot_keeps_its_readers(tmp_path, files):
    old = tdb.materialize(lines(files), tmp_path / "s")
    reading = old.dataset().as_numpy_iterator()
    assert next(reading) == b"a"
    files[1].write_text("z")
    assert tdb.materialize(lines(files), tmp_path / "s").path != old.path
    assert list(reading) == [b"b"]


def test_a_file_that_is_named_but_not_read_does_not_count(tmp_path, files):
    pair = Dataset.from_tensors(tuple(map(str, files))).map(lambda a, b: (tf.io.read_file(a), b))
    run(pair, tmp_path / "s")
    files[1].write_text("z")
    run(pair, tmp_path / "s")
    assert count(tmp_path / "s") == 1


def test_the_check_can_be_switched_off(tmp_path, files):
    run(lines(files), tmp_path / "s")
    files[0].write_text("z")
    assert run(lines(files), tmp_path / "s", check_sources=False) == [b"a", b"b"]


def test_a_snapshot_that_was_written_unchecked_is_not_trusted_by_a_check(tmp_path, files):
    run(lines(files), tmp_path / "s", check_sources=False)
    files[0].write_text("z")
    assert run(lines(files), tmp_path / "s") == [b"z", b"b"]


def test_a_change_during_the_pass_stops_the_commit(tmp_path, files):
    rows = iter(lines(files).repeat(500).apply(tdb.snapshot(tmp_path / "s")))
    next(rows)
    files[1].write_text("z")
    with pytest.raises(tf.errors.FailedPreconditionError, match=r"b\.txt changed"):
        list(rows)
    assert count(tmp_path / "s") == 0


def test_names_that_the_graph_does_not_hold_get_a_warning(tmp_path, files, capfd):
    files[0].write_text(str(files[1]))
    assert run(lines(files[:1]).map(tf.io.read_file), tmp_path / "s") == [b"b"]
    assert "will not notice changes to some of the files that ReadFile" in capfd.readouterr().err


def test_saving_a_dataset_again_makes_a_snapshot_of_its_load_stale(tmp_path):
    for start in (0, 5):
        Dataset.range(start, start + 2).save(str(tmp_path / "saved"))
        assert run(Dataset.load(str(tmp_path / "saved")), tmp_path / "s") == [start, start + 1]


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_a_file_is_read_again_for_another_time_but_not_for_another_inode(tmp_path, request):
    def reads_to_check():
        run(Dataset.range(0), tmp_path / "loads the libraries")
        before = bytes_read()
        run(lines([large]).take(0), tmp_path / "s")
        return round((bytes_read() - before) / large.stat().st_size)

    large = tmp_path / "large"
    large.write_bytes(bytes(32 << 20))
    request.getfixturevalue("files")  # Waits for the clock.
    assert reads_to_check() == 1
    # As when a bucket is mounted again.
    stored = metadata(tmp_path / "s")
    del stored["crc32c"]
    text, inode = json.dumps(stored)[1:], f"/{large.stat().st_ino}"
    assert text.count(inode) == 1
    text = text.replace(inode, "/0")
    head = f'{{"crc32c": "{crc32c(text.encode()):08x}",\n'
    (key_folder(tmp_path / "s") / "snapshot.metadata").write_text(head + text)
    assert in_new_process(reads_to_check) == 0
    large.touch()
    assert (reads_to_check(), count(tmp_path / "s")) == (1, 1)


@pytest.mark.parametrize("by_link", [False, True])
def test_a_twin_of_the_same_size_and_time_is_another_file(tmp_path, request, by_link):
    def are_twins():
        for file in twins:
            file.write_text(file.parent.name)
        return twins[0].stat().st_ctime_ns == twins[1].stat().st_ctime_ns

    twins, current = [tmp_path / "a/file", tmp_path / "b/file"], tmp_path / "current"
    for file in twins:
        file.parent.mkdir()
    any(are_twins() for _ in range(100))  # Unless the clock is too fine for that.
    request.getfixturevalue("files")
    for name in "ab":
        if by_link:
            current.symlink_to(name)
        else:
            (tmp_path / name).rename(current)
        assert run(lines([current / "file"]), tmp_path / "s") == [name.encode()]
        current.rename(tmp_path / f"was {name}")


def test_ctrl_c_ends_the_hashing_of_sources(tmp_path):
    def interrupted():
        def press_once_it_reads():
            start = bytes_read()
            wait_until(lambda: bytes_read() > start + (256 << 20), "the file is being hashed")
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        spec = tf.TensorSpec([], tf.int64)
        opening = Dataset.from_generator(
            lambda: [endless.open().close() or 0], output_signature=spec
        )
        for dataset in (lines([endless]), opening):
            threading.Thread(target=press_once_it_reads).start()
            with pytest.raises(KeyboardInterrupt):
                tdb.materialize(dataset, tmp_path / "s")
        return count(tmp_path / "s")

    endless = tmp_path / "endless"
    with endless.open("wb") as file:
        file.truncate(8 << 40)  # A hole, which takes no room and an hour to hash.
    try:
        assert in_new_process(interrupted) == 0
    finally:
        endless.unlink()
