"""How the checkpoints of release 0.1 describe a pipeline and its counters. It must not change."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.pipelines import fingerprint, position, programs
from tf_databuf.pipelines.stages import Stage

_LAYOUT = ("batch_size", "shard_index", "num_shards")
# The attributes that each source op had, sorted.
_SOURCES = {
    "DatabufReader": ("columns", "flat_columns", "identity", "output_types", "with_seeds"),
    "DatabufBucketed": ("boundaries", "by", "columns", "drop_long", "identity", "output_types"),
}


def digest(stage: Stage, with_layout: bool) -> str:
    """It sees neither the wiring of a function nor its strings."""
    hashed = hashlib.sha256()
    if stage.kind in _SOURCES:
        identity, layout = _identity_and_layout(stage)
        hashed.update(repr((identity, layout) if with_layout else identity).encode())
        return hashed.hexdigest()[:16]
    for name, argument in _tf_private.datasets.arguments_of(stage.dataset).items():
        if not name.startswith("num_parallel_") and stage.kind not in ("Prefetch", "Cache"):
            _add(hashed, argument)
    settings = None
    if stage.kind == "Shuffle":
        settings = bool(stage.arguments["reshuffle_each_iteration"])
    elif stage.own:
        specs = _tf_private.specs.component_specs(stage.dataset.element_spec)
        settings = [spec.shape.rank and spec.shape.as_list() for spec in specs]  # type: ignore[assignment]
    hashed.update(repr(settings).encode())
    return hashed.hexdigest()[:16]


def reads_ahead(stages: Sequence[Stage]) -> bool:
    """Whether it let tf.data add threads, whose buffers are then part of the iterator's state."""
    ops = {node.op for stage in stages for node in stage.program.nodes()}
    return not any(op == "ReadVariableOp" or op.startswith("DatabufBuffer") for op in ops)


def counting(stages: Sequence[Stage], stored: bool) -> list[tf.data.Dataset]:
    """The datasets whose counters it saved: those before a cache or a snapshot, or the others."""
    return [
        position.on_demand(stage.dataset)
        for stage in stages
        if stage.kind in ("Shuffle", "ShuffleAndRepeat", "Random", *_SOURCES)
        and any(later.stores_input for later in stage.later()) == stored
    ]


def set_counters(stages: Sequence[Stage], states: Sequence[position.State], stored: bool) -> None:
    """It saved each counter as the state of a new iterator of that stage."""
    for dataset, state in zip(counting(stages, stored), states, strict=True):
        position.iterator_at(dataset, state)


def _identity_and_layout(stage: Stage) -> tuple[list[Any], dict[str, int]]:
    graph = _tf_private.datasets.graph_of(_tf_private.datasets.variant_of(stage.dataset))
    nodes = {node.name: node for node in graph.node}
    (node,) = (nodes[each.input[0]] for each in graph.node if each.op == "_Retval")
    # For a snapshot in parts it had another identity.
    folder = nodes[node.input[0]].attr["value"].tensor
    summary = load_ops().databuf_open_snapshot(tf.make_ndarray(folder).item())
    node.attr["identity"].s = json.loads(summary.numpy())["former_identity"].encode()
    identity: list[Any] = [node.attr[name].SerializeToString() for name in _SOURCES[stage.kind]]
    layout = {}
    arguments = _tf_private.graphs.op_definition(node.op).input_arg
    for argument, name in zip(arguments, node.input, strict=True):
        value = tf.make_ndarray(nodes[name].attr["value"].tensor)
        if argument.name in _LAYOUT:
            layout[argument.name] = int(value)
        elif value.dtype != object:
            identity.append(value.tolist())
    return identity, layout


def _add(hashed: Any, argument: Any) -> None:
    if programs.is_function(argument):
        _add_graph(hashed, argument.graph.as_graph_def())
        for captured in argument.captured_inputs:
            _add(hashed, captured)
    elif programs.may_be_dataset(argument):
        if (graph := programs.graph_behind(argument)) is not None:
            _add_graph(hashed, graph)
    elif argument.dtype != tf.resource:
        if argument.dtype not in (tf.string, tf.variant):
            hashed.update(repr((tuple(argument.shape), argument.dtype.name)).encode())
        hashed.update(fingerprint.bytes_of(argument))


def _add_graph(hashed: Any, graph: programs.Graph) -> None:
    items = []
    for node in programs.nodes_of(graph):
        if node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum:
            items.append(node.attr["value"].SerializeToString())
        elif _tf_private.graphs.op_definition(node.op) is not None:
            items.append(node.op.encode())
    for item in sorted(items):
        hashed.update(item)
