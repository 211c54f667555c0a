"""What has to be known about a tf.data pipeline in order to resume it.

The facts come from the Python objects. A serialized graph would copy every in-memory array, ends at
2 GB, and cannot hold a buffer.
"""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training import _private, graph_ops

_READERS = {"DatabufReader", "DatabufBucketed"}
# Each new iterator of these takes the next order, from a counter that lives in the dataset.
_COUNTERS = {"Shuffle", "ShuffleAndRepeat", "Random", *_READERS}
# The input of these runs once.
_STORES = {"Cache", "DatabufSnapshot"}
# After these, a reader's position means the same at any batch size.
_SYMBOLIC = {"Map", "ParallelMap", "Filter", "Prefetch", "Repeat", "Options", *_READERS}
_READ_AHEAD = {"Prefetch", "ParallelMap", "ParallelBatch", "ParallelInterleave", "MapAndBatch"}
# The inputs of a reader that decide which worker gets a row in which step, but not the order.
_LAYOUT = ("batch_size", "batch_tokens", "shard_index", "num_shards")
_TUNING = re.compile(r"\w+\.num_parallel_\w+:|Prefetch\.|Cache\.")


@dataclasses.dataclass
class Pipeline:
    """The facts about one dataset. Lists run from its last transformation to its sources.

    Attributes:
        stages: each transformation's name and a digest of its arguments.
        layout: the batch size and shard of its reader.
        counters: the datasets in it that count their epochs.
        stored_counters: those that stand before a cache or a snapshot.
        hazards: why it cannot be resumed exactly, with the remedies.
        random_hazards: those among them that are random ops.
        sampled: for each stage that samples from a buffer, the resources that it uses.
        allows_symbolic: whether it is a reader with only stages that symbolic checkpoints suit.
        reads_state: whether it reads a variable or a buffer, which training may change.
    """

    stages: list[list[str]] = dataclasses.field(default_factory=list)
    layout: dict[str, int] = dataclasses.field(default_factory=dict)
    counters: list[tf.data.Dataset] = dataclasses.field(default_factory=list)
    stored_counters: list[tf.data.Dataset] = dataclasses.field(default_factory=list)
    hazards: list[str] = dataclasses.field(default_factory=list)
    random_hazards: list[str] = dataclasses.field(default_factory=list)
    sampled: list[list[tf.Tensor]] = dataclasses.field(default_factory=list)
    allows_symbolic: bool = True
    reads_state: bool = False

    def hazards_with(self, track: Mapping[str, Any]) -> list[str]:
        """`hazards`, and one more if it samples from a buffer that is not in `track`."""
        root = tf.train.Checkpoint(**track)
        tracked = tf.train.TrackableView(root).descendants()
        resource = tf.saved_model.experimental.TrackableResource
        handles = {id(each.resource_handle) for each in tracked if isinstance(each, resource)}
        if all(handles.intersection(map(id, resources)) for resources in self.sampled):
            return self.hazards
        return [
            *self.hazards,
            'It samples from a buffer that is not saved. Pass track={"buffer": ...}.',
        ]


def inspect(dataset: tf.data.Dataset) -> Pipeline:
    pipeline = Pipeline()
    ordered = dataset.options().deterministic is not False
    stages = list(_stages(dataset))
    pipeline.allows_symbolic = all(kind in _SYMBOLIC for _, kind, _ in stages)
    for stage, kind, later in stages:
        if kind == "Options":
            continue
        digest = hashlib.sha256()
        ops: set[str] = set()
        if kind in _READERS:
            identity, layout = _describe_reader(stage)
            digest.update(
                repr(identity if pipeline.allows_symbolic else (identity, layout)).encode()
            )
            pipeline.layout = layout
        elif kind != "DatabufSnapshot":
            for name, argument in _private.arguments_of(stage).items():
                if not _TUNING.match(f"{kind}.{name}"):
                    _add(argument, digest, ops, pipeline)
        pipeline.stages.append([kind, digest.hexdigest()[:16]])

        if kind in _COUNTERS:
            (pipeline.stored_counters if later & _STORES else pipeline.counters).append(stage)
        pipeline.hazards += graph_ops.pipeline_hazards(ops)
        pipeline.random_hazards += graph_ops.random_hazards(ops)
        keeps_order = _private.keeps_order(stage)
        if not (ordered if keeps_order is None else keeps_order):
            pipeline.hazards.append(f"{kind} has deterministic=False. Leave that setting out.")

        samples = [op for op in ops if op.startswith("Databuf") and graph_ops.is_stateful(op)]
        pipeline.reads_state |= bool(samples) or "ReadVariableOp" in ops
        if samples:
            functions = _private.arguments_of(stage).values()
            pipeline.sampled.append(
                [t for f in functions for t in getattr(f, "captured_inputs", ())]
            )
        if samples and (ahead := (later | {kind}) & _READ_AHEAD):
            pipeline.hazards.append(
                f"{min(ahead)} runs {min(samples)} ahead of training, so its samples depend on "
                "timing. Take prefetch and num_parallel_calls out."
            )
    return pipeline


