"""Trackables, and what a checkpoint does with them."""

import sys
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.trackable.base import Trackable


class SavedTensors(Trackable):
    """A trackable whose state is the tensors that `export` gives and `accept` takes back."""

    def export(self) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return self.export()

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> None:
        self.accept(tensors)


class PythonState(tf.train.experimental.PythonState):
    """State in Python that asynchronous checkpoints save exactly too.

    TensorFlow's own is serialized on the saving thread, when training may have moved on.
    """

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """The hook for the copy that an asynchronous checkpoint writes."""
        copy = object_map.setdefault(self, _SavedText())
        # The hook is traced once, so only an op runs at every save.
        tf.py_function(lambda: copy.deserialize(self.serialize()), [], [])


class _SavedText(tf.train.experimental.PythonState):
    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        self._text = string_value


def saved_tensors(checkpoint: tf.train.Checkpoint) -> tuple[list[tuple[Any, ...]], bool]:
    """What `write` would store, and False if a registered saver would store more.

    Each item has a tensor's owner for `restore_tensors`, its key, its slice, the device that it
    comes from, and the tensor.
    """
    from tensorflow.python.training.saving.saveable_object import SaveSpec

    by_owner, _, registered_savers, _ = checkpoint._saver._gather_serialized_tensors()
    found = []
    for owner, tensors in by_owner.items():
        for key, slices in tensors.items():
            for slice_spec, value in (slices if isinstance(slices, dict) else {"": slices}).items():
                with tf.device(value.device):
                    tensor = value.tensor if isinstance(value, SaveSpec) else value
                if tensor is not None:  # That is a variable without a value.
                    found.append((owner, key, slice_spec.strip(), str(value.device), tensor))
    return found, not registered_savers


def restore_tensors(owner: Any, tensors: dict[str, Any]) -> None:
    """Hands an owner of `saved_tensors` its tensors, by key; those in slices by slice as well."""
    named = {key.partition(".ATTRIBUTES/")[2]: value for key, value in tensors.items()}
    # An object with the older hooks comes in a converter.
    itself = owner.obj if type(owner).__name__ == "SaveableCompatibilityConverter" else owner
    if isinstance(itself, tf.train.experimental.PythonState):
        itself.deserialize(named["py_state"].numpy())
    elif owner is not None:  # The graph of the objects has no owner.
        owner._restore_from_tensors(named)


def keep_while_restoring(status: Any, value: object) -> None:
    """Keeps `value` alive while the `read` that gave `status` may still restore a new variable."""
    status._checkpoint.kept_by_tf_databuf = value


def path_being_restored() -> str | None:
    """That of the checkpoint whose restore makes this call. No hook of a trackable is told.

    A user's hook that the restore runs may save or load by itself, so the search ends at one.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("tensorflow", "tf_databuf"):
            break
        if module.startswith("tensorflow.python.checkpoint."):
            # A coordinator runs the restore, and a position stands for one object in it.
            caller: Any = frame.f_locals.get("self")
            if type(caller).__name__ == "CheckpointPosition":
                caller = caller.checkpoint
            if type(caller).__name__ == "_CheckpointRestoreCoordinator":
                return caller.save_path_string
        frame = frame.f_back
    return None


def resource_of(trackable: Any) -> tf.Tensor | None:
    """The handle of a table, a buffer or an iterator."""
    if isinstance(trackable, tf.saved_model.experimental.TrackableResource):
        return trackable.resource_handle
    return getattr(trackable, "_iterator_resource", None)
