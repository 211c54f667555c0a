"""Datasets for the tests. Workers import this module, so it leaves TensorFlow alone."""

import os
import random
import signal
import sys
import time

import numpy as np

import tf_databuf as tdb


class Calls(tdb.Dataset):
    """Sample i is `function(i)`."""

    def __init__(self, size, function):
        self.size = size
        self.function = function

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def image(index):
    """Large enough to travel in shared memory even alone."""
    return np.full(1024, index, np.float32)


def augmented(index):
    return {
        "index": index,
        "image": image(index) + np.random.rand(),
        "numpy": np.random.normal(size=3),
        "python": np.float64(random.random()),
    }


def hundred_batches():
    for number in range(100):
        yield np.full((8, 784), number, np.float32), np.full((8, 1), number)


def pid(_):
    return os.getpid()


def has_tensorflow(_):
    return "tensorflow" in sys.modules


def first_time(path):
    """True once for each path, across processes."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def record(path, value):
    with path.open("a") as file:
        file.write(f"{value}\n")
    return value


def recorded(path):
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def block():
    time.sleep(3600)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def picture(index):
    return {"image": np.full((40, 40), index, np.float32), "rest": (index, f"row {index}", [])}
