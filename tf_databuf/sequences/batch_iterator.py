"""Batches of segments from a tf.data dataset, for custom training loops."""

import os
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.checks import boolean, format_version, integer
from tf_databuf.sequences import arguments
from tf_databuf.sequences.segment_barrier import SegmentBarrier
from tf_databuf.sequences.segment_batch import SegmentBatch

_FORMAT_VERSION = 1


def batch_sequences_with_states(
    dataset: tf.data.Dataset,
    initial_states: Mapping[str, Any],
    num_unroll: int,
    batch_size: int,
    *,
    context: Collection[Hashable] = (),
    key: Hashable | None = None,
    allow_small_batch: bool = True,
) -> "BatchIterator":
    """Cuts sequences into segments, and starts each from the states that the one before saved.

    Save every state of a batch before asking for the next. The iterator works eagerly and in
    `tf.function`, and `tf.train.Checkpoint` resumes it exactly.

    In a `tf.compat.v1` graph, this function also takes TensorFlow 1's arguments, `(input_key,
    input_sequences, input_context, input_length, initial_states, num_unroll, batch_size, ...)`.
    `tf_databuf.sequences.queued` describes that call.

    >>> sequences = tf.data.Dataset.range(3, 5).map(lambda n: {"x": tf.ones([n], tf.int32)})
    >>> for batch in tdb.batch_sequences_with_states(sequences, {"sum": 0}, 2, batch_size=2):
    ...     total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
    ...     batch.save_state("sum", total)
    ...     print(batch.length.numpy(), total.numpy())
    [2 2] [2 2]
    [1 2] [3 4]

    Args:
        dataset: one unpadded sequence per element, as a dict of tensors with time first. The
            components of a tuple are named 0, 1, ..., and a lone tensor is named 0.
        initial_states: by name, the states of a sequence's first segment, without a batch axis.
        num_unroll: the steps in a segment. A sequence's last segment is padded with zeros.
        batch_size: the number of sequences in flight.
        context: the components that belong to a sequence as a whole. Scalars always do.
        key: the string component that names a sequence; by default, sequences are numbered.
        allow_small_batch: at the end, give smaller batches, and so finish every sequence.
    """
    arguments.check_sequences("batch_sequences_with_states", dataset)
    num_unroll = integer("num_unroll", num_unroll, 1, arguments.INT32_MAX)
    batch_size = integer("batch_size", batch_size, 1, arguments.INT32_MAX)
    allow_small_batch = boolean("allow_small_batch", allow_small_batch)
    states = arguments.named_tensors("initial_states", initial_states)
    specs = _by_name(dataset.element_spec)
    sequence_specs, context_specs = _split(specs, context, key)
    barrier = SegmentBarrier(sequence_specs, context_specs, states, num_unroll, lockstep=True)
    source = iter(dataset.enumerate())

    def insert(number: tf.Tensor, element: Any) -> tf.Tensor:
        values = _by_name(element)
        length = tf.shape(values[next(iter(sequence_specs))], tf.int64)[0]
        name = tf.strings.as_string(number) if key is None else values[key]
        barrier.insert_sequence(name, length, (values, values, states))
        return tf.constant(True)

    def insert_next(_: tf.Tensor) -> list[tf.Tensor]:
        element = source.get_next_as_optional()
        return [tf.cond(element.has_value(), lambda: insert(*element.get_value()), lambda: False)]

    def refill() -> tf.Tensor:
        tf.while_loop(
            lambda more: more & (barrier.in_flight() < batch_size),
            insert_next,
            [True],
            parallel_iterations=1,
        )
        return barrier.in_flight() >= (1 if allow_small_batch else batch_size)

    # Calling the tf.function itself would warn of retracing in a loop that makes many iterators.
    traced = tf.function(refill, autograph=False).get_concrete_function()
    owner = os.getpid()

    def refill_unless_forked() -> tf.Tensor:
        if os.getpid() != owner:  # Any tf.function would hang here. The barrier says why not.
            barrier.in_flight()
        return traced()

    return BatchIterator(
        source,
        barrier,
        refill_unless_forked,
        lambda: barrier.take_segments(batch_size, allow_small_batch),
    )


class OptionalBatch(NamedTuple):
    """Like a `tf.experimental.Optional`, but `get_value` takes the batch: call it once."""

    has_value: Callable[[], tf.Tensor]
    get_value: Callable[[], SegmentBatch]


class _FormatVersion(_tf_private.checkpoints.PythonState):
    """TensorFlow restores state in Python before any tensor, so a refusal changes nothing."""

    def serialize(self) -> str:
        return str(_FORMAT_VERSION)

    def deserialize(self, string_value: str | bytes) -> None:
        found = int(string_value) if string_value.isdigit() else None
        format_version("The checkpoint of batch_sequences_with_states", found, _FORMAT_VERSION)


class BatchIterator(tf.Module):
    """The iterator that `batch_sequences_with_states` gives. It is for one thread at a time.

    At the end, `next` raises StopIteration eagerly, and OutOfRangeError in a `tf.function`.
    """

    def __init__(
        self,
        source: tf.data.Iterator,
        barrier: SegmentBarrier,
        refill: Callable[[], tf.Tensor],
        take: Callable[[], SegmentBatch],
    ) -> None:
        super().__init__()
        # The names of these three are keys in checkpoints.
        self._format_version = _FormatVersion()
        self._source = source
        self._barrier = barrier
        self._refill = refill
        self._take = take

    def __iter__(self) -> "BatchIterator":
        if not tf.executing_eagerly():
            raise RuntimeError(
                "In a tf.function, batches come from next(iterator), or from a plain "
                "`for batch in iterator` that AutoGraph converts."
            )
        return self

    def __next__(self) -> SegmentBatch:
        has_batch = self._refill()
        if tf.executing_eagerly() and not has_batch:
            raise StopIteration
        return self._take()

    def get_next_as_optional(self) -> OptionalBatch:
        """Lets a graph find out whether there is another batch."""
        has_batch = self._refill()
        return OptionalBatch(lambda: has_batch, self._take)


_tf_private.graphs.loop_like_an_iterator(BatchIterator)


def _by_name(element: Any) -> dict[Any, Any]:
    if isinstance(element, Mapping):
        return {name: element[name] for name in sorted(element)}
    if hasattr(element, "_asdict"):
        return element._asdict()
    return dict(enumerate(element if isinstance(element, tuple) else (element,)))


def _split(
    specs: dict[Any, Any], context: Collection[Hashable], key: Hashable | None
) -> tuple[dict[Any, tf.TensorSpec], dict[Any, tf.TensorSpec]]:
    """The specs of the sequences, and those of the context."""
    named = [context] if isinstance(context, str) else list(context)
    for name in named if key is None else [*named, key]:
        if name not in specs:
            raise ValueError(f"The dataset has no component {name!r}, only {list(specs)}.")
    for name, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(f"The component {name!r} is nested. Map the elements to a flat dict.")
    if key is not None and (specs[key].dtype != tf.string or specs[key].shape.rank != 0):
        raise TypeError(f"The key {key!r} must be a scalar string, but is {specs[key]}.")
    sequences = {name: s for name, s in specs.items() if s.shape.rank and name not in named}
    if not sequences:
        raise ValueError(f"With the context {named}, no component is left to be a sequence.")
    return sequences, {name: spec for name, spec in specs.items() if name not in sequences}
