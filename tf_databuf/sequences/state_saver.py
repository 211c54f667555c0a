"""The state saver of TensorFlow 1, for graphs and sessions."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.sequences import arguments
from tf_databuf.sequences.barrier import Barrier
from tf_databuf.sequences.segment_barrier import SegmentBarrier
from tf_databuf.sequences.segment_batch import SegmentBatch


class SequenceQueueingStateSaver:
    """Cuts sequences into segments, and starts each from the states that the one before saved.

    Some threads run `prefetch_op`, while others read `next_batch` and run its `save_state` ops.
    A `QueueRunner` can take the saver as its queue. Outside a `tf.compat.v1` graph, use
    `batch_sequences_with_states`.

    >>> with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    ...     saver = tdb.SequenceQueueingStateSaver(
    ...         1, 2, 3, "a", {"x": [1, 2, 3, 0]}, {}, initial_states={"sum": 0}
    ...     )
    ...     batch = saver.next_batch
    ...     total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
    ...     save = batch.save_state("sum", total)
    ...     session.run(saver.prefetch_op)
    ...     for _ in range(2):
    ...         print(*session.run([batch.key, total, save])[:2])
    [b'00000_of_00002:a'] [3]
    [b'00001_of_00002:a'] [6]

    Args:
        batch_size: an int, or a scalar tensor that may differ at each step.
        num_unroll: the steps in a segment.
        input_length: the true length of the sequence.
        input_key: a string that no other sequence in flight has.
        input_sequences: by name, values with time first, padded to one multiple of `num_unroll`.
        input_context: by name, values that every segment of the sequence gets.
        initial_states: by name, the states of the first segment, without a batch axis.
        capacity: `prefetch_op` waits while this many sequences are in flight; None for no limit.
        allow_small_batch: after `close`, give smaller batches until every sequence has ended.
        name: the scope of the ops.
    """

    def __init__(
        self,
        batch_size: Any,
        num_unroll: int,
        input_length: Any,
        input_key: Any,
        input_sequences: Mapping[str, Any],
        input_context: Mapping[str, Any] | None,
        initial_states: Mapping[str, Any],
        capacity: int | None = None,
        allow_small_batch: bool = False,
        name: str | None = None,
    ) -> None:
        if tf.executing_eagerly() or tf.inside_function():
            raise RuntimeError(
                "SequenceQueueingStateSaver builds ops for a tf.compat.v1.Session. "
                "Eagerly and in tf.function, use batch_sequences_with_states."
            )
        self._batch_size = batch_size
        self._num_unroll = integer("num_unroll", num_unroll, 1, arguments.INT32_MAX)
        _check_sizes(batch_size, capacity)
        allow_small_batch = boolean("allow_small_batch", allow_small_batch)

        given = [batch_size, input_length, input_key, input_sequences, initial_states]
        tensors = [value for value in tf.nest.flatten(given) if tf.is_symbolic_tensor(value)]
        with tf.compat.v1.name_scope(name, "SequenceQueueingStateSaver", tensors) as scope:
            key = arguments.scalar("input_key", input_key)
            if key.dtype != tf.string:
                raise TypeError(f"input_key must be a string, but has dtype {key.dtype.name}.")
            sequences = arguments.named_tensors("input_sequences", input_sequences)
            arguments.check_time_axes(sequences)
            groups = (
                sequences,
                arguments.named_tensors("input_context", input_context or {}),
                arguments.named_tensors("initial_states", initial_states),
            )
            self._barrier = SegmentBarrier(*groups, self._num_unroll, capacity=int(capacity or 0))
            self._prefetch_op = self._barrier.insert_sequence(
                key, input_length, groups, batch_size=0 if capacity is None else batch_size
            )
            self._next_batch = self._barrier.take_segments(batch_size, allow_small_batch)
            # Importing a MetaGraph looks up each QueueRunner's queue by this name.
            self._name = tf.no_op(name=scope).name

    @property
    def name(self) -> str:
        return self._name

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def num_unroll(self) -> int:
        return self._num_unroll

    @property
    def barrier(self) -> Barrier:
        """Has one tuple for each sequence in flight. Give it to a checkpoint to save those."""
        return self._barrier

    @property
    def prefetch_op(self) -> tf.Operation:
        """Inserts one sequence. After `close`, it raises CancelledError, as a queue's would."""
        return self._prefetch_op

    @property
    def next_batch(self) -> SegmentBatch:
        """A step that uses any of its tensors waits for one batch, and takes it."""
        return self._next_batch

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> tf.Operation:
        """An op that refuses further sequences. Readers get OutOfRangeError at the end.

        Args:
            cancel_pending_enqueues: end at once, dropping the sequences in flight and those that
                wait for room. By default they all finish.
            name: the name of the op.
        """
        return self._barrier.close(cancel_pending_enqueues, name=name)


def _check_sizes(batch_size: Any, capacity: int | None) -> None:
    if capacity is not None:
        integer("capacity", capacity, 0)
    if not tf.is_tensor(batch_size):
        integer("batch_size", batch_size, 0, arguments.INT32_MAX)
        if capacity is not None and capacity < batch_size:
            raise ValueError(f"capacity {capacity} needs to be >= batch_size {batch_size}.")
    if capacity == 0:
        raise ValueError("capacity must be at least 1, or None for no limit.")
