"""DataLoader against PyTorch's DataLoader and keras.utils.PyDataset, each with two workers.

PyTorch is measured where it is installed. The peers fork, so each library runs in an interpreter of
its own. They take turns, one epoch at a time.
"""

import contextlib
import functools
import importlib.util
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import tf_databuf as tdb
from benchmarks.measure import median_seconds, print_table

BATCH_SIZE = 32
NUM_WORKERS = 2
ROUNDS = 3

Epoch = Callable[[], Iterable[Any]]


class Rows(tdb.Dataset):
    """Each sample is a row of a table, scaled, and a label."""

    def __init__(self, size: int, shape: tuple[int, ...], loop_length: int = 0) -> None:
        self.size = size
        self.table = np.random.default_rng(0).random((64, *shape), np.float32)
        self.loop_length = loop_length

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        count_to(self.loop_length)
        return self.table[index % len(self.table)] * 2, index % 10


def count_to(length: int) -> int:
    total = 0
    for i in range(length):
        total += i
    return total


def loop_length_of_a_millisecond() -> int:
    start = time.process_time()
    for _ in range(100):
        count_to(20_000)
    return round(100 * 20_000 * 1e-3 / (time.process_time() - start))


def ours(rows: Rows, num_workers: int = NUM_WORKERS) -> Epoch:
    return tdb.DataLoader(rows, BATCH_SIZE, shuffle=True, num_workers=num_workers)


def pytorch(rows: Rows) -> Epoch:
    import torch  # type: ignore[import-not-found, unused-ignore]

    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(
        rows,
        BATCH_SIZE,
        shuffle=True,
        num_workers=NUM_WORKERS,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    next(iter(loader))
    return lambda: loader


def pytorch_to_tensorflow(rows: Rows) -> Epoch:
    epoch = pytorch(rows)
    import tensorflow as tf

    return lambda: ([tf.convert_to_tensor(part.numpy()) for part in batch] for batch in epoch())


def py_dataset(rows: Rows) -> Epoch:
    import keras
    import tensorflow as tf
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    class Batches(keras.utils.PyDataset):
        def __len__(self) -> int:
            return len(rows) // BATCH_SIZE

        def __getitem__(self, number: int) -> tuple[np.ndarray, ...]:
            samples = [rows[number * BATCH_SIZE + i] for i in range(BATCH_SIZE)]
            return tuple(np.array(field) for field in zip(*samples, strict=True))

    multiprocessing.set_start_method("fork", force=True)
    # Only `fit` starts a PyDataset's workers, through this adapter.
    adapter = PyDatasetAdapter(Batches(workers=NUM_WORKERS, use_multiprocessing=True), shuffle=True)

    def epoch() -> Iterator[Any]:
        adapter.on_epoch_begin()
        for batch in adapter.get_numpy_iterator():
            yield [tf.convert_to_tensor(part) for part in batch]
        adapter.on_epoch_end()

    return epoch


# The contenders of each interpreter, under the module that they need.
LIBRARIES: dict[str, dict[str, Callable[[Rows], Epoch]]] = {
    "tf_databuf": {"ours": ours, "ours, no workers": functools.partial(ours, num_workers=0)},
    "keras": {"PyDataset": py_dataset},
    "torch": {"PyTorch": pytorch_to_tensorflow, "PyTorch, own tensors": pytorch},
}
SMALL, LARGE, SLOW = "784 floats", "224 x 224 x 3 floats", "1 ms of Python"
PEERS = ("PyDataset", "PyTorch")
GOALS = [
    (SMALL, PEERS, 3),
    (LARGE, PEERS, 3),
    (LARGE, ("PyTorch, own tensors",), 1),
    (SLOW, PEERS, 1),
    (SLOW, ("ours, no workers",), 1.7),
]


def entries(library: str) -> list[tuple[str, str]]:
    """The library's contenders, each with every workload on which a goal needs it."""
    pairs = {(name, workload): None for workload, rivals, _ in GOALS for name in ("ours", *rivals)}
    return [(name, workload) for name, workload in pairs if name in LIBRARIES[library]]


def serve(library: str, workloads: dict[str, Rows], orders: Connection) -> None:
    """Runs an epoch of each entry that is asked for."""
    epochs = {
        (name, workload): LIBRARIES[library][name](workloads[workload])
        for name, workload in entries(library)
    }
    while entry := orders.recv():
        orders.send(sum(batch[0].shape[0] for batch in epochs[entry]()))


@contextlib.contextmanager
def interpreter(library: str, workloads: dict[str, Rows]) -> Iterator[Callable[[str, str], None]]:
    orders, their_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=serve, args=(library, workloads, their_end))
    process.start()
    their_end.close()

    def run_epoch(name: str, workload: str) -> None:
        orders.send((name, workload))
        delivered = orders.recv()
        assert delivered == len(workloads[workload]), f"{name} delivered {delivered} samples"

    try:
        yield run_epoch
        orders.send(None)
    finally:
        orders.close()
        process.join()


def main() -> None:
    workloads = {
        SMALL: Rows(12_800, (784,)),
        LARGE: Rows(640, (224, 224, 3)),
        SLOW: Rows(1024, (784,), loop_length_of_a_millisecond()),
    }
    epochs: dict[str, dict[str, Callable[[], None]]] = {workload: {} for workload in workloads}
    rates = {}
    with contextlib.ExitStack() as stack:
        for library in filter(importlib.util.find_spec, LIBRARIES):
            run_epoch = stack.enter_context(interpreter(library, workloads))
            for name, workload in entries(library):
                epochs[workload][name] = functools.partial(run_epoch, name, workload)
        for workload, rows in workloads.items():
            times = median_seconds(epochs[workload], ROUNDS)
            rates[workload] = {name: len(rows) / time for name, time in times.items()}

    lines = []
    for workload, rivals, goal in GOALS:
        rate = rates[workload]
        if measured := [name for name in rivals if name in rate]:
            peer = max(measured, key=rate.__getitem__)
            figures = f"{rate['ours']:,.0f}", f"{rate[peer]:,.0f} ({peer})"
            lines.append([workload, *figures, f"{rate['ours'] / rate[peer]:.2f}x", f"{goal}x"])
    print_table(
        f"DataLoader: samples a second, {NUM_WORKERS} workers, batches of {BATCH_SIZE}",
        ["samples", "ours", "peer", "ratio", "goal"],
        lines,
    )


if __name__ == "__main__":
    main()
