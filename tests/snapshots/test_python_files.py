"""The files that a pipeline's Python code opens are sources too."""

import concurrent.futures
import contextlib
import glob
import importlib
import json
import linecache
import multiprocessing.pool
import os
import pathlib
import shutil
import signal
import sqlite3
import subprocess
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, in_new_process
from tests.snapshots.on_disk import metadata, rows_of
from tests.snapshots.test_forks import forked

Dataset = tf.data.Dataset
Path = pathlib.Path


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generated(rows):
    return Dataset.from_generator(rows, output_signature=tf.TensorSpec([], tf.int64))


def run(dataset, **options):
    return rows_of(dataset.apply(tdb.snapshot("s", **options)))


def count():
    return len(glob.glob("s/*/snapshot.metadata"))


def found():
    return set(metadata(Path("s"))["ingredients"]["found"]["files"])


def number_in(name):
    return int(Path(name).read_text())


def by_descriptor(name):
    with os.fdopen(os.open(name, os.O_RDONLY)) as file:
        return int(file.read())


def for_update(name):
    with open(name, "r+") as file:
        return int(file.read())


def in_new_threads(name):
    def in_a_thread_of_a_thread():
        result = []
        thread = threading.Thread(target=lambda: result.append(number_in(name)))
        thread.start()
        thread.join()
        return result[0]

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(in_a_thread_of_a_thread).result()


def by_copy(name):
    tf.io.gfile.copy(name, "copied", overwrite=True)
    return number_in("copied")


READERS = {
    "pathlib": number_in,
    "bytes": lambda name: by_descriptor(os.fsencode(name)),
    "update": for_update,
    "numpy": lambda name: int(np.loadtxt(name)),
    "gfile": lambda name: int(tf.io.gfile.GFile(name).read()),
    "copy": by_copy,
    "read_file": lambda name: int(tf.io.read_file(tf.constant(name)).numpy()),
    "reader": lambda name: int(next(iter(tf.data.TextLineDataset([Path(name)]))).numpy()),
    "threads": in_new_threads,
    "line\nbreak \\x41": number_in,
}
CALLERS = {
    "generator": lambda read: generated(lambda: [read()]),
    "py_function": lambda read: Dataset.range(1).map(lambda _: tf.py_function(read, [], tf.int64)),
    "parallel": lambda read: Dataset.range(1).map(
        lambda _: tf.numpy_function(read, [], tf.int64, stateful=False), num_parallel_calls=2
    ),
}


@pytest.mark.parametrize(
    ("caller", "name"),
    [*(("generator", name) for name in READERS), ("py_function", "numpy"), ("parallel", "numpy")],
)
def test_a_changed_file_is_written_again_and_an_unchanged_one_is_not(caller, name, capfd):
    read = READERS[name]
    dataset = CALLERS[caller](lambda: read(name))
    for number, snapshots in [(1, 1), (1, 1), (2, 2), (3, 3), (1, 3), (2, 3)]:
        Path(name).write_text(str(number))
        assert (run(dataset), count()) == ([number], snapshots)
    shown = name.replace("\\", "\\x5c").replace("\n", "\\x0a")
    assert capfd.readouterr().err.count(f": {shown} changed.") == 2


def test_a_pool_that_is_older_than_the_pass_is_heard():
    with multiprocessing.pool.ThreadPool(1) as pool:
        tdb.keyed(pool, "a pool")
        for number in (1, 2):
            Path("a").write_text(str(number))
            assert run(generated(lambda: pool.map(number_in, ["a"]))) == [number]


def test_a_database_is_a_source():
    def rows():
        with contextlib.closing(sqlite3.connect("db", check_same_thread=False)) as database:
            yield from (x for (x,) in database.execute("select x from t"))

    with contextlib.closing(sqlite3.connect("db", isolation_level=None)) as database:
        database.execute("create table t (x)")
        assert run(generated(rows)) == []
        database.execute("insert into t values (5)")
        assert run(generated(rows)) == [5]


def test_a_missing_file_keeps_the_snapshot_and_one_that_appears_does_not():
    def rows():
        for name in "ab":
            with contextlib.suppress(FileNotFoundError):
                yield number_in(name)

    Path("a").write_text("1")
    assert run(generated(rows)) == [1]
    Path("a").unlink()
    assert run(generated(rows)) == [1]
    Path("b").write_text("2")
    assert run(generated(rows)) == [2]


