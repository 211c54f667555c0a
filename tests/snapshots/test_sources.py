"""A snapshot is stale when the content of a file that its pipeline reads has changed."""

import os
import shutil

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import wait_until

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
