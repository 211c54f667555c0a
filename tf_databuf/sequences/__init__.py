"""Truncated backpropagation through time: long sequences, cut into segments that pass on state."""

from tf_databuf.sequences.barrier import Barrier
from tf_databuf.sequences.batch_iterator import batch_sequences_with_states
from tf_databuf.sequences.carry_state import CarryState
from tf_databuf.sequences.segments import segment
from tf_databuf.sequences.state_saver import SequenceQueueingStateSaver

__all__ = [
    "Barrier",
    "CarryState",
    "SequenceQueueingStateSaver",
    "batch_sequences_with_states",
    "segment",
]