LISTERS = {
    "listdir": (lambda: [f"d/e/{name}" for name in os.listdir("d/e")], False),
    "walk": (lambda: [f"{at}/{name}" for at, _, names in os.walk("d") for name in names], False),
    "glob": (lambda: glob.glob("*/e/*.txt"), True),
    "recursive glob": (lambda: glob.glob("**/*.txt", recursive=True), True),
    "gfile.glob": (lambda: tf.io.gfile.glob("*/e/*.txt"), True),
    "gfile.walk": (
        lambda: [f"{at}/{name}" for at, _, names in tf.io.gfile.walk("d") for name in names],
        False,
    ),
    "Path.glob": (lambda: Path("d").glob("e/*.txt"), True),
    "Path.rglob": (lambda: Path().rglob("*.txt"), True),
}


@pytest.mark.parametrize(("names", "has_pattern"), LISTERS.values(), ids=LISTERS)
def test_a_listing_counts_by_the_names_that_match(names, has_pattern):
    dataset = generated(lambda: sorted(map(number_in, names())))
    os.makedirs("d/e")
    Path("d/e/1.txt").write_text("1")
    assert run(dataset) == run(dataset) == [1]
    Path("d/e/2.txt").write_text("2")
    assert run(dataset) == [1, 2]
    Path("d/e/1.txt").unlink()
    assert (run(dataset), count()) == ([2], 3)
    Path("d/e/3.log").write_text("3")
    assert (run(dataset), count()) == (([2], 3) if has_pattern else ([2, 3], 4))


def test_code_libraries_own_output_and_other_threads_are_no_sources(monkeypatch, tmp_path):
    def rows():
        importlib.import_module("imported_late")
        linecache.getline("source.py", 1)
        Path(json.__file__).read_text()
        Path(np.__file__).read_text()
        Path("/proc/self/status").read_text()
        for number in range(3):
            with open("log", "a") as log:
                log.write("row\n")
            Path("counter").write_text(str(number_in("counter") + 1))
            Path("scratch.tmp").write_text(str(number))
            os.replace("scratch.tmp", "scratch")
            yield number_in("scratch") + number_in("data")

    monkeypatch.syspath_prepend(tmp_path)
    for name in ("imported_late.py", "source.py", "counter", "data", "other"):
        Path(name).write_text("1")
    iterator = iter(generated(rows).apply(tdb.snapshot("s")))
    assert next(iterator) == 1
    number_in("other")
    bystander = threading.Thread(target=number_in, args=["other"])
    bystander.start()
    bystander.join()
    assert rows_of(generated(lambda: [number_in("other")])) == [1]
    assert rows_of(iterator) == [2, 3]
    assert found() == {"data"}


