"""The objects in `track`. Keras's own are trackable only on TensorFlow's backend."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf._tf_private import SavedTensors, Trackable
from tf_databuf.training.checkpointer import check_objects
from tf_databuf.training.variables import assign, read, variables_in


class _Held(SavedTensors):
    """The variables of a Keras variable, generator, layer, metric or optimizer."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def export(self) -> dict[str, tf.Tensor]:
        variables = variables_in(self.holder) or ()
        tensors = {str(number): read(each) for number, each in enumerate(variables)}
        return {"count": tf.constant(len(tensors)), **tensors}

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        variables = variables_in(self.holder) or ()
        if len(variables) != int(tensors["count"]):
            raise ValueError(
                f"A tracked {type(self.holder).__name__} had {int(tensors['count'])} variables, "
                f"and has {len(variables)}. Build it before tdb.fit."
            )
        for number, variable in enumerate(variables):
            assign(variable, tensors[str(number)])


def trackables(track: Any) -> dict[str, Any]:
    """`track`, as a checkpoint takes it."""
    if not isinstance(track, Mapping) or not all(isinstance(name, str) for name in track):
        raise TypeError('tdb.fit: track must map names to objects, as in {"buffer": buffer}.')
    track = {name: _trackable(value) for name, value in track.items()}
    check_objects("tdb.fit", track)
    return track


def as_given(trackable: Any) -> Any:
    """The user's object behind one of `trackables`."""
    return trackable.holder if isinstance(trackable, _Held) else trackable


def _trackable(value: Any) -> Any:
    is_of_keras = not isinstance(value, Trackable) and variables_in(value) is not None
    return _Held(value) if is_of_keras else value
