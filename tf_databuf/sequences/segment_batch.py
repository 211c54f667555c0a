"""A batch of segments, each of another sequence, with the states that they start from."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.sequences import arguments


@dataclasses.dataclass(eq=False, repr=False)
class SegmentBatch:
    """One segment in each row. It can be an argument or a result of a `tf.function`.

    Attributes:
        batch_size: the number of rows.
        key: "00000_of_00003:" and the sequence's key, for the first of three segments.
        next_key: the key of the next segment, or "STOP:" and the sequence's key.
        sequence: the segment's number in its sequence, from 0.
        sequence_count: the number of segments in the sequence.
        total_length: the true length of the sequence.
        length: the true steps in this segment, from 0 to `num_unroll`.
        insertion_index: -2^63 plus the number of sequences that were inserted earlier.
        sequences: by name, tensors of shape (batch, num_unroll, ...), sparse where the input is.
        context: by name, tensors of shape (batch, ...), likewise.
    """

    batch_size: tf.Tensor
    key: tf.Tensor
    next_key: tf.Tensor
    sequence: tf.Tensor
    sequence_count: tf.Tensor
    total_length: tf.Tensor
    length: tf.Tensor
    insertion_index: tf.Tensor
    sequences: dict[Hashable, tf.Tensor]
    context: dict[Hashable, tf.Tensor]
    _states: dict[str, tf.Tensor]
    _barrier_ref: tf.Tensor

    def state(self, state_name: str) -> tf.Tensor:
        """For each row, the initial state, or the one that was saved for the previous segment."""
        if state_name not in self._states:
            raise KeyError(
                f"state was not declared: {state_name} (initial_states has {list(self._states)})"
            )
        return self._states[state_name]

    def save_state(
        self, state_name: str, value: Any, name: str | None = None
    ) -> tf.Operation | None:
        """Stores the state that each row ended with. A sequence goes on once all of its are saved.

        Raises:
            KeyError: there is no such initial state.
            ValueError: `value` is known to have the wrong shape.
            TypeError: it has the wrong dtype.
        """
        state = self.state(state_name)
        given, has_dtype = value, isinstance(value, np.ndarray | np.generic)
        value = tf.convert_to_tensor(value, dtype_hint=None if has_dtype else state.dtype)
        if state.shape.rank is not None and value.shape.rank not in (None, state.shape.rank):
            raise ValueError(
                f"Rank check failed for {state_name}: the state has shape {state.shape}, "
                f"but the value has shape {value.shape}."
            )
        if value.dtype != state.dtype:
            raise TypeError(
                f"The state {state_name} has dtype {state.dtype.name}, "
                f"but the value has dtype {value.dtype.name}."
            )
        if not value.shape.is_compatible_with(state.shape):
            raise ValueError(
                f"The state {state_name} has shape {state.shape}, "
                f"but the value has shape {value.shape}."
            )
        arguments.check_holds(f"The state {state_name}", given, state.dtype)
        return load_ops().databuf_save_state(
            self._barrier_ref,
            self.insertion_index,
            self.sequence,
            value,
            state_index=sorted(self._states).index(state_name),
            name=name,
        )

    def __tf_flatten__(self) -> tuple[tuple[()], tuple[Any, ...]]:
        return (), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @classmethod
    def __tf_unflatten__(cls, metadata: tuple[()], components: tuple[Any, ...]) -> "SegmentBatch":
        return cls(*components)
