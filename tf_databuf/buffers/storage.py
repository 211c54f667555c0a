"""The C++ resource behind a buffer, and its place in checkpoints and SavedModels."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf._native import load_ops

_NUMBERS = {"capacity": np.int64, "seed": np.int64, "alpha": np.float32, "num_envs": np.int64}


class Storage(tf.saved_model.experimental.TrackableResource):
    """Owns one handle. The memory is freed when the last function or dataset lets go of it too.

    The methods with an underscore are the hooks that TensorFlow calls on a trackable resource.
    """

    exports_copies = True  # A save that doesn't block need not copy them again.

    def __init__(self, attributes: dict[str, Any]) -> None:
        super().__init__(device="CPU")
        self._attributes = attributes
        with tf.init_scope():
            _ = self.resource_handle  # Made on first use, which must not be in a function.

    def __deepcopy__(self, memo: dict[int, Any]) -> "Storage":
        twin = Storage(self._attributes)
        twin._restore_from_tensors(self._serialize_to_tensors())
        return twin

    def _create_resource(self) -> tf.Tensor:
        if not tf.executing_eagerly():
            # A session, as in TensorFlow Serving, runs this op again for every call.
            return load_ops().databuf_buffer(**self._attributes, once=not tf.inside_function())
        # TensorFlow would keep a kernel for each attribute and a tensor for each Python number.
        given = {"alpha": 0, "num_envs": 1, **self._attributes}
        numbers = {name: np.array(given[name], dtype) for name, dtype in _NUMBERS.items()}
        return load_ops().databuf_buffer_create(**given | numbers)

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            return load_ops().databuf_buffer_export(self.resource_handle)._asdict()

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        with tf.device("CPU"):
            return load_ops().databuf_buffer_import(self.resource_handle, **restored_tensors)

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """Takes the copy that an asynchronous checkpoint writes while training goes on."""
        if self not in object_map:
            object_map[self] = Storage(self._attributes)
        object_map[self]._restore_from_tensors(self._serialize_to_tensors())
