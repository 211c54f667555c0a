"""Where the batches come from: the interface between a run and its data."""

import abc
import types
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._tf_private.checkpoints import Trackable
from tf_databuf.pipelines.hazards import Hazard
from tf_databuf.pipelines.keras_loaders import Rebuilt
from tf_databuf.pipelines.stages import Stage

END: Any = object()


class Feed(abc.ABC):
    """Hands out batches, pass after pass, and can say where it stands.

    Attributes:
        length: the batches in a pass, where that is known.
        may_be_shared: whether workers whose feeds have the same description have the same rows.
        is_live: whether its batches depend on the training, as those of a buffer do.
        stages: those of its tf.data pipeline, if it has one.
        rebuilt: the stages that `adopt` has given the seeds that the run began with.
        objects: what has to be saved beside `position()`.
        saves_state_of: the user's objects whose state is in `position()`.
        iterator: a tf.data iterator to draw from in a graph. Report such draws to `count`.
    """

    length: int | None = None
    may_be_shared = is_live = False
    stages: Sequence[Stage] = ()
    rebuilt: Rebuilt = types.MappingProxyType({})
    objects: dict[str, Trackable]
    saves_state_of: Sequence[object] = ()
    iterator: tf.data.Iterator | None = None

    def hazards(self, beside: Sequence[Stage]) -> list[Hazard]:
        """Why it cannot be resumed exactly, in a run that also reads the stages `beside`."""
        return []

    @abc.abstractmethod
    def next(self) -> Any:
        """The next batch, or `END` once at the end of each pass."""

    @abc.abstractmethod
    def count(self, batches: int) -> None:
        """Notes that batches were handed out."""

    @abc.abstractmethod
    def example(self, needs_values: bool) -> Any:
        """A batch, or its specs. The position is undefined from here until a restore."""

    def peek(self, needs_values: bool) -> Any:
        """An `example` for a run that goes on from here, without a restore."""
        return self.example(needs_values)

    @abc.abstractmethod
    def position(self) -> Any:
        """What `seek` needs, as plain values."""

    @abc.abstractmethod
    def seek(self, position: Any) -> None:
        """Goes to a saved position, after `objects` were restored."""

    @abc.abstractmethod
    def description(self) -> dict[str, Any]:
        """What the data is, for JSON."""

    @abc.abstractmethod
    def adopt(self, saved: dict[str, Any]) -> str | None:
        """Prepares for positions of the data described, or says how that data differs."""

    @abc.abstractmethod
    def close(self) -> None:
        """Lets go of the pass that is under way."""


def as_tensors(nest: Any) -> Any:
    def convert(leaf: Any) -> Any:
        return leaf if leaf is None or tf.is_tensor(leaf) else tf.convert_to_tensor(leaf)

    return tf.nest.map_structure(convert, nest)


def weighed(batch: Any, class_weight: Mapping[int, float] | None) -> Any:
    """The batch, with the weight of each row's class."""
    if class_weight is None:
        return batch
    if not isinstance(batch, tuple) or len(batch) != 2:
        raise ValueError("tdb.fit: class_weight needs batches (x, y), without sample weights.")
    return *batch, tf.constant(_tf_private.models.weights_of_classes(batch[1], class_weight))


def no_batch() -> ValueError:
    return ValueError("tdb.fit: the data is empty, or can be read only once.")


def length_of(data: Any) -> int | None:
    try:
        return len(data) if isinstance(data, Sized) else getattr(data, "num_batches", None)
    except TypeError:  # A loader of a generator.
        return None


def global_seed() -> int:
    """TensorFlow's, or a constant where it has none."""
    return int(tf.compat.v1.get_seed(1)[0])
