"""The ring buffer with uniform sampling."""

import tensorflow as tf

from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.rate_limit import RateLimit
from tf_databuf.buffers.ring import DEFAULT_TIMEOUT, Ring, endless_dataset
from tf_databuf.checks import integer


class DataBuffer(Ring):
    """A ring of rows that overwrites the oldest when it is full.

    It is safe to use from many threads, and `tf.train.Checkpoint` saves its rows and its sampler.

    >>> buffer = tdb.DataBuffer({"x": tf.TensorSpec([], tf.int64)}, capacity=4)
    >>> buffer.add_batch({"x": np.arange(6)})
    >>> buffer.get_all()["x"].numpy().tolist()
    [2, 3, 4, 5]
    >>> buffer.get_batch(32)["x"].shape
    TensorShape([32])

    Args:
        data_spec: a nest of `tf.TensorSpec` for one row, with fully known shapes.
        capacity: the most rows to hold. Memory is taken as rows come.
        seed: fixes the samples. By default they follow `tf.random.set_seed`, or else are random.
        name: the module's name.
        shared_name: all buffers with this name in one process are one, which lasts as long as that
            process. They must be made with the same spec, sizes, alpha and rate limit.
        server: the "host:port" of a `tf.distribute.Server`, in whose process the buffer is.
        rate_limit: a `RateLimit`, which makes adds and draws wait for each other.
        timeout: in seconds, after which such a wait raises `tf.errors.DeadlineExceededError`.
    """

    def __init__(
        self,
        data_spec: Nest,
        capacity: int,
        seed: int | None = None,
        name: str | None = None,
        *,
        shared_name: str | None = None,
        server: str | None = None,
        rate_limit: RateLimit | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        sharing = shared_name, server, rate_limit, timeout
        super().__init__("DataBuffer", data_spec, capacity, seed, name, *sharing)

    def add_batch(self, batch: Nest) -> None:
        """Appends rows: tensors or arrays nested like `data_spec`, with a batch dimension in front.

        Raises:
            TypeError: a field has another dtype.
            ValueError: the structure, a shape or a field's number of rows is wrong.
        """
        self._add("add", self._fields.columns_of(batch, "DataBuffer.add_batch"))

    def get_batch(self, n: int | tf.Tensor) -> Nest:
        """Draws `n` rows uniformly, with replacement.

        Raises:
            tf.errors.FailedPreconditionError: the buffer is empty.
        """
        return self._fields.batch_of(self._draw("sample", arguments.count(n, "n")))

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """`get_batch(batch_size)` without end, each from the rows held when it is asked for."""
        batch_size = integer("batch_size", batch_size, 1)
        return endless_dataset(lambda: self.get_batch(batch_size))
