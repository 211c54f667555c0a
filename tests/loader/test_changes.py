"""Workers give what the caller's thread would, whatever the script has changed."""

import os
import random
import sys
import threading
import types

import numpy as np
import pytest

import tf_databuf as tdb
from tests.loader.datasets import Calls, die, first_time, pid, record, recorded
from tests.loader.resources import holdings, needs_proc
from tests.resuming import plain
from tf_databuf.loader import shipping

pytestmark = pytest.mark.filterwarnings("error:DataLoader")


def values(loader):
    return [value for batch in plain(list(loader)) for value in batch]


def test_random_changes_between_epochs_reach_the_same_workers():
    class Curriculum:
        factor = 1

        def __init__(self):
            self.epoch, self.offsets, self.order = 0, {"a": 0}, list(range(4))
            # On both sides of the size up to which arrays share a buffer.
            self.arrays = [np.zeros(size) for size in (1, 3, 4095, 4096, 100_000)]
            self.arrays += [np.zeros(9000)[::2], *np.zeros((200, 3))]

        def __len__(self):
            return len(self.order)

        def __getitem__(self, index):
            sums = [int(array @ np.arange(1, len(array) + 1)) for array in self.arrays]
            return [self.epoch, self.factor, self.offsets["a"], self.order[index], *sums], pid(0)

    def write_in_place():
        array = rng.choice(rows.arrays[:8])
        array[rng.choice([0, -1])] += 1

    rng, rows = random.Random(0), Curriculum()
    changes = [
        lambda: setattr(rows, "epoch", rows.epoch + 1),
        lambda: setattr(Curriculum, "factor", rows.factor + 1),
        lambda: rows.offsets.update(a=rng.randrange(99)),
        lambda: rng.shuffle(rows.order),
        lambda: rows.order.append(7),
        lambda: rows.arrays.insert(rng.randrange(8), np.ones(rng.choice([2, 5000, 300_000]))),
        lambda: rows.arrays.pop(rng.randrange(8)),
        lambda: next(iter(loader)),
        *[write_in_place] * 4,
    ]
    workers = set()
    with tdb.DataLoader(rows, num_workers=2) as loader:
        for _ in range(80):
            got = plain(list(loader))
            assert [sample for (sample,), _ in got] == [rows[i][0] for i in range(len(rows))]
            workers.update(worker for _, (worker,) in got)
            rng.choice(changes)()
    assert len(workers) == 2


@needs_proc
def test_only_what_has_changed_is_copied_again_and_nothing_piles_up(monkeypatch):
    def add(file, part):
        start, end = original(file, part)
        written.append(end - start)
        return start, end

    original, written, held = shipping._File.add, [], []
    monkeypatch.setattr(shipping._File, "add", add)
    rows = types.SimpleNamespace(epoch=0, table=None)
    with tdb.DataLoader(Calls(1, lambda _: rows.epoch), num_workers=1) as loader:
        for _ in range(2):
            rows.table = np.random.rand(1_000_000)
            values(loader)
            assert sum(written) > rows.table.nbytes
            written.clear()
            values(loader)
            assert written == []
            for rows.epoch in range(1, 5):
                assert values(loader) == [rows.epoch]
            assert 0 < sum(written) < 100_000
            held.append([holdings()[name] for name in ("descriptors", "mappings")])
    assert held[0] == held[1]


def test_workers_keep_their_copy_while_nothing_changes():
    class Helper:
        pass

    class Counting:
        def __init__(self):
            self.kind, self.helper, self.calls = Helper, Helper(), 0

        def __len__(self):
            return 1

        def __getitem__(self, index):
            self.calls += 1
            return self.calls

    loader = tdb.DataLoader(Counting(), num_workers=1)
    assert [values(loader) for _ in range(3)] == [[1], [2], [3]]


def test_a_generators_closure_may_change_between_epochs(use_multiprocess):
    files = [1]
    loader = tdb.DataLoader.from_generator(2, use_multiprocess)
    loader.set_sample_generator(lambda: files, 2)
    assert values(loader) == [1]
    files[:] = [2, 3]
    assert values(loader) == [2, 3]


def test_the_environment_and_the_folder_may_change_between_epochs(tmp_path, monkeypatch):
    loader = tdb.DataLoader(
        Calls(2, lambda i: (os.getenv("SPLIT", ""), os.getcwd())[i]), 2, num_workers=1
    )
    assert values(loader) == [b"", os.getcwdb()]
    monkeypatch.setenv("SPLIT", "test")
    assert values(loader) == [b"test", os.getcwdb()]
    monkeypatch.chdir(tmp_path)
    assert values(loader) == [b"test", os.getcwdb()]


