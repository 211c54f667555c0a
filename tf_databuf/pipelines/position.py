"""Saves and restores an iterator, and the epoch counters that live in its datasets.

The rules are those of kernels/position/, by which snapshots save their input too.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.pipelines.stages import Stage
from tf_databuf.pipelines.verdicts import Verdict

State = list[bytes]

_ITEMS_PER_CHUNK = 512  # A serialized tensor ends at 2 GB, and a shuffle buffer may be larger.
_NEXT, _AT_FILL, _IS_STORED = range(3)  # EpochCounters::Column.
# More than one pass moves a counter. TensorFlow takes 3 ns for each step up to a count that is set.
_STRIDE = 1 << 16


def on_demand(dataset: tf.data.Dataset, symbolic: bool = False) -> tf.data.Dataset:
    """`dataset`, with iterators that start no thread, and so move no counter, until asked."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    options.experimental_symbolic_checkpoint = symbolic
    return dataset.with_options(options)


def state_of(iterator: tf.data.Iterator) -> State:
    with tf.device("CPU"):
        items = _tf_private.datasets.iterator_state(iterator)
        return [
            tf.io.serialize_tensor(items[start : start + _ITEMS_PER_CHUNK]).numpy()
            for start in range(0, len(items), _ITEMS_PER_CHUNK)
        ]


def iterator_at(dataset: tf.data.Dataset, state: State) -> tf.data.Iterator:
    iterator = iter(dataset)
    with tf.device("CPU"):  # The items cannot be copied to a device, and cannot be concatenated.
        chunks = (tf.io.parse_tensor(chunk, tf.variant) for chunk in state)
        items = tf.stack([item for chunk in chunks for item in tf.unstack(chunk)])
        _tf_private.datasets.set_iterator_state(iterator, items)
    return iterator


def is_stored(snapshot: tf.data.Dataset) -> bool:
    """Whether a pass would read it, and not run its input."""
    return bool(load_ops().databuf_is_stored(_tf_private.datasets.variant_of(snapshot)))


def has_ended_input(state: State) -> bool:
    """Whether an input of a mixture has ended. Restored, such a mixture would never end."""
    return bool(load_ops().databuf_has_ended_input(state))


def holds_error(state: State) -> bool:
    """Whether a stage has read ahead to an error. Restored, it would raise that in every run."""
    # Few states have these words at all, which spares the kernels.
    may_hold = any(b"error_message" in chunk or b"_msg" in chunk for chunk in state)
    return may_hold and bool(load_ops().databuf_holds_error(state))


class EpochCounters:
    """Those of a pipeline's shuffles and readers. Make it while no iterator of theirs runs."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._handle = None
        if any(stage.verdict is Verdict.COUNTS_EPOCHS for stage in stages):  # Or spare the kernels.
            found = (s for s in stages if s.verdict is Verdict.COUNTS_EPOCHS or s.stores_input)
            variants = [_tf_private.datasets.variant_of(stage.dataset) for stage in found]
            self._handle = load_ops().databuf_epoch_counters(variants)

    def read(self) -> np.ndarray:
        if self._handle is None:
            return np.zeros((0, 3), np.int64)
        return load_ops().databuf_read_epoch_counters(self._handle).numpy()

    def write(self, table: np.ndarray) -> None:
        if self._handle is not None:
            load_ops().databuf_write_epoch_counters(self._handle, table)

    def read_with(self, iterator: tf.data.Iterator) -> tuple[np.ndarray, State]:
        """The counters and the state of one moment, though a thread may start a stage any time."""
        after = self.read()
        while True:
            before, state, after = after, state_of(iterator), self.read()
            if np.array_equal(before, after):
                return after, state

    def begin_pass(self, stored: np.ndarray | None = None, jump: bool = False) -> np.ndarray:
        """Sets the counters for a pass, and gives them.

        Args:
            stored: an earlier reading, for those before a cache or a snapshot.
            jump: whether the others go on to a round number, which doesn't depend on how far a
                thread has read ahead.
        """
        table = self.read()
        is_stored = table[:, _IS_STORED] == 1
        if jump:
            table[~is_stored, _NEXT] += _STRIDE - table[~is_stored, _NEXT] % _STRIDE
        if stored is not None:
            table[is_stored] = stored[is_stored]
        table[:, _AT_FILL] = table[:, _NEXT]
        self.write(table)
        return table
