"""The rule by which a buffer's adds and draws wait for each other."""

import dataclasses

from tf_databuf.checks import integer, real

_MAX_FLOAT32 = 3e38


@dataclasses.dataclass(frozen=True)
class RateLimit:
    """Makes draws wait for rows, and keeps actors and learners at a fixed ratio.

    Each row past `min_size` earns `samples_per_insert` samples. Draws wait while they are more than
    `tolerance` samples ahead of that, and adds while they are. A call that may start goes through
    whatever its size, so no batch size makes both sides wait.

    >>> limit = tdb.RateLimit(min_size=2)
    >>> buffer = tdb.DataBuffer(tf.TensorSpec([]), 100, rate_limit=limit, timeout=0)
    >>> buffer.add_batch([1.0])
    >>> try:
    ...     buffer.get_batch(1)
    ... except tf.errors.DeadlineExceededError:
    ...     print("too early")
    too early

    Attributes:
        min_size: draws wait until the buffer holds so many rows.
        samples_per_insert: a sample is a row, a transition or a window. None leaves the ratio free.
        tolerance: in samples. By default, what a tenth of `min_size` rows earn.
    """

    min_size: int = 1
    samples_per_insert: float | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        self.attributes()

    def attributes(self) -> dict[str, float]:
        """As the ops take it."""
        min_size = integer("RateLimit: min_size", self.min_size, 1)
        if self.samples_per_insert is None:
            if self.tolerance is not None:
                raise ValueError("RateLimit: a tolerance needs samples_per_insert.")
            return {"min_size": min_size}
        ratio = real("RateLimit: samples_per_insert", self.samples_per_insert, 1e-9, 1e9)
        tolerance = min_size * ratio / 10 if self.tolerance is None else self.tolerance
        tolerance = real("RateLimit: tolerance", tolerance, 0, _MAX_FLOAT32)
        return {"min_size": min_size, "samples_per_insert": ratio, "tolerance": tolerance}
