"""Where the batches come from: the interface between a run and its data."""

import abc
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_databuf._tf_private import Trackable
from tf_databuf.pipelines.hazards import Hazard
from tf_databuf.pipelines.stages import Stage

END: Any = object()


class Feed(abc.ABC):
    """Hands out batches, pass after pass, and can say where it stands.

    Attributes:
        length: the batches in a pass, where that is known.
        stages: those of its tf.data pipeline, if it has one.
        objects: what has to be saved beside `position()`.
        iterator: a tf.data iterator to draw from in a graph. Report such draws to `count`.
    """

    length: int | None = None
    stages: Sequence[Stage] = ()
    objects: dict[str, Trackable]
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
