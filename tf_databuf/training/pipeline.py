"""What has to be known about a tf.data pipeline in order to resume it.

The facts come from the Python objects. A serialized graph would copy every in-memory array, ends at
2 GB, and cannot hold a buffer.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training import epoch_counters, graph_ops
from tf_databuf.training.contents import Contents

_READERS = {"DatabufReader", "DatabufBucketed"}
# Each new iterator of these takes the next order, from a counter that lives in the dataset.
_COUNTERS = {"Shuffle", "ShuffleAndRepeat", "Random", *_READERS}
# The input of these runs once.
_STORES = {"Cache", "DatabufSnapshot"}
# After these, a reader's position means the same at any batch size.
_SYMBOLIC = {"Map", "ParallelMap", "Filter", "Prefetch", "Repeat", "Options", *_READERS}
_READ_AHEAD = {"Prefetch", "ParallelMap", "ParallelBatch", "ParallelInterleave", "MapAndBatch"}
# The inputs of a reader that decide which worker gets a row in which step, but not the order.
_LAYOUT = ("batch_size", "shard_index", "num_shards")
_TUNING = re.compile(r"\w+\.num_parallel_\w+:|Prefetch\.|Cache\.")
_UNSEEDED_ORDER = (
    "A shuffle with reshuffle_each_iteration=False has no seed, so a resumed run would get another "
    "order, and another split from take and skip. Give it a seed."
)


class _Stage(NamedTuple):
    """A transformation, the kinds of those after it, and the last snapshot among them."""

    dataset: tf.data.Dataset
    kind: str
    later: frozenset[str]
    snapshot: tf.data.Dataset | None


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
    stages = list(_stages(dataset))
    pipeline = Pipeline(allows_symbolic=all(stage.kind in _SYMBOLIC for stage in stages))
    is_ordered = dataset.options().deterministic is not False
    for stage in stages:
        if stage.kind == "Options":
            continue
        contents = Contents()
        if stage.kind in _READERS:
            identity, pipeline.layout = _describe_reader(stage.dataset)
            contents.add_value(
                identity if pipeline.allows_symbolic else (identity, pipeline.layout)
            )
        else:
            for name, argument in _tf_private.arguments_of(stage.dataset).items():
                if not _TUNING.match(f"{stage.kind}.{name}"):
                    contents.add(argument)
            contents.add_value(_settings(stage))
        pipeline.stages.append([stage.kind, contents.digest()])

        if stage.kind in _COUNTERS:
            counters = pipeline.stored_counters if stage.later & _STORES else pipeline.counters
            counters.append(stage.dataset)
        if contents.buffer_ops():
            pipeline.sampled.append(contents.resources)
        pipeline.reads_state |= bool(contents.buffer_ops()) or "ReadVariableOp" in contents.ops
        random = [*graph_ops.random_hazards(contents.ops), _UNSEEDED_ORDER]
        pipeline.hazards += [
            Hazard(cause, stage.snapshot, cause in random)
            for cause in _causes(stage, contents, is_ordered)
        ]
    return pipeline


def _settings(stage: _Stage) -> Any:
    """The arguments of a transformation that are neither tensors nor functions."""
    if stage.kind == "Shuffle":
        return _tf_private.reshuffles(stage.dataset)
    if stage.kind.startswith("Databuf"):  # Their ops have sizes as attributes, which show here.
        specs = _tf_private.component_specs(stage.dataset.element_spec)
        return [spec.shape.rank and spec.shape.as_list() for spec in specs]
    return None


def _causes(stage: _Stage, contents: Contents, is_ordered: bool) -> Iterator[str]:
    yield from graph_ops.pipeline_hazards(contents.ops)
    if stage.kind == "Shuffle" and not _tf_private.reshuffles(stage.dataset):
        arguments = _tf_private.arguments_of(stage.dataset)
        if not (arguments["seed:0"] or arguments["seed2:0"]):
            yield _UNSEEDED_ORDER
    if stage.kind == "Cache" and _tf_private.arguments_of(stage.dataset)["filename:0"] != "":
        yield (
            "cache(filename) keeps its state in files that no checkpoint holds, and TensorFlow can "
            "crash on a resume without them. Use tdb.snapshot in its place."
        )
    keeps_order = _tf_private.keeps_order(stage.dataset)
    if not (is_ordered if keeps_order is None else keeps_order):
        yield f"{stage.kind} has deterministic=False. Leave that setting out."
    if contents.buffer_ops() and (ahead := (stage.later | {stage.kind}) & _READ_AHEAD):
        yield (
            f"{min(ahead)} runs {min(contents.buffer_ops())} ahead of training, so its samples "
            "depend on timing. Take prefetch and num_parallel_calls out."
        )
    if contents.has_hidden_counter:
        yield (
            "A dataset that counts its epochs (a shuffle or a reader) is captured by a function or "
            "is an element, where its count cannot be saved. Make it a direct input, as with "
            "repeat or concatenate."
        )


def _is_written(snapshot: tf.data.Dataset) -> bool:
    """Whether a pass would read it. Only a pass that writes refuses a symbolic checkpoint."""
    iterator = iter(epoch_counters.on_demand(snapshot, symbolic=True))
    try:
        next(iterator, None)
        _tf_private.iterator_state(iterator)
    except tf.errors.UnimplementedError:
        return False
    return True


def _stages(dataset: tf.data.Dataset) -> Iterator[_Stage]:
    pending: list[tuple[tf.data.Dataset, frozenset[str], Any]] = [(dataset, frozenset(), None)]
    while pending:
        dataset, later, snapshot = pending.pop()
        dataset = _unwrapped(dataset)
        inputs = _tf_private.inputs_of(dataset)
        kind = re.sub(r"^_|Dataset(V\d)?$", "", type(dataset).__name__)
        if type(dataset).__module__.startswith("tf_databuf."):
            op = f"Databuf{kind}" if inputs else _source_node(dataset)[0].op
            kind = op.removesuffix("Dataset")
        yield _Stage(dataset, kind, later, snapshot)
        if snapshot is None and kind == "DatabufSnapshot":
            snapshot = dataset
        pending += [(source, later | {kind}, snapshot) for source in reversed(inputs)]


def _unwrapped(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The file readers and the datasets of `tf.compat.v1` only stand for another dataset."""
    variant = _tf_private.variant_of(dataset)
    for inner in vars(dataset).values():
        if isinstance(inner, tf.data.Dataset) and _tf_private.variant_of(inner) is variant:
            return _unwrapped(inner)
    return dataset


def _source_node(source: tf.data.Dataset) -> tuple[Any, dict[str, Any]]:
    """The node of one of our source ops, and all the nodes of its graph by name."""
    nodes = {node.name: node for node in _tf_private.graph_of(_tf_private.variant_of(source)).node}
    (result,) = (node for node in nodes.values() if node.op == "_Retval")
    return nodes[result.input[0]], nodes


def _describe_reader(reader: tf.data.Dataset) -> tuple[list[Any], dict[str, int]]:
    """What it reads in which order, and its layout. The path is neither: data may move."""
    node, nodes = _source_node(reader)
    identity: list[Any] = [
        value.SerializeToString()
        for name, value in sorted(node.attr.items())
        if name not in ("output_shapes", "metadata") and not name.startswith("_")
    ]
    layout = {}
    arguments = _tf_private.op_definition(node.op).input_arg
    for argument, name in zip(arguments, node.input, strict=True):
        value = tf.make_ndarray(nodes[name].attr["value"].tensor)
        if argument.name in _LAYOUT:
            layout[argument.name] = int(value)
        elif value.dtype != object:
            identity.append(value.tolist())
    return identity, layout
