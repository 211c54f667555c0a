"""What the processes of a soak test do. Each writes its events to a log, a line for each."""

import contextlib
import ctypes
import gc
import hashlib
import itertools
import os
import random
import re
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tests.loader.resources import children

_M_MMAP_THRESHOLD = -3


class Driver:
    """Steps, saves and restores one run. Without `dice`, the run has no mishaps."""

    def __init__(self, make, folder, dice=None):
        folder.mkdir(exist_ok=True)
        self._make = lambda: make(folder, lambda p: dice is not None and dice.random() < p)
        self._log = os.open(f"{folder}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._dice, self._outputs, self.position = dice, None, 0
        self.renew()

    def log(self, *words):
        os.write(self._log, f"{' '.join(map(str, words))}\n".encode())

    def renew(self):
        self._run = self._make()

    def advance_to(self, position):
        if self._outputs is None:
            self._outputs = self._run.outputs(self.position)
        while self.position < position:
            self.log("step", self.position, _digest(next(self._outputs)))
            self.position += 1

    def advance(self):
        self.advance_to(self.position + self._dice.randint(1, self._run.steps_between_saves))

    def save(self):
        self.log("saving", self.position)
        self._run.save(self.position)
        self.log("saved", self.position)

    def restore(self):
        self._outputs = None
        self.position = self._run.restore()
        self.log("restored", self.position)


def short_life(make, folder, seed):
    """Restores, steps and saves, until SIGKILL comes in the middle of one of the three."""
    _set_up(folder)
    dice = random.Random(seed)
    driver = Driver(make, folder / "killed", random.Random(dice.random()))
    seconds = {}
    for action in [driver.restore, *[driver.advance, driver.save] * dice.randint(2, 4)]:
        started = time.monotonic()
        action()
        seconds[action] = time.monotonic() - started

    driver.advance()
    for pid in children():
        driver.log("child", pid)
    last = dice.choice([driver.advance, driver.advance, driver.save, driver.save, driver.restore])
    threading.Timer(dice.random() * seconds[last], os.kill, [os.getpid(), signal.SIGKILL]).start()
    last()
    while True:
        driver.advance()


def long_life(make, folder, seed, rounds):
    """Goes back to its last save again and again, beside the unbroken run that all must equal.

    It ends after `rounds` or more, once there is a file named "stop".
    """
    _set_up(folder)
    dice = random.Random(seed)
    unbroken = Driver(make, folder / "unbroken")
    driver = Driver(make, folder / "rewound", random.Random(dice.random()))
    with open(folder / "killed.log", "a+") as killed:
        killed.seek(0)
        for number in itertools.count(1):
            driver.advance()
            driver.save()
            driver.advance()
            stop = number >= rounds and (folder / "stop").exists()
            steps = re.findall(r"^step (\d+) ", killed.read(), re.MULTILINE)
            unbroken.advance_to(max([driver.position, *(int(step) + 1 for step in steps)]))
            for name, amount in _holdings(folder / "rewound").items():
                driver.log("holds", name, amount)
            if stop:
                return
            if number % 4 == 1:
                driver.renew()
            driver.restore()


def disk_used(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _holdings(folder):
    gc.collect()
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    status = Path("/proc/self/status").read_text()
    return {
        "memory": 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": Path("/proc/self/maps").read_text().count(" /"),  # Those of files.
        "threads": len(os.listdir("/proc/self/task")),
        "children": len(children()),
        "disk": disk_used(folder),
    }


def _set_up(folder):
    gc.freeze()  # Or each collection would walk through all of TensorFlow's modules.
    # Or each of glibc's arenas would come to keep a freed buffer of 8 MiB, which no trim returns.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    tempfile.tempdir = str(folder / "temporary")  # A killed process leaves its files behind.
    os.makedirs(tempfile.tempdir, exist_ok=True)
    tqdm.set_lock(threading.RLock())  # And the semaphore that tqdm would make.


def _digest(output):
    digest = hashlib.blake2b(digest_size=8)
    for leaf in map(np.asarray, tf.nest.flatten(output, expand_composites=True)):
        values = repr(leaf.tolist()).encode() if leaf.dtype == object else leaf.tobytes()
        digest.update(f"{leaf.dtype}{leaf.shape}".encode() + values)
    return digest.hexdigest()