def test_a_snapshot_that_is_written_during_an_import_has_its_files(monkeypatch, tmp_path):
    Path("a").write_text("1")
    Path("writes_on_import.py").write_text(
        f"from {__name__} import *\ntdb.materialize(generated(lambda: [number_in('a')]), 's')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("writes_on_import")
    assert found() == {"a"}


def test_other_processes_get_a_warning_and_their_scratch_file_is_no_error(capfd):
    def rows():
        for number in range(3):
            subprocess.run(f"sleep 0.02; echo {number} > scratch", shell=True, check=True)
            yield number_in("scratch")

    assert (run(generated(rows)), count()) == ([0, 1, 2], 1)
    log = capfd.readouterr().err
    assert log.count("starts another process") == log.count("scratch changes while") == 1
    Path("a").touch()
    run(generated(rows), sources=["a"])
    assert "starts another process" not in capfd.readouterr().err


class Files:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return number_in("ab"[index])


def test_a_loader_counts_by_what_decides_its_batches_and_by_its_files():
    def loaded(**options):
        return run(tdb.DataLoader(Files(), **options).as_dataset().unbatch()), count()

    Path("a").write_text("1")
    Path("b").write_text("2")
    assert loaded() == loaded(prefetch=1) == ([1, 2], 1)
    Path("b").write_text("3")
    assert loaded() == ([1, 3], 2)
    assert loaded(num_shards=2) == ([1], 3)
    assert loaded(num_shards=2, shard_index=1) == ([3], 4)
    assert loaded(seed=1) == ([1, 3], 5)


def test_a_loaders_workers_get_a_warning_although_they_were_there_before(capfd):
    with tdb.DataLoader(range(2), num_workers=1) as loader:
        assert run(loader.as_dataset().unbatch()) == [0, 1]
    assert capfd.readouterr().err.count("starts another process") == 1
    assert (run(tdb.DataLoader(range(2)).as_dataset().unbatch()), count()) == ([0, 1], 1)


def test_a_change_during_the_pass_stops_the_commit():
    Path("a").write_text("1")
    rows = iter(generated(lambda: map(number_in, "a" * 100)).apply(tdb.snapshot("s")))
    next(rows)
    Path("a").write_text("2")
    with pytest.raises(tf.errors.FailedPreconditionError, match="written, a changed"):
        list(rows)
    assert count() == 0


def test_a_snapshot_of_a_stored_snapshot_inherits_its_files():
    inner = generated(lambda: [number_in("a")]).apply(tdb.snapshot("inner"))
    for number in (1, 2):
        Path("a").write_text(str(number))
        assert rows_of(inner) == [number]
        assert run(inner.map(tf.negative)) == [-number]


def test_a_relative_name_follows_the_current_folder(tmp_path):
    dataset = generated(lambda: [number_in("a")]).apply(tdb.snapshot("s"))
    for folder, number in [("x", 1), ("y", 2), ("copy of x", 1)]:
        (tmp_path / folder).mkdir()
        os.chdir(tmp_path / folder)
        Path("a").write_text(str(number))
        assert rows_of(dataset) == [number]
    assert len(list(tmp_path.glob("s/*"))) == 2


def test_losing_a_race_to_a_writer_of_other_data_is_an_error(tmp_path, monkeypatch):
    def write(name):
        monkeypatch.setenv("INPUT", name)
        Path(name).write_text("1")
        rows = generated(lambda: [number_in(os.getenv("INPUT"))] * 100)
        return iter(rows.apply(tdb.snapshot("s")))

    slow = write("a")
    next(slow)
    list(write("b"))
    Path("b").write_text("2")
    with pytest.raises(tf.errors.FailedPreconditionError, match=r"other data \(b changed"):
        list(slow)


def test_a_forked_child_records_its_files():
    def write(path):
        tdb.materialize(generated(lambda: [number_in("a")]), path)

    def scenario(folder):
        os.chdir(folder)
        write("parent")
        return forked(lambda: write("s"))

    Path("a").write_text("1")
    assert in_new_process(scenario, os.getcwd()) is None
    assert found() == {"a"}


def test_an_unchecked_snapshot_is_read_with_one_warning(capfd):
    dataset = generated(lambda: [number_in("a")])
    Path("a").write_text("1")
    assert run(dataset, check_sources=False) == [1]
    Path("a").write_text("2")
    assert run(dataset, check_sources=False) == [1]
    assert "no record" not in capfd.readouterr().err
    assert run(dataset) == run(dataset) == [1]
    assert capfd.readouterr().err.count("has no record of the files") == 1


def test_found_files_do_not_enter_the_name_of_the_first_snapshot():
    dataset = generated(lambda: [number_in("a")])
    Path("a").write_text("1")
    unwatched = tdb.materialize(dataset, "s", check_sources=False).path
    shutil.rmtree("s")
    assert tdb.materialize(dataset, "s").path == unwatched


def from_files(size, before=lambda row: None):
    def read(row):
        before(row)
        return np.int64(number_in(f"{row}.txt"))

    def call(row):
        return tf.ensure_shape(tf.numpy_function(read, [row], tf.int64, stateful=False), [])

    return Dataset.range(size).map(call)


def write_files(size):
    for row in range(size):
        Path(f"{row}.txt").write_text(str(row))


@pytest.mark.parametrize("changed", [False, True])
def test_a_checkpoint_holds_the_files_that_were_opened_before_it(changed):
    def checkpoint():
        return tf.train.Checkpoint(rows=iter(from_files(4).apply(tdb.snapshot("s"))))

    write_files(4)
    saved = checkpoint()
    next(saved.rows)
    saved.write("c")
    del saved
    restored = checkpoint()
    if changed:
        Path("0.txt").write_text("9")
        with pytest.raises(tf.errors.FailedPreconditionError, match=r"0\.txt changed"):
            restored.read("c")
    else:
        restored.read("c")
        assert rows_of(restored.rows) == [1, 2, 3]
        assert found() == {f"{row}.txt" for row in range(4)}


@pytest.mark.parametrize("changed", [False, True])
def test_a_killed_materialize_remembers_the_files_that_it_had_opened(tmp_path, changed):
    def write(dies):
        from tf_databuf.snapshots.writing import materializing

        def work(row):
            made.append(int(row))
            if dies and subprocess.getoutput("ls s/*/*-tmp-progress 2>/dev/null"):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.03 * dies)

        os.chdir(tmp_path)
        materializing.SAVE_EVERY_SECONDS, made = 0, []
        snap = tdb.materialize(from_files(200, tdb.keyed(work, "no effect on rows")), "s")
        return rows_of(snap.dataset()), min(made)

    write_files(200)
    with Child(write, True) as child:
        assert child.exit_code() == -signal.SIGKILL
    if changed:
        Path("0.txt").write_text("9")
    rows, first_made = in_new_process(write, False)
    assert rows == [9 * changed, *range(1, 200)]
    assert (first_made == 0) == changed
    assert {f"{row}.txt" for row in range(200)} <= found()