def test_a_dataset_that_can_no_longer_be_pickled_goes_on_with_a_warning():
    rows = Calls(2, int)
    loader = tdb.DataLoader(rows, num_workers=1)
    assert values(loader) == [0, 1]
    rows.lock = threading.Lock()
    with pytest.warns(UserWarning, match="can't pickle.*lock.*miss all changes"):
        assert values(loader) == [0, 1]


CONFIG = """
    import threading, types
    SCALE, NAME, BY_NAME = 1, "a", 1
    TABLE = {"scale": 1}
    LOCKED = types.SimpleNamespace(lock=threading.Lock(), scale=1)
    class Options:
        scale = 1
    def transform():
        return 1
"""
ROWS = """
    import functools
    import numpy as np
    import my_config
    from my_config import Options, TABLE
    OWN, WEIGHTS, DEFAULTS, UNSET = 1, np.ones(3), {"scale": 1}, object()

    def with_default(options=DEFAULTS, given=UNSET):
        return options["scale"] if given is UNSET else -1

    def imports_late():
        from my_late import SCALE
        return SCALE

    def decorated(function):
        return functools.wraps(function)(lambda: function())

    @decorated
    def wrapped():
        return WRAPPED[0]
    WRAPPED = [1]

    class Base:
        scale = 1
        @property
        def own(self):
            return OWN

    class Rows(Base):
        def __init__(self):
            self.key, self.unset = "BY_NAME", UNSET
        def __len__(self):
            return 1
        def __getitem__(self, index):
            return {
                "own": self.own,
                "attribute": my_config.SCALE,
                "getattr": getattr(my_config, self.key),
                "dict": TABLE["scale"],
                "beside a lock": my_config.LOCKED.scale,
                "class": Options.scale,
                "base class": self.scale,
                "function": my_config.transform(),
                "array": int(WEIGHTS[1]),
                "default": with_default(given=self.unset),
                "late": imports_late(),
                "wrapped": wrapped(),
            }
"""


def test_settings_in_the_scripts_modules_reach_the_workers(write_module):
    config, late = write_module("my_config", CONFIG), write_module("my_late", "SCALE = 1")
    module = write_module("my_rows", ROWS)
    rows = module.Rows()
    with tdb.DataLoader(rows, num_workers=1) as loader:
        for value in (10, 20, 1):
            module.OWN = config.SCALE = config.BY_NAME = late.SCALE = value
            config.TABLE["scale"] = module.DEFAULTS["scale"] = module.WRAPPED[0] = value
            config.LOCKED.scale = config.Options.scale = module.Base.scale = value
            module.WEIGHTS[1] = value
            config.transform = lambda value=value: value
            assert set(rows[0].values()) == {value}
            assert plain(list(loader)) == [{name: [value] for name in rows[0]}]


def test_a_flag_that_the_dataset_switches_reaches_the_workers(write_module):
    text = """
        FLIP = CROP = False
        class Rows:
            def switch(self, crop):
                global FLIP, CROP
                FLIP = not FLIP
                if CROP != crop:
                    CROP = crop
            def __len__(self): return 1
            def __getitem__(self, index): return FLIP + 2 * CROP
    """
    rows = write_module("my_rows", text).Rows()
    rows.switch(True)
    assert values(tdb.DataLoader(rows, num_workers=1)) == [3]


def test_what_a_module_opens_for_itself_is_left_to_each_worker(write_module):
    text = """
        import os, threading
        LOCK, _file, _is_ready = threading.Lock(), None, False
        class Config:  # It can be pickled, but not unpickled.
            def __init__(self): self.values = {"scale": 3}
            def __getattr__(self, name):
                if name not in self.values: raise AttributeError(name)
                return self.values[name]
        CONFIG = Config()
        def load(index):
            global _file, _is_ready
            if not _is_ready:
                _file, _is_ready = open(os.devnull), True
            with LOCK:
                return len(_file.read()) + CONFIG.scale
    """
    module = write_module("my_rows", text)
    assert module.load(0) == 3
    with module._file:
        assert values(tdb.DataLoader(Calls(1, module.load), num_workers=1)) == [3]
        module.CONFIG.values["scale"] = 4
        with pytest.warns(UserWarning, match=r"my_rows\.CONFIG .* unpickling it raises Recursion"):
            values(tdb.DataLoader(Calls(1, module.load), num_workers=1))


