"""The barrier whose tuples are the states that sequences wait for."""

import itertools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.sequences import arguments
from tf_databuf.sequences.barrier import Barrier
from tf_databuf.sequences.segment_batch import SegmentBatch


class SegmentBarrier(Barrier):
    """Holds sequences in flight. Each counts as ready, or as incomplete while it lacks a state.

    Args:
        sequences: by name, a tensor or a spec with time first.
        context: by name, a tensor or a spec.
        states: the same, in the order of the names.
        num_unroll: the steps in a segment.
        capacity: the most sequences in flight; 0 for no limit.
        lockstep: for a single reader who also inserts. Sequences come unpadded, nothing waits,
            and taking a batch before the previous one is saved is an error.
    """

    def __init__(
        self,
        sequences: Mapping[Any, Any],
        context: Mapping[Any, Any],
        states: Mapping[str, Any],
        num_unroll: int,
        *,
        capacity: int = 0,
        lockstep: bool = False,
    ) -> None:
        self._groups = [list(sequences), list(context), list(states)]
        self._num_unroll = num_unroll
        steps = [tf.TensorSpec(value.shape[1:], value.dtype) for value in sequences.values()]
        others = [tf.TensorSpec(v.shape, v.dtype) for v in (*context.values(), *states.values())]
        self._open(
            steps + others,
            [str(name) for name in itertools.chain(*self._groups)],
            "barrier",
            num_unroll=num_unroll,
            num_sequences=len(sequences),
            num_states=len(states),
            capacity=capacity,
            lockstep=lockstep,
        )

    def insert_sequence(
        self,
        key: tf.Tensor,
        length: Any,
        groups: tuple[Mapping[Any, tf.Tensor], ...],
        batch_size: Any = 0,
    ) -> tf.Operation | None:
        """Inserts `groups`: the sequences, the context and the initial states."""
        pairs = zip(groups, self._groups, strict=True)
        return load_ops().databuf_insert_sequence(
            self.barrier_ref,
            key,
            arguments.integer_scalar("input_length", length),
            arguments.integer_scalar("batch_size", batch_size),
            [group[name] for group, names in pairs for name in names],
            name="prefetch",
        )

    def take_segments(self, batch_size: Any, allow_small_batch: bool) -> SegmentBatch:
        size, *per_row, components = load_ops().databuf_take_segments(
            self.barrier_ref,
            arguments.integer_scalar("batch_size", batch_size),
            component_types=[spec.dtype for spec in self._specs],
            allow_small_batch=allow_small_batch,
            name="next_batch",
        )
        if not tf.executing_eagerly():
            rows = arguments.static_rows(batch_size, allow_small_batch)
            size.set_shape([])
            for tensor in per_row:
                tensor.set_shape(rows)
            for i, (tensor, spec) in enumerate(zip(components, self._specs, strict=True)):
                time = [self._num_unroll] if i < len(self._groups[0]) else []
                tensor.set_shape(rows.concatenate(time).concatenate(spec.shape))
        remaining = iter(components)
        groups = [{name: next(remaining) for name in names} for names in self._groups]
        fields = (size, *per_row, *groups, self.barrier_ref)
        return SegmentBatch(*fields)

    def in_flight(self) -> tf.Tensor:
        status = load_ops().databuf_barrier_status(self.barrier_ref)
        return status.ready_size + status.incomplete_size
