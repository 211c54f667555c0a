"""Truncated backpropagation through time: long sequences, cut into segments that pass on state."""

from tf_databuf.sequences import batch_iterator, queued
from tf_databuf.sequences.barrier import Barrier
from tf_databuf.sequences.carry_state import CarryState
from tf_databuf.sequences.segments import segment
from tf_databuf.sequences.state_saver import SequenceQueueingStateSaver
from tf_databuf.sequences.two_calls import two_calls

batch_sequences_with_states = two_calls(
    batch_iterator.batch_sequences_with_states, queued.batch_sequences_with_states
)

__all__ = [
    "Barrier",
    "CarryState",
    "SequenceQueueingStateSaver",
    "batch_sequences_with_states",
    "segment",
]
