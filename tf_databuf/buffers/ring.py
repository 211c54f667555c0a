"""What the three buffers share."""

import secrets
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Fields, Nest
from tf_databuf.buffers.storage import Storage
from tf_databuf.checks import integer


class Ring(tf.Module):
    """The newest `capacity` rows. Every method is one atomic kernel call for all fields."""

    def __init__(
        self,
        kind: str,
        data_spec: Nest,
        capacity: int,
        seed: int | None,
        name: str | None,
        **attributes: float,
    ) -> None:
        super().__init__(name=name)
        self._fields = fields = Fields(data_spec, kind)
        self._capacity = integer("capacity", capacity, 1)
        try:
            self._storage = Storage(
                dict(
                    kind=kind,
                    names=fields.names,
                    dtypes=fields.dtypes,
                    shapes=fields.shapes,
                    capacity=self._capacity,
                    seed=_fresh_seed() if seed is None else integer("seed", seed),
                    **attributes,
                )
            )
        except tf.errors.InvalidArgumentError as error:
            raise ValueError(error.message) from None

    @property
    def data_spec(self) -> Nest:
        """The nest of `tf.TensorSpec` that describes one row."""
        return self._fields.spec

    @property
    def capacity(self) -> int:
        """The most rows that the buffer holds."""
        return self._capacity

    @property
    def current_size(self) -> tf.Tensor:
        """The number of rows held, as an int64 scalar."""
        return load_ops().databuf_buffer_size(self._handle)

    def get_batch_by_indices(self, indices: Any) -> Nest:
        """The rows at `indices`, integers of any shape that count from the oldest row held.

        Raises:
            tf.errors.InvalidArgumentError: an index is not in `[0, current_size)`.
        """
        indices = arguments.indices(indices, "indices")
        return self._fields.batch_of(self._read(load_ops().databuf_buffer_read, indices))

    def get_all(self) -> Nest:
        """A copy of all rows, oldest first."""
        return self._fields.batch_of(self._read(load_ops().databuf_buffer_read_all))

    def clear(self) -> None:
        """Drops all rows and frees their memory."""
        load_ops().databuf_buffer_clear(self._handle)

    @property
    def _handle(self) -> tf.Tensor:
        return self._storage.resource_handle

    def _read(self, op: Callable[..., Any], *inputs: Any) -> Any:
        # An eager op would encode and hash the shapes at every call, and has no use for them.
        shapes = [] if tf.executing_eagerly() else self._fields.shapes
        return op(self._handle, *inputs, dtypes=self._fields.dtypes, shapes=shapes)


def endless_dataset(draw: Callable[[], Nest]) -> tf.data.Dataset:
    """Calls `draw` for each element, when the element is asked for."""
    options = tf.data.Options()
    # Drawing ahead would give stale rows, and leave the sampler ahead of a checkpoint's step.
    options.experimental_optimization.inject_prefetch = False
    # The state is the buffer's, saved with it. By default an iterator would refuse to be saved.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    # To tf.data a list is no nest: it would stack the fields in one into a single tensor.
    return ticks.map(lambda _: _tf_private.list_to_tuple(draw())).with_options(options)


def _fresh_seed() -> int:
    """Follows `tf.random.set_seed` as an unseeded random op does."""
    with tf.init_scope():
        global_seed, op_seed = tf.compat.v1.get_seed(None)
    return secrets.randbits(63) if global_seed is None else global_seed << 32 | op_seed
