"""What the three buffers share."""

import math
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf import _tf_private, paths
from tf_databuf.buffers import arguments
from tf_databuf.buffers.fields import Fields, Nest
from tf_databuf.buffers.rate_limit import RateLimit
from tf_databuf.buffers.remote import RemoteStorage
from tf_databuf.buffers.storage import Storage
from tf_databuf.checks import integer, real

if TYPE_CHECKING:
    from tf_databuf.snapshots import Snapshot

DEFAULT_TIMEOUT = 60.0

_MAX_TIMEOUT = 3e8  # About ten years.


class Ring(tf.Module):
    """The newest `capacity` rows. Every method is one atomic kernel call for all fields."""

    def __init__(
        self,
        kind: str,
        data_spec: Nest,
        capacity: int,
        seed: int | None,
        name: str | None,
        shared_name: str | None,
        server: str | None,
        rate_limit: RateLimit | None,
        timeout: float,
        **numbers: float,
    ) -> None:
        super().__init__(name=name)
        self._fields = fields = Fields(data_spec, kind)
        self._capacity = integer("capacity", capacity, 1)
        _check_sharing(kind, shared_name, server, rate_limit)
        timeout = min(real("timeout", timeout, 0), _MAX_TIMEOUT)
        self._timeout_ms = 0 if rate_limit is None else math.ceil(timeout * 1000)
        attributes = dict(
            kind=kind,
            names=fields.names,
            dtypes=fields.dtypes,
            shapes=fields.shapes,
            capacity=self._capacity,
            seed=_fresh_seed() if seed is None else integer("seed", seed),
            **numbers,
            **({} if rate_limit is None else rate_limit.attributes()),
        )
        try:
            self._storage = (
                Storage(attributes, shared_name or "")
                if server is None
                else RemoteStorage(attributes, shared_name or "", server, timeout)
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
        return self._storage.run("size")

    def get_batch_by_indices(self, indices: Any) -> Nest:
        """The rows at `indices`, integers of any shape that count from the oldest row held.

        Raises:
            tf.errors.InvalidArgumentError: an index is not in `[0, current_size)`.
        """
        return self._fields.batch_of(self._read("read", arguments.indices(indices, "indices")))

    def get_all(self) -> Nest:
        """A copy of all rows, oldest first."""
        return self._fields.batch_of(self._read("read_all"))

    def clear(self) -> None:
        """Drops all rows and frees their memory."""
        self._storage.run("clear")

    def cancel_waits(self) -> None:
        """From now on, calls that wait for the rate limit raise `tf.errors.CancelledError`.

        That goes for all who share the buffer, and lasts until `allow_waits`.
        """
        self._storage.run("cancel_waits", np.array(True))

    def allow_waits(self) -> None:
        """Undoes `cancel_waits`."""
        self._storage.run("cancel_waits", np.array(False))

    def save(self, path: paths.PathLike, **options: Any) -> "Snapshot":
        """Stores the rows of this moment as a snapshot, oldest first, for offline training.

        Args:
            path: as for `materialize`.
            **options: of `materialize`, such as `compression` and `name`.
        """
        return snapshot_of(self.get_all, path, options)

    def _read(self, op: str, *inputs: Any, **attributes: Any) -> Any:
        # An eager op would encode and hash the shapes at every call, and has no use for them.
        shapes = [] if tf.executing_eagerly() else self._fields.shapes
        dtypes = self._fields.dtypes
        return self._storage.run(op, *inputs, dtypes=dtypes, shapes=shapes, **attributes)

    def _draw(self, op: str, *inputs: Any, **attributes: Any) -> Any:
        return self._read(op, *inputs, timeout_ms=self._timeout_ms, **attributes)

    def _add(self, op: str, *inputs: Any) -> None:
        self._storage.run(op, *inputs, timeout_ms=self._timeout_ms)

    def _update_priorities(self, ids: Any, priorities: Any) -> None:
        inputs = arguments.indices(ids, "ids"), arguments.priorities(priorities)
        self._storage.run("update_priorities", *inputs)


def endless_dataset(draw: Callable[[], Nest]) -> tf.data.Dataset:
    """Calls `draw` for each element, when the element is asked for."""
    options = tf.data.Options()
    # Drawing ahead would give stale rows, and leave the sampler ahead of a checkpoint's step.
    options.experimental_optimization.inject_prefetch = False
    # The state is the buffer's, saved with it. By default an iterator would refuse to be saved.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    # To tf.data a list is no nest: it would stack the fields in one into a single tensor.
    return ticks.map(lambda _: _tf_private.specs.list_to_tuple(draw())).with_options(options)


def snapshot_of(read: Callable[[], Nest], path: paths.PathLike, options: dict[str, Any]) -> Any:
    """Stores the rows that `read` gives."""
    if not tf.executing_eagerly():
        raise RuntimeError("A buffer's save runs eagerly. Call it outside tf.function.")
    return tdb.materialize(_tf_private.specs.list_to_tuple(read()), path, **options)


def _check_sharing(kind: str, shared_name: Any, server: Any, rate_limit: Any) -> None:
    for name, value in {"shared_name": shared_name, "server": server}.items():
        if value is not None and not (isinstance(value, str) and value):
            raise TypeError(f"{kind}: {name} must be a string that is not empty, not {value!r}.")
    if server is not None and shared_name is None:
        raise ValueError(f"{kind}: a buffer on a server needs a shared_name.")
    if not isinstance(rate_limit, RateLimit | None):
        raise TypeError(f"{kind}: rate_limit must be a tdb.RateLimit, not {rate_limit!r}.")


def _fresh_seed() -> int:
    """Follows `tf.random.set_seed` as an unseeded random op does."""
    with tf.init_scope():
        global_seed, op_seed = tf.compat.v1.get_seed(None)
    return secrets.randbits(63) if global_seed is None else global_seed << 32 | op_seed
