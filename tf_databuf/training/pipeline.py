"""What has to be known about a tf.data pipeline in order to resume it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training import epoch_counters, hazards
from tf_databuf.training.contents import Contents
from tf_databuf.training.stages import READERS, contents_of, describe_reader, stages_of

# Each new iterator of these takes the next order, from a counter that lives in the dataset.
_COUNTERS = {"Shuffle", "ShuffleAndRepeat", "Random", *READERS}
# The input of these runs once.
_STORES = {"Cache", "DatabufSnapshot"}
# After these, a reader's position means the same at any batch size.
_SYMBOLIC = {"Map", "ParallelMap", "Filter", "Prefetch", "Repeat", "Options", *READERS}


class Hazard(NamedTuple):
    """Why a resume would be inexact. Before a snapshot, it matters only until that is written."""

    cause: str
    snapshot: tf.data.Dataset | None
    is_random: bool


@dataclasses.dataclass
class Pipeline:
    """The facts about one dataset. Lists run from its last transformation to its sources.

    Attributes:
        stages: each transformation's kind and a digest of its arguments.
        layout: the batch size and shard of its reader.
        counters: the datasets in it that count their epochs.
        stored_counters: those that stand before a cache or a snapshot.
        hazards: what stands in the way of an exact resume.
        sampled: for each stage that samples from a buffer, the resources that it uses.
        allows_symbolic: whether it is a reader with only stages that symbolic checkpoints suit.
        reads_state: whether it reads a variable or a buffer, which training may change.
    """

    stages: list[list[str]] = dataclasses.field(default_factory=list)
    layout: dict[str, int] = dataclasses.field(default_factory=dict)
    counters: list[tf.data.Dataset] = dataclasses.field(default_factory=list)
    stored_counters: list[tf.data.Dataset] = dataclasses.field(default_factory=list)
    hazards: list[Hazard] = dataclasses.field(default_factory=list)
    sampled: list[list[tf.Tensor]] = dataclasses.field(default_factory=list)
    allows_symbolic: bool = False
    reads_state: bool = False

    def causes(self, track: Mapping[str, Any]) -> Iterator[str]:
        """Why a resume would be inexact now, with the remedies."""
        for hazard in self.hazards:
            if hazard.snapshot is None:
                yield hazard.cause
            elif not _is_written(hazard.snapshot):
                yield (
                    f"{hazard.cause} It stands before a snapshot, so it is enough to write that "
                    "first, with tdb.materialize or a pass over the dataset."
                )
        root = tf.train.Checkpoint(**track)
        handles = {
            id(tracked.resource_handle)
            for tracked in tf.train.TrackableView(root).descendants()
            if isinstance(tracked, tf.saved_model.experimental.TrackableResource)
        }
        if not all(handles.intersection(map(id, resources)) for resources in self.sampled):
            yield 'It samples from a buffer that is not saved. Pass track={"buffer": buffer}.'


def inspect(dataset: tf.data.Dataset) -> Pipeline:
    stages = list(stages_of(dataset))
    pipeline = Pipeline(allows_symbolic=all(stage.kind in _SYMBOLIC for stage in stages))
    is_ordered = dataset.options().deterministic is not False
    for stage in stages:
        if stage.kind == "Options":
            continue
        if stage.kind in READERS:
            contents = Contents()
            identity, pipeline.layout = describe_reader(stage.dataset)
            contents.add_value(
                identity if pipeline.allows_symbolic else (identity, pipeline.layout)
            )
        else:
            contents = contents_of(stage)
        pipeline.stages.append([stage.kind, contents.digest()])

        if stage.kind in _COUNTERS:
            counters = pipeline.stored_counters if stage.later & _STORES else pipeline.counters
            counters.append(stage.dataset)
        if contents.buffer_ops():
            pipeline.sampled.append(contents.resources)
        pipeline.reads_state |= bool(contents.buffer_ops()) or "ReadVariableOp" in contents.ops
        random = [*hazards.of_random_ops(contents.ops), hazards.UNSEEDED_ORDER]
        pipeline.hazards += [
            Hazard(cause, stage.snapshot, cause in random)
            for cause in hazards.of_stage(stage, contents, is_ordered)
        ]
    return pipeline


def _is_written(snapshot: tf.data.Dataset) -> bool:
    """Whether a pass would read it. Only a pass that writes refuses a symbolic checkpoint."""
    iterator = iter(epoch_counters.on_demand(snapshot, symbolic=True))
    try:
        next(iterator, None)
        _tf_private.iterator_state(iterator)
    except tf.errors.UnimplementedError:
        return False
    return True