def test_a_setting_that_cannot_be_pickled_is_named(write_module):
    module = write_module("my_rows", "LOCK = None\ndef load(index): return LOCK is None")
    module.LOCK = threading.Lock()
    with pytest.warns(UserWarning, match=r"my_rows\.LOCK .* a lock that can't be pickled"):
        values(tdb.DataLoader(Calls(1, module.load), num_workers=1))


def test_an_unrelated_setting_costs_the_workers_nothing(write_module):
    text = """
        STEP, HISTORY, CALLS = 0, [], []
        def load(index):
            CALLS.append(index)
            return len(CALLS)
    """
    module = write_module("my_rows", text)
    loader = tdb.DataLoader(Calls(1, module.load), num_workers=1)
    for module.STEP in range(1, 4):
        module.HISTORY.append(threading.Lock())
        assert values(loader) == [module.STEP]


def test_an_attribute_with_a_globals_name_makes_workers_import_nothing(write_module):
    module = write_module("my_model", "SIZE = 1\ndef upper(): return SIZE")
    scope = {"__name__": "__main__", "upper": module.upper, "sys": sys}
    load = eval("lambda _: 'MY_MODEL' in map(str.upper, sys.modules)", scope)
    assert values(tdb.DataLoader(Calls(1, load), num_workers=1)) == [False]


def replace(path, value):
    np.save(path.with_name("new.npy"), np.full(4, value))
    path.with_name("new.npy").replace(path)


@pytest.mark.parametrize("when", ["before", "between", "moved"])
def test_a_memory_map_stays_with_its_file_when_that_is_replaced(tmp_path, when):
    path = tmp_path / "rows.npy"
    replace(path, 1)
    rows = types.SimpleNamespace(array=np.load(path, mmap_mode="r")[1:])
    with tdb.DataLoader(Calls(3, lambda i: rows.array[i]), num_workers=1) as loader:
        if when == "between":
            assert values(loader) == [1] * 3
        if when == "moved":
            path.rename(tmp_path / "old.npy")
        replace(path, 2)
        assert values(loader) == [1] * 3
        for value in (3, 4):
            replace(path, value)
            rows.array = np.load(path, mmap_mode="r")[1:]
            assert values(loader) == [value] * 3


def test_a_worker_that_starts_after_its_file_was_replaced_says_so(tmp_path):
    def sample(index):
        if index == 1 and first_time(tmp_path / "died"):
            np.save(tmp_path / "new.npy", np.full(4, 2))
            (tmp_path / "new.npy").replace(path)
            die()
        return array[index]

    path = tmp_path / "rows.npy"
    replace(path, 1)
    array = np.load(path, mmap_mode="r")
    batches = iter(tdb.DataLoader(Calls(4, sample), 2, num_workers=1))
    with pytest.raises(OSError, match=r"rows\.npy was replaced during the epoch"):
        next(batches)
    assert values(batches) == [1] * 4


def test_worker_init_fn_runs_once_for_each_copy_of_the_dataset(tmp_path):
    class Rows:
        epoch = 0

        def set_up(self, worker):
            self.worker = record(tmp_path / "log", worker)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.epoch * 10 + self.worker

    rows = Rows()
    loader = tdb.DataLoader(rows, num_workers=2, worker_init_fn=rows.set_up)
    assert values(loader) == values(loader) == [0, 1, 0, 1]
    assert sorted(recorded(tmp_path / "log")) == [0, 1]
    rows.epoch = 1
    assert values(loader) == [10, 11, 10, 11]


def test_worker_init_fn_has_the_last_word_and_runs_only_in_workers(write_module, use_multiprocess):
    text = """
        PLACE = "script"
        def set_up(worker):
            global PLACE
            PLACE = f"worker {worker}"
        def batches():
            yield [PLACE]
    """
    module = write_module("my_rows", text)
    loader = tdb.DataLoader.from_generator(1, use_multiprocess, worker_init_fn=module.set_up)
    loader.set_batch_generator(module.batches)
    assert values(loader) == values(loader) == [b"worker 0" if use_multiprocess else b"script"]


def test_a_failure_of_worker_init_fn_is_raised():
    with pytest.raises(ZeroDivisionError, match="a worker's start-up"):
        values(tdb.DataLoader([1], num_workers=1, worker_init_fn=lambda worker: 1 / worker))
