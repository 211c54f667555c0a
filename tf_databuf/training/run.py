"""The state of a training run, and how it is saved and restored."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_databuf.training import callback_state, folders, hazards
from tf_databuf.training.checkpointer import Checkpointer
from tf_databuf.training.contents import nodes_of
from tf_databuf.training.feed import END, Feed
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.step import Step
from tf_databuf.training.validation import Validation
from tf_databuf.training.values import Values
from tf_databuf.training.variables import Variables
from tf_databuf.training.workers import Workers


@dataclasses.dataclass
class Progress:
    """How far a run is.

    Attributes:
        epoch: the epoch that is under way, or the next one where `batch` is 0.
        batch: the steps taken in that epoch.
        step: the steps taken in all.
        has_run_out: whether the epoch's data ended in the middle of an execution.
        stopped: whether a callback has ended the run.
    """

    epoch: int = 0
    batch: int = 0
    step: int = 0
    has_run_out: bool = False
    stopped: bool = False


@dataclasses.dataclass
class Run:
    """All that a checkpoint holds.

    Resuming has two phases. `load` comes before Keras starts, and refuses what doesn't fit.
    `finish_loading` comes after the hooks that begin training and the interrupted epoch: they have
    run once already, so whatever they do this time is undone.

    Attributes:
        logs: what the latest step returned.
    """

    directory: str
    model: keras.Model
    feed: Feed
    step: Step
    validation: Validation
    track: Mapping[str, Any]
    workers: Workers
    exact: bool
    progress: Progress

    def __post_init__(self) -> None:
        self.logs: dict[str, Any] = {}
        self._values = Values()
        self._loaded: SavedCheckpoint | None = None
        self._has_saved = False
        self._objects: dict[str, Any] = {}
        self._folder = folders.folder_of(self.directory, self.workers.index, self.workers.count)

    def load(self) -> SavedCheckpoint | None:
        """Restores and gives the newest checkpoint, if there is one."""
        checkpoint = folders.choose(self.directory, self.workers)
        if checkpoint is None:
            return None
        saved = checkpoint.metadata
        if difference := self.feed.adopt(saved["data"]):
            raise _refusal(checkpoint, "other data", difference)
        is_symbolic = saved["data"].get("checkpoint_kind") == "symbolic"
        if saved["workers"] != self.workers.count and not is_symbolic:
            raise _refusal(
                checkpoint,
                "another number of workers",
                f"it had {saved['workers']}, and only a symbolic checkpoint of a Snapshot's or "
                "tdb.bucketed's dataset can be dealt out anew",
            )
        if saved["track"] != sorted(self.track):
            raise _refusal(
                checkpoint,
                "other objects",
                f"it tracked {saved['track']}, not {sorted(self.track)}",
            )
        example = self.feed.example(needs_values=self.model.run_eagerly)
        if example is END or len(tf.nest.flatten(example)) != len(saved["shapes"]["first"]):
            raise _refusal(checkpoint, "other data", "its batches had other fields")
        self.step.shapes = saved["shapes"]
        self.build(example)
        if difference := _first_difference(saved["model"], self._description):
            raise _refusal(checkpoint, "another model", difference)
        self._checkpointer.load(checkpoint)
        self.progress = Progress(**saved["progress"])
        self._loaded, self._has_saved = checkpoint, True
        return checkpoint

    @property
    def loaded_callback_states(self) -> dict[str, Any]:
        return self._values.value["callbacks"] if self._loaded else {}

    def finish_loading(self, callbacks: callback_state.Callbacks) -> None:
        checkpoint, self._loaded = self._loaded, None
        if checkpoint is None:
            return
        tf.train.Checkpoint(**self._objects).read(checkpoint.path).expect_partial()
        values, self._values.value = self._values.value, None
        saved = checkpoint.metadata
        if (saved["workers"], saved["replicas"]) != (self.workers.count, self.workers.replicas):
            self._variables.set_metric_totals(values["metrics"], self.workers.index == 0)
        self.logs = values["logs"]
        callback_state.put(callbacks, values["callbacks"])
        self.validation.seek(values["validation"])
        self.feed.seek(values["position"])

    def train(self, batch: Any) -> None:
        """Takes one step."""
        if not self._objects and not self.model.run_eagerly:
            self.build(batch)
        self.logs = self.step(batch)
        if not self._objects:
            self._collect(None)

    def build(self, example: Any) -> None:
        function = self.step.build(example)
        if function is not None:
            nodes = nodes_of(function.graph.as_graph_def())
            self.report("the model", hazards.of_random_ops(node.op for node in nodes))
        self._collect(function)

    def save(self, callbacks: callback_state.Callbacks) -> None:
        self._values.value = {
            "position": self.feed.position(),
            "validation": self.validation.position(),
            "callbacks": callback_state.get(callbacks),
            "metrics": self._variables.metric_totals(),
            "logs": self.logs,
        }
        progress = self.progress
        metadata = {
            **folders.header(
                step=progress.step, epoch=progress.epoch, is_first=not self._has_saved
            ),
            "progress": dataclasses.asdict(progress),
            "workers": self.workers.count,
            "replicas": self.workers.replicas,
            "data": self.feed.description(),
            "shapes": self.step.shapes,
            "track": sorted(self.track),
            "model": self._description,
        }
        self._checkpointer.save(progress.step, metadata)
        self._values.value, self._has_saved = None, True

    def report(self, what: str, causes: Iterable[str]) -> None:
        if self.exact and (lines := "".join(f"- {each}\n" for each in dict.fromkeys(causes))):
            raise ValueError(
                f"tdb.fit cannot resume {what} exactly:\n{lines}"
                "Or pass exact=False to accept an inexact resume."
            )

    def _collect(self, function: Any) -> None:
        self._variables = Variables(self.model, function)
        self._description = self._variables.description()
        self._objects = {
            "variables": self._variables,
            "values": self._values,
            "track": tf.train.Checkpoint(**self.track),
            **self.feed.objects,
        }
        self._checkpointer = Checkpointer(self._folder, max_to_keep=folders.KEPT, **self._objects)


def _first_difference(saved: dict[str, list[str]], now: dict[str, list[str]]) -> str | None:
    for part in now:
        pairs = itertools.zip_longest(saved[part], now[part], fillvalue="absent")
        for number, (old, new) in enumerate(pairs):
            if old != new:
                return f"its {part} {number} was {old}, and here it is {new}"
    return None


def _refusal(checkpoint: SavedCheckpoint, what: str, difference: str) -> ValueError:
    return ValueError(
        f"tdb.fit: checkpoint {checkpoint.path} is of {what}: {difference}. Run as before, or use "
        "another checkpoint_dir."
    )
