"""Saves the epoch counters that live in datasets, such as that of `shuffle`.

An iterator's state holds a counter only while that stage runs: `batch`, `take`, `shuffle` and
others forget an input that has ended. So counters are also read between passes, each through an
iterator of its own stage.
"""

import re
from collections.abc import Sequence

import tensorflow as tf

from tf_databuf import _tf_private

State = list[bytes]

_ITEMS_PER_CHUNK = 512  # A serialized tensor ends at 2 GB, and a shuffle buffer may be larger.
_COUNTER_KEY = re.compile(
    rb"Iterator::Root([\w:\[\]]*)::(Shuffle(?:AndRepeat)?|Random|Databuf(?:Reader|Bucketed)\w*)@@"
)
_STORED_OR_IN_A_FUNCTION = re.compile(
    rb"Cache|DatabufSnapshot|(FlatMap|(?<!Directed)Interleave\w*)\["
)
_MIXED_INPUT_KEY = re.compile(rb"(Iterator::Root[\w:\[\]]*Interleave):data_input\w*(\[\d+\])")


def state_of(iterator: tf.data.Iterator) -> State:
    with tf.device("CPU"):
        items = _tf_private.iterator_state(iterator)
        return [
            tf.io.serialize_tensor(items[start : start + _ITEMS_PER_CHUNK]).numpy()
            for start in range(0, len(items), _ITEMS_PER_CHUNK)
        ]


def has_spent_input(state: State) -> bool:
    """Whether an input of a `sample_from_datasets` or `choose_from_datasets` has ended.

    Restored from such a state, stock counts that input as live, and in the end draws it for ever.
    """
    keys = (key for chunk in state for key in _MIXED_INPUT_KEY.findall(chunk))
    inputs = (path + number + b"::" for path, number in keys)
    return not all(any(prefix in chunk for chunk in state) for prefix in inputs)


def iterator_at(dataset: tf.data.Dataset, state: State) -> tf.data.Iterator:
    iterator = iter(dataset)
    with tf.device("CPU"):  # The items cannot be copied to a device, and cannot be concatenated.
        chunks = (tf.io.parse_tensor(chunk, tf.variant) for chunk in state)
        items = tf.stack([item for chunk in chunks for item in tf.unstack(chunk)])
        _tf_private.set_iterator_state(iterator, items)
    return iterator


def on_demand(dataset: tf.data.Dataset, symbolic: bool = False) -> tf.data.Dataset:
    """`dataset`, with iterators that start no thread, and so move no counter, until asked."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    options.experimental_symbolic_checkpoint = symbolic
    return dataset.with_options(options)


class EpochCounters:
    """The counters of some stages, later stages first. No pass may be under way.

    Reading skips one order of a stock shuffle, so every run must read at the same points.
    """

    def __init__(self, stages: Sequence[tf.data.Dataset]) -> None:
        self._stages = [on_demand(stage) for stage in stages]

    def read(self) -> list[State]:
        return [state_of(iter(stage)) for stage in self._stages]

    def write(self, states: list[State]) -> None:
        for stage, state in zip(self._stages, states, strict=True):
            iterator_at(stage, state)

    def are_all_in(self, state: State) -> bool:
        """Whether the state of an iterator over the whole pipeline holds every counter."""
        if not self._stages:
            return True
        keys = {key for chunk in state for key in _COUNTER_KEY.findall(chunk)}
        found = sum(not _STORED_OR_IN_A_FUNCTION.search(path) for path, _ in keys)
        return found >= len(self._stages)