def _stages(dataset: tf.data.Dataset) -> Iterator[tuple[tf.data.Dataset, str, frozenset[str]]]:
    """Each transformation, its kind, and the kinds that come after it."""
    pending = [(dataset, frozenset[str]())]
    while pending:
        stage, later = pending.pop()
        inputs = _private.inputs_of(stage)
        if not type(stage).__module__.startswith("tf_databuf."):
            kind = re.sub(r"^_|Dataset(V\d)?$", "", type(stage).__name__)
        elif inputs:
            kind = "DatabufSnapshot"
        else:
            kind = _source_node(stage)[0].op.removesuffix("Dataset")
        yield stage, kind, later
        pending += [(source, later | {kind}) for source in reversed(inputs)]


def _source_node(source: tf.data.Dataset) -> tuple[Any, dict[str, Any]]:
    """The node of one of our source ops, and all the nodes of its graph by name."""
    nodes = {node.name: node for node in _private.graph_of(_tf_private.variant_of(source)).node}
    (result,) = (node for node in nodes.values() if node.op == "_Retval")
    return nodes[result.input[0]], nodes


def _describe_reader(reader: tf.data.Dataset) -> tuple[list[Any], dict[str, int]]:
    """What it reads in which order, and its layout. The path is neither: data may move."""
    node, nodes = _source_node(reader)
    identity: list[Any] = [node.attr["identity"].s]
    layout = {}
    for argument, name in zip(_private.op_definition(node.op).input_arg, node.input, strict=True):
        value = tf.make_ndarray(nodes[name].attr["value"].tensor)
        if argument.name in _LAYOUT:
            layout[argument.name] = int(value)
        elif value.dtype != object:
            identity.append(value.tolist())
    return identity, layout


def _add(argument: Any, digest: Any, ops: set[str], pipeline: Pipeline) -> None:
    """Adds a function or a tensor to the digest, and the ops that it runs to `ops`."""
    if not isinstance(argument, tf.Tensor):
        _add_graph(argument.graph.as_graph_def(), digest, ops)
        for captured in argument.captured_inputs:
            _add(captured, digest, ops, pipeline)
    elif argument.dtype == tf.resource:
        return
    elif argument.dtype == tf.variant and argument.shape.rank == 0:
        try:
            graph = _private.graph_of(argument)
        except tf.errors.OpError:  # Not a dataset, or one that has no graph form.
            return
        _add_graph(graph, digest, ops)
        if any(re.match(r"Shuffle\w*Dataset|Databuf(Reader|Bucketed)", n.op) for n in graph.node):
            pipeline.hazards.append(
                "A dataset that counts its epochs (a shuffle or a reader) is captured by a "
                "function or is an element, where its count cannot be saved. "
                "Make it a direct input, as with repeat or concatenate."
            )
    elif argument.dtype in (tf.string, tf.variant):
        digest.update(tf.io.serialize_tensor(argument).numpy())
    else:
        array = np.asarray(argument)
        digest.update(repr((array.shape, argument.dtype.name)).encode())
        digest.update(array.reshape(-1).view(np.uint8))


def _add_graph(graph: tf.compat.v1.GraphDef, digest: Any, ops: set[str]) -> None:
    """Names and strings are left out, since they hold numbers that differ from build to build."""
    items = []
    for node in graph_ops.nodes_of(graph):
        if _private.op_definition(node.op) is not None:
            ops.add(node.op)
            value = node.attr["value"].tensor if node.op == "Const" else None
            is_number = value is not None and tf.as_dtype(value.dtype).is_numeric
            items.append(value.SerializeToString() if value and is_number else node.op.encode())
    for item in sorted(items):
        digest.update(item)
