"""The C++ resource behind a buffer, and its place in checkpoints and SavedModels."""

import functools
import signal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.buffers import frozen, restoring

_NUMBERS = {"capacity": np.int64, "seed": np.int64, "alpha": np.float32, "num_envs": np.int64}


@functools.cache
def op_named(name: str) -> Callable[..., Any]:
    return getattr(load_ops(), f"databuf_buffer_{name}")


class Storage(tf.saved_model.experimental.TrackableResource):
    """Owns one handle. The memory is freed when the last function or dataset lets go of it too.

    A copy, also one in a SavedModel, has rows of its own, and so no shared name. The methods with
    an underscore are the hooks that TensorFlow calls on a trackable resource.
    """

    exports_copies = True  # A save that doesn't block need not copy them again.

    def __init__(self, attributes: dict[str, Any], shared_name: str = "") -> None:
        super().__init__(device="CPU")
        # A program with a handler of its own may want to go on after Ctrl-C.
        is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if watches := is_default and "min_size" in attributes:
            _tf_private.eager.keep_ctrl_c_from_being_garbled()
        self._attributes = {**attributes, "shared_name": shared_name, "watch_interrupts": watches}
        with tf.init_scope():
            _ = self.resource_handle  # Made on first use, which must not be in a function.
        self._attributes = attributes
        self.stored: dict[str, restoring.Stored] = {}  # By the folder of the chunks.

    def run(self, op: str, *inputs: Any, **attributes: Any) -> Any:
        """Runs `databuf_buffer_<op>` on this buffer."""
        return op_named(op)(self.resource_handle, *inputs, **attributes)

    def accept(self, tensors: Mapping[str, Any]) -> Any:
        """Replaces the state with an export."""
        with tf.device("CPU"):
            return self.run("import", **tensors)

    def __copy__(self) -> "Storage":
        """A SavedModel takes one, and gives it a new handle. `__reduce__` would copy the rows."""
        twin: Any = object.__new__(Storage)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Storage":
        return _holding(self._attributes, self._export())

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: np.asarray(tensor) for name, tensor in self._export().items()}
        return _holding, (self._attributes, state)

    def _create_resource(self) -> tf.Tensor:
        if not tf.executing_eagerly():
            # A session, as in TensorFlow Serving, runs this op again for every call.
            return load_ops().databuf_buffer(**self._attributes, once=not tf.inside_function())
        # TensorFlow would keep a kernel for each attribute and a tensor for each Python number.
        given = {"alpha": 0, "num_envs": 1, **self._attributes}
        numbers = {name: np.array(given[name], dtype) for name, dtype in _NUMBERS.items()}
        return load_ops().databuf_buffer_create(**given | numbers)

    def _export(self) -> dict[str, tf.Tensor]:
        with tf.device("CPU"):
            return self.run("export")._asdict()

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return restoring.stand_ins() or frozen.tensors_if_collected(self) or self._export()

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        return restoring.restore(self, restored_tensors)

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """Takes the copy that an asynchronous checkpoint writes while training goes on."""
        if self not in object_map:
            object_map[self] = Storage(self._attributes)
        object_map[self].accept(self._export())


def _holding(attributes: dict[str, Any], state: dict[str, Any]) -> Storage:
    """Pickles refer to this function by its name."""
    storage = Storage(attributes)
    storage.accept(state)
    return storage
