"""The ring buffer that samples windows of consecutive steps."""

from typing import Any

import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.ring import Ring, endless_dataset
from tf_databuf.checks import integer


class TrajectoryBuffer(Ring):
    """The newest `max_length` steps of each of `num_envs` environments.

    A row is one step of one environment, and has the index `step * num_envs + env`. `capacity`,
    `current_size` and `get_all` count such rows.

    >>> buffer = tdb.TrajectoryBuffer(tf.TensorSpec([], tf.int32), num_envs=2, max_length=100)
    >>> buffer.add_step([10, 20], is_last=[True, False])
    >>> buffer.add_step([11, 21], is_last=[False, True])
    >>> buffer.get_windows(1, length=2).numpy().tolist()
    [[20, 21]]

    Args:
        data_spec: a nest of `tf.TensorSpec` for one step of one environment.
        num_envs: how many environments step together.
        max_length: the most steps to hold of each. Memory is taken as steps come.
        seed: as for `DataBuffer`.
        name: the module's name.
    """

    def __init__(
        self,
        data_spec: Nest,
        num_envs: int,
        max_length: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        num_envs = integer("num_envs", num_envs, 1)
        capacity = num_envs * integer("max_length", max_length, 1)
        super().__init__("TrajectoryBuffer", data_spec, capacity, seed, name, num_envs=num_envs)
        self._num_envs = num_envs

    @property
    def num_envs(self) -> int:
        return self._num_envs

    @property
    def max_length(self) -> int:
        return self.capacity // self._num_envs

    def add_step(self, step: Nest, is_last: Any) -> None:
        """Appends one step of every environment.

        Args:
            step: nested like `data_spec`, with a dimension of `num_envs` in front.
            is_last: `num_envs` bools; true where this step is the last of its episode.
        """
        caller = "TrajectoryBuffer.add_step"
        columns = self._fields.columns_of(step, caller)
        is_last = arguments.flags(is_last, f'{caller}: "is_last"')
        load_ops().databuf_buffer_add_step(self._handle, is_last, columns)

    def get_windows(self, n: int | tf.Tensor, length: int | tf.Tensor) -> Nest:
        """Draws `n` windows uniformly, with replacement; each field has shape `(n, length, ...)`.

        A window is `length` consecutive steps of one episode. It may end with the episode's last.

        Raises:
            tf.errors.FailedPreconditionError: there is no such window.
        """
        n, length = arguments.count(n, "n"), arguments.count(length, "length", least=1)
        columns = self._read(load_ops().databuf_buffer_sample_windows, n, length)
        return self._fields.batch_of(columns)

    def count_windows(self, length: int | tf.Tensor) -> tf.Tensor:
        """How many windows `get_windows` chooses from. It looks at every row held."""
        length = arguments.count(length, "length", least=1)
        return load_ops().databuf_buffer_count_windows(self._handle, length)

    def as_dataset(self, batch_size: int, length: int) -> tf.data.Dataset:
        """`get_windows(batch_size, length)` without end."""
        batch_size, length = integer("batch_size", batch_size, 1), integer("length", length, 1)
        return endless_dataset(lambda: self.get_windows(batch_size, length))
