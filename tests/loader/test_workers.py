"""What a worker process is, and how it gets the dataset."""

import gc
import importlib.util
import os
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import tf_databuf as tdb
from tests.loader.datasets import Calls, has_tensorflow, image, pid
from tests.loader.resources import needs_proc, shared_ranges
from tests.resuming import plain


def values(loader):
    return [value for batch in plain(list(loader)) for value in batch]


def test_workers_have_no_tensorflow():
    assert (
        values(tdb.DataLoader(Calls(4, has_tensorflow), shuffle=True, num_workers=2)) == [False] * 4
    )


def test_workers_outlast_epochs_and_the_thread_that_started_them():
    loader, first = tdb.DataLoader(Calls(6, pid), num_workers=2), []
    thread = threading.Thread(target=lambda: first.extend(values(loader)))
    thread.start()
    thread.join()
    assert len(set(first) - {os.getpid()}) == 2
    assert values(loader) == first


def test_classes_from_a_notebook_work_and_stay_as_they_are(monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    cell = """
import typing
scale = 3
class Sample(typing.NamedTuple):
    value: int
    def scale(self): return scale
class Multiples:
    def __len__(self): return 2
    def __getitem__(self, index): return Sample(index * scale)
"""
    exec(cell, vars(notebook))
    loader = tdb.DataLoader(notebook.Multiples(), batch_size=2, num_workers=1)
    (batch,) = loader
    assert plain(batch.value) == [0, 3]
    notebook.scale = 4
    assert batch.scale() == 4

    del batch
    exec(cell, vars(notebook))  # Now only the workers use the first Sample.
    gc.collect()
    assert [plain(batch.value) for batch in loader] == [[0, 3]]


@pytest.mark.parametrize("name", ["__mp_main__", "loaded_by_path"])
def test_code_from_a_module_that_cannot_be_imported_works(name, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text("def double(index): return 2 * index")
    spec = importlib.util.spec_from_file_location(name, tmp_path / "script.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    assert values(tdb.DataLoader(Calls(3, module.double), num_workers=1)) == [0, 2, 4]


def test_workers_see_the_parents_path_and_arguments(tmp_path, monkeypatch):
    (tmp_path / "module_beside_script.py").write_text("import sys\ndef load(i): return sys.argv[i]")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py", "--fast"])
    dataset = Calls(2, __import__("module_beside_script").load)
    assert values(tdb.DataLoader(dataset, num_workers=1)) == [b"train.py", b"--fast"]


@needs_proc
def test_large_arrays_are_shared_among_workers(tmp_path):
    table = np.arange(2_000_000).reshape(2000, -1)
    np.save(tmp_path / "table.npy", table)
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    arrays = [table, table.T, table[:, ::2], mapped, mapped[::-3, 5:]]

    def backing_file(array):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, _, _, _, inode, *name = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            if start <= array.ctypes.data < end:
                return " ".join([inode, *name])

    def sample(_):
        return [backing_file(a) for a in arrays], [a[7, 9] for a in arrays], os.getpid()

    first, second = plain(list(tdb.DataLoader(Calls(2, sample), num_workers=2)))
    assert first[:2] == second[:2] and first[2] != second[2]
    assert [b"memfd:tf_databuf" in name for name in first[0][0]] == [True] * 3 + [False] * 2
    assert all(name.endswith(b"table.npy") for name in first[0][0][3:])
    assert first[1] == [[array[7, 9] for array in arrays]]


@needs_proc
def test_overlapping_views_take_no_more_memory_than_their_base(tmp_path):
    series = np.arange(10_000)
    np.save(tmp_path / "series.npy", np.arange(200_000))
    mapped = np.load(tmp_path / "series.npy", mmap_mode="r")
    windows = np.lib.stride_tricks.sliding_window_view
    views = [windows(series, 100), windows(series, 100)[::-2, ::-1], windows(mapped, 20)]
    views += [np.broadcast_to(series, (100, 10_000)), np.broadcast_to(np.int64(7), (10**6, 2))]

    dataset = Calls(len(views), lambda i: (views[i][[0, 5, -1], :20], os.getpid()))
    with tdb.DataLoader(dataset, num_workers=1) as loader:
        for view, (rows, worker) in zip(views, loader, strict=True):
            np.testing.assert_array_equal(rows[0], view[[0, 5, -1], :20])
            assert sum(map(len, shared_ranges(int(worker[0])))) < 4 * series.nbytes


def test_a_worker_that_writes_to_an_array_changes_only_its_own():
    counts = np.zeros(100_000, int)

    def count(_):
        counts[0] += 1
        return counts[0]

    assert values(tdb.DataLoader(Calls(4, count), num_workers=2)) == [1, 1, 2, 2]
    assert counts[0] == 0


@needs_proc
def test_no_memory_comes_from_dev_shm():
    def mapped_files(_):
        lines = Path("/proc/self/maps").read_text().splitlines()
        return image(0), "\n".join(line for line in lines if line.split()[1].endswith("s"))

    *_, (_, maps) = tdb.DataLoader(Calls(3, mapped_files), num_workers=1)
    assert b"memfd:" in plain(maps)[0] and b"/dev/shm" not in plain(maps)[0]


@pytest.mark.parametrize("dtype", ["datetime64[s]", "U3", "i4,f8", object])
def test_arrays_of_any_type_reach_the_workers(dtype):
    array = np.arange(6).astype(dtype)[::2]
    loader = tdb.DataLoader(Calls(3, lambda i: str(array[i])), num_workers=1)
    assert values(loader) == [str(value).encode() for value in array]


@needs_proc
def test_memory_is_shared_in_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with tdb.DataLoader(
        Calls(1, image), num_workers=1, worker_init_fn=lambda _: vars(os).pop("memfd_create", None)
    ) as loader:
        (batch,) = loader
        assert any(np.asarray(memoryview(batch)).ctypes.data in span for span in shared_ranges())
