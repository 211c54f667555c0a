"""A resource that gathers the components of tuples by key."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._native import load_ops
from tf_databuf.checks import boolean, integer
from tf_databuf.sequences import arguments

_SIGNAL_CHECK_MS = 100


class Barrier(tf.saved_model.experimental.TrackableResource):
    """Maps string keys to tuples whose components are inserted separately.

    It works eagerly, in `tf.function` and in sessions, from any number of threads, and is saved
    by `tf.train.Checkpoint`.

    >>> barrier = tdb.Barrier([tf.int32, tf.string], shapes=[(), ()])
    >>> barrier.insert_many(0, ["a", "b"], [1, 2])
    >>> barrier.insert_many(1, ["b"], ["two"])
    >>> indices, keys, (numbers, words) = barrier.take_many(1)
    >>> keys.numpy().tolist(), numbers.numpy().tolist(), words.numpy().tolist()
    ([b'b'], [2], [b'two'])

    Args:
        types: the dtype of each component.
        shapes: the shape of each component of one tuple; may be partly or wholly unknown.
        shared_name: barriers with the same one are the same barrier.
        name: the name of its op.
    """

    def __init__(
        self,
        types: Any,
        shapes: Sequence[Any] | None = None,
        shared_name: str | None = None,
        name: str | None = "barrier",
    ) -> None:
        dtypes = [tf.as_dtype(dtype) for dtype in tf.nest.flatten(types)]
        if not dtypes:
            raise ValueError("A Barrier needs at least one component, but types is empty.")
        if shapes is None:
            shapes = [None] * len(dtypes)
        elif isinstance(shapes, tf.TensorShape) or all(isinstance(size, int) for size in shapes):
            shapes = [shapes]
        if len(shapes) != len(dtypes):
            raise ValueError(f"A Barrier of {len(dtypes)} types got {len(shapes)} shapes.")
        specs = [tf.TensorSpec(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        self._open(specs, [str(i) for i in range(len(specs))], name, shared_name=shared_name or "")

    def _open(
        self, specs: list[tf.TensorSpec], names: list[str], name: str | None, **attributes: Any
    ) -> None:
        super().__init__()
        self._specs = specs
        self._attributes = {
            "component_types": [spec.dtype for spec in specs],
            "shapes": [spec.shape for spec in specs],
            "names": names,
            "name": name or "barrier",
            **attributes,
        }
        with tf.init_scope():
            handle = self.resource_handle
            self._name = self._attributes["name"] if tf.executing_eagerly() else handle.op.name

    @property
    def name(self) -> str:
        return self._name

    @property
    def barrier_ref(self) -> tf.Tensor:
        """The resource handle."""
        return self.resource_handle

    def insert_many(
        self, component_index: int, keys: Any, values: Any, name: str | None = None
    ) -> tf.Operation | None:
        """Sets one component of each key's tuple to the key's row of `values`, for all or none.

        Setting a component twice is an InvalidArgumentError, and a new key after `close` a
        CancelledError. A key whose tuple is complete starts another tuple.
        """
        index = integer("component_index", component_index, 0, len(self._specs) - 1)
        tensor = tf.convert_to_tensor(values, self._specs[index].dtype)
        arguments.check_holds(f"Component {index}", values, tensor.dtype)
        return load_ops().databuf_barrier_insert_many(
            self.barrier_ref,
            tf.convert_to_tensor(keys, tf.string),
            tensor,
            component_index=index,
            name=name,
        )

    def take_many(
        self,
        num_elements: Any,
        allow_small_batch: bool = False,
        timeout: int | None = None,
        name: str | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Waits for complete tuples, and takes those whose first component came earliest.

        Args:
            num_elements: how many to take.
            allow_small_batch: once the barrier is closed, take fewer if fewer are complete.
            timeout: milliseconds until a DeadlineExceededError; by default, none.
            name: the name of the op.

        Returns:
            The indices, the keys, and a batch for each component. An index is -2^63 plus the
            number of earlier calls of `insert_many` that brought new keys.

        Raises:
            tf.errors.OutOfRangeError: the barrier is closed, and has too few tuples left.
        """
        count = arguments.integer_scalar("num_elements", num_elements)
        allow_small_batch = boolean("allow_small_batch", allow_small_batch)
        if timeout is not None:
            timeout = integer("timeout", timeout, 0, arguments.INT32_MAX)

        def take(timeout_ms: int | None, empty_on_timeout: bool = False) -> Any:
            return load_ops().databuf_barrier_take_within(
                self.barrier_ref,
                count,
                # TensorFlow caches a tensor for each Python number for ever.
                np.array(-1 if timeout_ms is None else timeout_ms, np.int32),
                component_types=[spec.dtype for spec in self._specs],
                allow_small_batch=allow_small_batch,
                empty_on_timeout=empty_on_timeout,
                name=name,
            )

        if tf.executing_eagerly():
            on_main_thread = threading.current_thread() is threading.main_thread()
            taken = _take_in_turns(take, int(count), timeout) if on_main_thread else take(timeout)
        else:
            taken = take(timeout)
            rows = arguments.static_rows(num_elements, allow_small_batch)
            taken.indices.set_shape(rows)
            taken.keys.set_shape(rows)
            for values, spec in zip(taken.values, self._specs, strict=True):
                values.set_shape(rows.concatenate(spec.shape))
        return taken.indices, taken.keys, list(taken.values)

    def ready_size(self, name: str | None = None) -> tf.Tensor:
        """The number of complete tuples."""
        return load_ops().databuf_barrier_status(self.barrier_ref, name=name).ready_size

    def incomplete_size(self, name: str | None = None) -> tf.Tensor:
        """The number of tuples that lack a component."""
        return load_ops().databuf_barrier_status(self.barrier_ref, name=name).incomplete_size

    def is_closed(self, name: str | None = None) -> tf.Tensor:
        return load_ops().databuf_barrier_status(self.barrier_ref, name=name).is_closed

    def close(
        self, cancel_pending_enqueues: bool = False, name: str | None = None
    ) -> tf.Operation | None:
        """Refuses new keys. Incomplete tuples may be completed, unless they are cancelled."""
        cancel = boolean("cancel_pending_enqueues", cancel_pending_enqueues)
        return load_ops().databuf_barrier_close(
            self.barrier_ref, cancel_pending_enqueues=cancel, name=name
        )

    def _create_resource(self) -> tf.Tensor:
        with tf.device("CPU:0"):
            return load_ops().databuf_barrier(
                anonymous=tf.compat.v1.executing_eagerly_outside_functions()
                and not self._attributes.get("shared_name"),
                # A program with a handler of its own may want to go on after Ctrl-C.
                watch_interrupts=signal.getsignal(signal.SIGINT) is signal.default_int_handler,
                **self._attributes,
            )

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"contents": load_ops().databuf_barrier_export(self.barrier_ref)}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> tf.Operation | None:
        return load_ops().databuf_barrier_import(self.barrier_ref, restored_tensors["contents"])

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """Takes the copy that an asynchronous checkpoint writes while training goes on."""
        if self not in object_map:
            object_map[self] = Barrier.__new__(Barrier)
            object_map[self]._open(self._specs, **{**self._attributes, "shared_name": ""})
        object_map[self]._restore_from_tensors(self._serialize_to_tensors())


def _take_in_turns(take: Callable[..., Any], count: int, timeout_ms: int | None) -> Any:
    """Python runs signal handlers only between ops, so the main thread waits in short turns.

    A turn ends without an error, which would garble the exception of a handler.
    """
    deadline = time.monotonic() * 1000 + (float("inf") if timeout_ms is None else timeout_ms)
    while (left := deadline - time.monotonic() * 1000) > _SIGNAL_CHECK_MS:
        taken = take(_SIGNAL_CHECK_MS, empty_on_timeout=True)
        if count == 0 or len(taken.keys):
            return taken
    return take(max(int(left), 0))
