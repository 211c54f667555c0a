"""The ring buffer with sampling in proportion to priorities."""

from typing import Any

import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.ring import Ring, endless_dataset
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
    """

    def __init__(
        self,
        data_spec: Nest,
        capacity: int,
        alpha: float = 0.6,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        alpha = real("alpha", alpha)
        super().__init__("PrioritizedBuffer", data_spec, capacity, seed, name, alpha=alpha)

    def add_batch(self, batch: Nest, priorities: Any = None) -> None:
        """Appends rows as `DataBuffer.add_batch` does.

        Args:
            batch: the rows.
            priorities: one for each row. By default the highest so far, and at least 1.
        """
        columns = self._fields.columns_of(batch, "PrioritizedBuffer.add_batch")
        if priorities is None:
            load_ops().databuf_buffer_add(self._handle, columns)
        else:
            priorities = arguments.priorities(priorities)
            load_ops().databuf_buffer_add_with_priorities(self._handle, priorities, columns)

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
        op = load_ops().databuf_buffer_sample_by_priority
        inputs = arguments.count(n, "n"), arguments.real(beta, "beta")
        columns, ids, weights = self._read(op, *inputs)
        if not tf.executing_eagerly():
            weights = tf.stop_gradient(weights)
        return self._fields.batch_of(columns), ids, weights

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Sets the priorities of sampled rows.

        An id names one insertion, so an update for a row that is gone is ignored. Where an id comes
        twice, the last priority counts.

        Raises:
            tf.errors.InvalidArgumentError: a priority is NaN, infinite or negative, or an id was
                never given out. No priority is changed then.
        """
        load_ops().databuf_buffer_update_priorities(
            self._handle, arguments.indices(ids, "ids"), arguments.priorities(priorities)
        )

    def as_dataset(self, batch_size: int, beta: float | tf.Variable) -> tf.data.Dataset:
        """`sample(batch_size, beta)` without end. To anneal `beta`, pass a variable."""
        batch_size = integer("batch_size", batch_size, 1)
        return endless_dataset(lambda: self.sample(batch_size, beta))
