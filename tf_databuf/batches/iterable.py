"""What `.batches(...)` gives, and its iterator."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.batches import calls
from tf_databuf.batches.placement import on_own_cpu
from tf_databuf.batches.states import Positioned
from tf_databuf.snapshots.reading.elements import Packer


class Batches:
    """The elements of a reader as nests of NumPy arrays. Each iterator takes the next epoch.

    >>> batches = tdb.materialize({"x": np.arange(5)}, "snapshots").batches(2)
    >>> len(batches), [batch["x"].tolist() for batch in batches]
    (3, [[0, 1], [2, 3], [4]])

    Args:
        reader: the dataset of a reader's op.
        pack: makes an element of that op's flat values.
        as_dataset: gives the same elements as tensors, with the same count of epochs.
    """

    def __init__(
        self, reader: tf.data.Dataset, pack: Packer, as_dataset: Callable[[], tf.data.Dataset]
    ) -> None:
        self.as_dataset = as_dataset
        with on_own_cpu():
            self._reader = _tf_private.datasets.variant_of(reader)  # It keeps the address valid.
            self._address = int(load_ops().databuf_reader_address(self._reader))
            self._length = int(reader.cardinality())
        specs = _tf_private.specs.component_specs(reader.element_spec)
        self._dtypes = [
            None if spec.dtype == tf.variant else np.dtype(spec.dtype.as_numpy_dtype)
            for spec in specs
        ]
        self._pack, self._process = pack, os.getpid()

    def __iter__(self) -> "BatchIterator":
        return BatchIterator(self)

    def __len__(self) -> int:
        """How many batches a new iterator gives."""
        if self._length < 0:
            raise TypeError("These batches have no end, and so no length.")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    def __reduce__(self) -> Any:
        raise TypeError(
            "Batches and their iterators cannot be pickled or copied. Pickle the snapshot and the "
            "iterator's get_state(), and call batches() again."
        )


class _Run:
    """An iterator of the kernels, from its start or from one restored state."""

    __slots__ = ("address", "owner", "taken")

    def __init__(self, batches: Batches) -> None:
        if batches._process != os.getpid():  # Its epoch counter would never move.
            message = (
                f"What batches() gave belongs to process {batches._process}, which would not see "
                f"the epochs that the forked process {os.getpid()} takes. Call batches() anew."
            )
            raise tf.errors.FailedPreconditionError(None, None, message)
        self.owner, self.address = calls.load().open(batches._address)
        self.taken = 0


class BatchIterator(Positioned, _tf_private.checkpoints.PythonState):
    """Reads ahead on a thread. Its state counts only the batches that it has handed out.

    >>> batches = tdb.materialize(np.arange(6), "snapshots").batches(2)
    >>> first, second = iter(batches), iter(batches)
    >>> next(first).tolist()
    [0, 1]
    >>> second.set_state(first.get_state())
    >>> next(second).tolist()
    [2, 3]
    """

    def __init__(self, batches: Batches) -> None:
        self._batches, self._calls, self._run = batches, calls.load(), _Run(batches)

    def __iter__(self) -> "BatchIterator":
        return self

    def __next__(self) -> Any:
        batches, native, has_waited = self._batches, self._calls, False
        while True:
            run = self._run
            taken = run.taken
            found = native.peek(run.address, taken, batches._dtypes, native.array_api)
            if found is None:
                native.wait(run.address, taken)
                has_waited = True
            elif type(found) is list:
                batch = batches._pack(iter(found))
                # No call follows, so neither Ctrl-C nor another thread can come in between.
                if run.taken == taken:
                    run.taken = taken + 1
                    return batch
            else:
                status, is_outcome = calls.Status(*found[0]), found[1]
                if is_outcome and run.taken == taken:
                    run.taken = taken + 1
                # What went wrong ahead of its turn may have passed since. Only Ctrl-C cancels a
                # read, and Python reports that itself.
                is_news = has_waited and status.code != tf.errors.CANCELLED
                if is_news or not status.keeps_position:
                    raise status.error()

    def serialize(self) -> str:
        """The state as a checkpoint holds it."""
        run = self._run
        return self._calls.state(run.address, run.taken).decode()

    def deserialize(self, string_value: str | bytes) -> None:
        run = _Run(self._batches)
        status = calls.Status(*self._calls.restore(run.address, tf.compat.as_bytes(string_value)))
        if status.code != tf.errors.OK:
            raise ValueError(status.text)
        self._run = run

    def __reduce__(self) -> Any:
        return self._batches.__reduce__()
