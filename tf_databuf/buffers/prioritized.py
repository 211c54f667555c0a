"""The ring buffer with sampling in proportion to priorities."""

from typing import Any

import tensorflow as tf

from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.rate_limit import RateLimit
from tf_databuf.buffers.ring import DEFAULT_TIMEOUT, Ring, endless_dataset
from tf_databuf.checks import integer, real


class PrioritizedBuffer(Ring):
    """A ring that draws a row with probability in proportion to `priority ** alpha`.

    A priority is a number from 0 to 1e60. A row with priority 0 is never drawn.

    >>> buffer = tdb.PrioritizedBuffer(tf.TensorSpec([], tf.string), capacity=100)
    >>> buffer.add_batch(["dull", "surprising"], priorities=[0.0, 2.0])
    >>> batch, ids, weights = buffer.sample(2, beta=0.4)
    >>> batch.numpy().tolist()
    [b'surprising', b'surprising']
    >>> buffer.update_priorities(ids, [0.5, 0.5])

    Args:
        data_spec: a nest of `tf.TensorSpec` for one row, with fully known shapes.
        capacity: the most rows to hold. Memory is taken as rows come.
        alpha: from 0, which samples uniformly, to 4.
        seed: as for `DataBuffer`.
        name: the module's name.
        shared_name: as for `DataBuffer`.
        server: as for `DataBuffer`.
        rate_limit: as for `DataBuffer`.
        timeout: as for `DataBuffer`.
    """

    def __init__(
        self,
        data_spec: Nest,
        capacity: int,
        alpha: float = 0.6,
        seed: int | None = None,
        name: str | None = None,
        *,
        shared_name: str | None = None,
        server: str | None = None,
        rate_limit: RateLimit | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        alpha, sharing = real("alpha", alpha), (shared_name, server, rate_limit, timeout)
        super().__init__(
            "PrioritizedBuffer", data_spec, capacity, seed, name, *sharing, alpha=alpha
        )

    def add_batch(self, batch: Nest, priorities: Any = None) -> None:
        """Appends rows as `DataBuffer.add_batch` does.

        Args:
            batch: the rows.
            priorities: one for each row. By default the highest so far, and at least 1.
        """
        columns = self._fields.columns_of(batch, "PrioritizedBuffer.add_batch")
        if priorities is None:
            self._add("add", columns)
        else:
            self._add("add_with_priorities", arguments.priorities(priorities), columns)

    def sample(
        self, n: int | tf.Tensor, beta: float | tf.Tensor
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """Draws `n` rows independently.

        Returns:
            The rows, their int64 ids, and their float32 importance weights: `probability ** -beta`,
            scaled so that the least likely row held has weight 1.

        Raises:
            tf.errors.FailedPreconditionError: no row has a priority above 0.
        """
        inputs = arguments.count(n, "n"), arguments.real(beta, "beta")
        columns, ids, weights = self._draw("sample_by_priority", *inputs)
        return self._fields.batch_of(columns), ids, arguments.constants([weights])[0]

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Sets the priorities of sampled rows.

        An id names one insertion, so an update for a row that is gone is ignored. Where an id comes
        twice, the last priority counts.

        Raises:
            tf.errors.InvalidArgumentError: a priority is NaN, infinite or negative, or an id was
                never given out. No priority is changed then.
        """
        self._update_priorities(ids, priorities)

    def as_dataset(self, batch_size: int, beta: float | tf.Variable) -> tf.data.Dataset:
        """`sample(batch_size, beta)` without end. To anneal `beta`, pass a variable."""
        batch_size = integer("batch_size", batch_size, 1)
        return endless_dataset(lambda: self.sample(batch_size, beta))
