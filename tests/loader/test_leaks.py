"""A loader leaves nothing behind, however its epochs and its process end."""

import contextlib
import functools
import gc
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tf_databuf as tdb
from tests.loader import resources
from tests.loader.datasets import Calls, block, hundred_batches, record, recorded
from tests.loader.resources import children, is_running, needs_proc, shared_ranges
from tests.processes import DEADLINE_SECONDS, Child, in_new_process, wait_until

pytestmark = needs_proc


def generator_loader():
    return tdb.DataLoader.from_generator(capacity=50).set_batch_generator(hundred_batches)


def dataset_loader():
    dataset = Calls(800, lambda i: (np.full(784, i // 8, np.float32), i // 8))
    return tdb.DataLoader(dataset, batch_size=8, num_workers=2)


def break_after_31(loader):
    for number, (images, labels) in enumerate(loader):
        assert np.all(images.numpy() == number) and np.all(labels.numpy() == number)
        if number == 30:
            break


@pytest.fixture(autouse=True)
def no_collector():
    """Resources must go with the last reference, not whenever the cycle collector runs."""
    while gc.collect():  # TensorFlow's functions are in cycles that refer to further cycles.
        pass
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def holdings():
    return functools.partial(resources.holdings, resources.threads())


@pytest.mark.parametrize("make", [generator_loader, dataset_loader])
def test_200_broken_epochs_leak_nothing(make, holdings, monkeypatch):
    # A worker that a busy machine holds up must not be replaced for being stuck.
    monkeypatch.setattr("tf_databuf.loader.worker._CANCEL_SECONDS", DEADLINE_SECONDS)
    others, loader = children(), make()
    break_after_31(loader)
    after_first, workers = holdings(), children() - others
    for _ in range(200):
        break_after_31(loader)
    assert holdings() == after_first
    assert children() - others == workers
    for worker in workers:  # All that remains is the dataset and the progress page.
        wait_until(lambda w=worker: len(shared_ranges(w)) <= 2, "the worker has let go")
        assert len(os.listdir(f"/proc/{worker}/fd")) < 10


# Each round starts its workers' interpreters anew, which is what this test spends its time on.
@pytest.mark.parametrize("make", [generator_loader, dataset_loader])
def test_dropped_loaders_leak_nothing(make, holdings):
    others = children()
    break_after_31(make())
    after_first = holdings()
    for _ in range(200):
        break_after_31(make())
    assert holdings() == after_first
    assert children() == others


def test_whole_epochs_leak_nothing(holdings):
    loader, seen = dataset_loader(), []
    for _ in range(5):
        assert sum(1 for _ in loader) == 100
        seen.append(holdings())
    assert seen == seen[:1] * 5


def test_exceptions_leak_nothing(holdings):
    loader = tdb.DataLoader(Calls(50, lambda i: np.ones(1000) * (1 // (i - 9))), num_workers=2)
    others, seen = children(), []
    for _ in range(4):
        with pytest.raises(ZeroDivisionError):
            for _ in loader:
                pass
        seen.append(holdings())
    assert seen == seen[:1] * 4
    assert children() == others


def test_ctrl_c_leaks_nothing_and_loses_nothing():
    def interrupted_rounds():
        def press_ctrl_c(*_):
            pressed.append(True)
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, press_ctrl_c)
        loader, seen, pressed = dataset_loader(), [], []
        for delay in np.linspace(0.001, 0.3, 8):  # From start-up to the middle of an epoch.
            pressed.clear()
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while not pressed:
                    sum(1 for _ in loader)
            break_after_31(loader)
            loader.close()
            gc.collect()
            seen.append(resources.holdings())
        return seen

    seen = in_new_process(interrupted_rounds)
    assert seen == seen[:1] * 8
    assert seen[0]["children"] == seen[0]["mappings"] == 0


@pytest.mark.parametrize(("module", "name"), [(subprocess, "Popen"), (socket, "recv_fds")])
def test_ctrl_c_just_after_a_resource_is_made_leaks_nothing(module, name, holdings, monkeypatch):
    def interrupted(*args, **kwargs):
        resource = make(*args, **kwargs)
        signal.raise_signal(signal.SIGINT)
        return resource

    break_after_31(dataset_loader())
    make, before = getattr(module, name), holdings()
    monkeypatch.setattr(module, name, interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(dataset_loader())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert holdings() == before


def test_a_dropped_dataset_ends_its_workers():
    others = children()
    batches = iter(dataset_loader().as_dataset().prefetch(2))
    next(batches)
    assert len(children() - others) == 2
    del batches
    wait_until(lambda: not gc.collect() and children() == others, "the workers are gone")


@pytest.mark.parametrize("has_fork", [False, True])
def test_workers_and_their_children_die_with_a_killed_parent(tmp_path, has_fork):
    log, fork_log = tmp_path / "pids", tmp_path / "fork"

    def sample(index):
        if index >= 2:
            record(log, subprocess.Popen(["sleep", "3600"]).pid)
            record(log, os.getpid())
            block() if has_fork else re.match("(a*)*b", "a" * 100)  # This never frees the GIL.
        return np.ones(10_000)

    def train():
        batches = iter(tdb.DataLoader(Calls(4, sample), num_workers=2))
        next(batches)
        if has_fork and os.fork() == 0:
            record(fork_log, os.getpid())
        block()

    try:
        with Child(train) as parent:
            wait_until(lambda: len(recorded(log) + recorded(fork_log)) == 4 + has_fork, "all run")
            os.kill(parent.pid, signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, recorded(log))), "the workers are gone")
    finally:
        for pid in filter(is_running, recorded(fork_log) + recorded(log)):
            os.kill(pid, signal.SIGKILL)


def test_a_fork_that_drops_the_loader_leaves_the_workers_alone():
    def workers_seen():
        batches = iter(tdb.DataLoader(Calls(20, lambda _: os.getpid()), num_workers=1))
        first = next(batches)
        if (fork := os.fork()) == 0:
            del batches
            os._exit(0)
        os.waitpid(fork, 0)
        return {int(batch[0]) for batch in [first, *batches]}

    assert len(in_new_process(workers_seen)) == 1


def test_a_script_without_a_main_guard_survives_ctrl_c_and_exits_in_silence(tmp_path):
    script = """
        import collections, os, signal, sys, time
        import numpy as np
        import tensorflow as tf
        import tf_databuf as tdb

        print("started")
        Sample = collections.namedtuple("Sample", "image pid has_tensorflow")

        class Images(tdb.Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                return Sample(np.ones(2000), os.getpid(), "tensorflow" in sys.modules)

        tf.constant(0)
        print("loading", file=sys.stderr)
        batches = iter(tdb.DataLoader(Images(), num_workers=2))
        held = [next(batches), next(batches)]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(3600)
        except KeyboardInterrupt:
            held += [next(batches) for _ in range(20)]
        assert all(type(batch) is Sample and not batch.has_tensorflow[0] for batch in held)
        print(*{int(batch.pid[0]) for batch in held})

        through_tf_data = iter(tdb.DataLoader(Images(), num_workers=1).as_dataset().prefetch(2))
        next(through_tf_data)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    run = subprocess.run(
        [sys.executable, "-W", "always::ResourceWarning", tmp_path / "train.py"],
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        start_new_session=True,
    )
    assert (run.returncode, run.stderr.rpartition("loading\n")[2]) == (0, "")
    started, *workers = run.stdout.split()
    assert (started, len(workers)) == ("started", 2)
    assert not any(map(is_running, workers))
