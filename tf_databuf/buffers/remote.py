"""A buffer that lives in the process of a `tf.distribute.Server`."""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.buffers import restoring
from tf_databuf.buffers.connection import Connection, tensors_in
from tf_databuf.buffers.storage import Storage, op_named

# A long wait is made of short ones, between which Python sees Ctrl-C. The server logs each.
_WAIT_SLICE_MS = 2000


class RemoteStorage(_tf_private.checkpoints.SavedTensors):
    """Stands in for a `Storage`, and has the same checkpoints. A copy is one more connection."""

    exports_copies = True

    def __init__(
        self, attributes: dict[str, Any], shared_name: str, server: str, timeout: float
    ) -> None:
        self._arguments = attributes, shared_name, server, timeout
        self._attributes, self._shared_name = attributes, shared_name
        self._connection = Connection(server, f'"{shared_name}"', timeout)
        self._send("size", (), {})  # Makes the buffer, or checks that it is the one described.

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStorage, self._arguments

    def run(self, op: str, *inputs: Any, **attributes: Any) -> Any:
        """As `Storage.run`."""
        if not tf.executing_eagerly():
            return self._run_in_graph(op, inputs, attributes)
        results, outputs = self._wait_for(op, inputs, attributes)
        if not results:
            return None
        dtypes = [each.dtype for each in tensors_in(outputs)]
        return tf.nest.pack_sequence_as(outputs, list(map(tf.convert_to_tensor, results, dtypes)))

    def export(self) -> dict[str, tf.Tensor]:
        return restoring.stand_ins() or self.run("export")._asdict()

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        self.run("import", *map(tensors.get, restoring.KEYS))

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """The hook for the copy that an asynchronous checkpoint writes."""
        if self not in object_map:
            object_map[self] = Storage(self._attributes)
        object_map[self].accept(self.export())

    def _run_in_graph(self, op: str, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        structure = tf.nest.map_structure(lambda _: None, inputs)
        leaves = [tf.convert_to_tensor(_typed(leaf)) for leaf in tf.nest.flatten(inputs)]
        with tf.Graph().as_default():  # Only to learn the outputs' types and shapes.
            handle = tf.compat.v1.placeholder(tf.resource, [])
            stand_ins = tf.nest.pack_sequence_as(structure, list(map(_stand_in, leaves)))
            outputs = op_named(op)(handle, *stand_ins, **attributes)

        def send(*values: np.ndarray) -> list[Any]:
            return self._wait_for(op, tf.nest.pack_sequence_as(structure, values), attributes)[0]

        known = tensors_in(outputs)
        results = tf.numpy_function(send, leaves, [each.dtype for each in known])
        if not known:
            return results
        shaped = map(tf.ensure_shape, results, [each.shape for each in known])
        return tf.nest.pack_sequence_as(outputs, list(shaped))

    def _wait_for(self, op: str, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        timeout_ms = attributes.get("timeout_ms", 0)
        deadline = time.monotonic() + timeout_ms / 1000
        if timeout_ms:
            attributes = {**attributes, "timeout_ms": min(timeout_ms, _WAIT_SLICE_MS)}
        while True:
            try:
                return self._send(op, inputs, attributes)
            except tf.errors.DeadlineExceededError:  # From the rate limit: nothing has changed.
                if time.monotonic() >= deadline:
                    raise

    def _send(self, op: str, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        def build(feeds: list[tf.Tensor]) -> Any:
            name = self._shared_name
            handle = load_ops().databuf_buffer(**self._attributes, shared_name=name, once=True)
            return op_named(op)(handle, *tf.nest.pack_sequence_as(inputs, feeds), **attributes)

        lists = [each if type(each) is list else [each] for each in inputs]
        values = [_array(leaf) for leaves in lists for leaf in leaves]
        key = op, repr(attributes), *map(len, lists), *[value.dtype for value in values]
        return self._connection.run(key, build, values)


def _typed(leaf: Any) -> Any:
    """The ops take every Python integer as an int64."""
    return np.int64(leaf) if type(leaf) is int else leaf


def _array(leaf: Any) -> np.ndarray:
    value = leaf.numpy() if isinstance(leaf, tf.Tensor) else _typed(leaf)
    if isinstance(leaf, tf.Tensor) and leaf.dtype.is_quantized:  # `numpy` gives plain integers.
        return value.view(leaf.dtype.as_numpy_dtype)
    return np.asarray(value, object if isinstance(value, bytes) else None)


def _stand_in(tensor: tf.Tensor) -> tf.Tensor:
    """For another graph. A count keeps its value, on which shapes depend."""
    value = tf.get_static_value(tensor) if tensor.shape.rank == 0 else None
    if value is None:
        return tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
    return tf.constant(value, tensor.dtype)
