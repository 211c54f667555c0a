"""The ring buffer with uniform sampling."""

import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.ring import Ring, endless_dataset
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
    """

    def __init__(
        self, data_spec: Nest, capacity: int, seed: int | None = None, name: str | None = None
    ) -> None:
        super().__init__("DataBuffer", data_spec, capacity, seed, name)

    def add_batch(self, batch: Nest) -> None:
        """Appends rows: tensors or arrays nested like `data_spec`, with a batch dimension in front.

        Raises:
            TypeError: a field has another dtype.
            ValueError: the structure, a shape or a field's number of rows is wrong.
        """
        columns = self._fields.columns_of(batch, "DataBuffer.add_batch")
        load_ops().databuf_buffer_add(self._handle, columns)

    def get_batch(self, n: int | tf.Tensor) -> Nest:
        """Draws `n` rows uniformly, with replacement.

        Raises:
            tf.errors.FailedPreconditionError: the buffer is empty.
        """
        columns = self._read(load_ops().databuf_buffer_sample, arguments.count(n, "n"))
        return self._fields.batch_of(columns)

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """`get_batch(batch_size)` without end, each from the rows held when it is asked for."""
        batch_size = integer("batch_size", batch_size, 1)
        return endless_dataset(lambda: self.get_batch(batch_size))
