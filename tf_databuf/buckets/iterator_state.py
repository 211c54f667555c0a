"""Where a bucket iterator stands, and its form in a state file or a checkpoint."""

import hashlib
from typing import NamedTuple

from tf_databuf.buckets import records

_KIND = "bucket iterator state"


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


class State(NamedTuple):
    """Immutable, so that any thread may save it."""

    data: str  # A digest of the rows.
    batching: str  # A digest of the buckets and their batch sizes.
    seed: int
    epoch: int = 0
    position: int = 0
    last_position: int = 0  # Of the batch last returned in this epoch, or else 0.

    def advanced(self) -> "State":
        return self._replace(position=self.position + 1, last_position=self.position)

    def next_epoch(self) -> "State":
        return State(self.data, self.batching, self.seed, self.epoch + 1)

    def dumps(self) -> str:
        return records.dumps(_KIND, self._asdict())

    def restored(self, text: str | bytes, origin: object, num_batches: int) -> "State":
        """The state in `text`, provided that it is of the same batches as this one."""
        saved = State(**records.loads(_KIND, text, origin, State.__annotations__))
        if (saved.data, saved.batching) != (self.data, self.batching):
            other = "data" if saved.data != self.data else "buckets or batch sizes"
            raise ValueError(
                f"{origin} was saved by an iterator with other {other}. "
                "Build this one as that one was built, or start afresh."
            )
        if not (
            0 <= saved.last_position <= saved.position <= num_batches
            and 0 <= saved.epoch < 2**62
            and -(2**63) <= saved.seed < 2**63
        ):
            raise ValueError(f"{origin} is damaged: its seed, epoch or position is out of range.")
        return saved
