"""State that lives in Python and is saved exactly, by asynchronous checkpoints too."""

from typing import Any

import tensorflow as tf


class PythonState(tf.train.experimental.PythonState):
    """TensorFlow's own is serialized on the saving thread, when training may have moved on."""

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """The hook for the copy that an asynchronous checkpoint writes."""
        copy = object_map.setdefault(self, _Copy())
        # The hook is traced once, so only an op runs at every save.
        tf.py_function(lambda: copy.deserialize(self.serialize()), [], [])


class _Copy(tf.train.experimental.PythonState):
    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        self._text = string_value
