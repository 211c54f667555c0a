"""The objects in `track`, which are whatever a `Checkpointer` takes."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf.training.saving import trackables


def checked(track: Any) -> dict[str, Any]:
    if not isinstance(track, Mapping) or not all(isinstance(name, str) for name in track):
        raise TypeError('tdb.fit: track must map names to objects, as in {"buffer": buffer}.')
    trackables.check("tdb.fit", track)
    return dict(track)


def as_checkpoint(track: Mapping[str, Any]) -> tf.train.Checkpoint:
    """TensorFlow takes a list of anything, and a `Checkpointer` finds the state dicts in it."""
    return tf.train.Checkpoint(
        **{name: each if trackables.is_trackable(each) else [each] for name, each in track.items()}
    )
