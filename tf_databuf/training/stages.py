"""The transformations of a tf.data pipeline, and the arguments that decide their elements.

The facts come from the Python objects. A serialized graph would copy every in-memory array, ends at
2 GB, and cannot hold a buffer.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training.contents import Contents

READERS = {"DatabufReader", "DatabufBucketed"}

# The inputs of a reader that decide which worker gets a row in which step, but not the order.
_LAYOUT = ("batch_size", "shard_index", "num_shards")
_TUNING = re.compile(r"\w+\.num_parallel_\w+:|Prefetch\.|Cache\.")


class Stage(NamedTuple):
    """A transformation, the kinds of those after it, and the last snapshot among them."""

    dataset: tf.data.Dataset
    kind: str
    later: frozenset[str]
    snapshot: tf.data.Dataset | None


def stages_of(dataset: tf.data.Dataset) -> Iterator[Stage]:
    """From the last transformation to the sources."""
    pending: list[tuple[tf.data.Dataset, frozenset[str], Any]] = [(dataset, frozenset(), None)]
    while pending:
        dataset, later, snapshot = pending.pop()
        dataset = _unwrapped(dataset)
        inputs = _tf_private.inputs_of(dataset)
        kind = re.sub(r"^_|Dataset(V\d)?$", "", type(dataset).__name__)
        if type(dataset).__module__.startswith("tf_databuf.") and kind != "Map":
            op = f"Databuf{kind}" if inputs else _source_node(dataset)[0].op
            kind = op.removesuffix("Dataset")
        yield Stage(dataset, kind, later, snapshot)
        if snapshot is None and kind == "DatabufSnapshot":
            snapshot = dataset
        pending += [(source, later | {kind}, snapshot) for source in reversed(inputs)]


def contents_of(stage: Stage) -> Contents:
    """Its arguments, without those that only tune its speed."""
    contents = Contents()
    for name, argument in _tf_private.arguments_of(stage.dataset).items():
        if not _TUNING.match(f"{stage.kind}.{name}"):
            contents.add(argument)
    contents.add_value(_settings(stage))
    return contents


def describe_reader(reader: tf.data.Dataset) -> tuple[list[Any], dict[str, int]]:
    """What it reads in which order, and its layout. The path is neither: data may move."""
    node, nodes = _source_node(reader)
    identity: list[Any] = [
        value.SerializeToString()
        for name, value in sorted(node.attr.items())
        if name not in ("output_shapes", "metadata", "empty_variants") and not name.startswith("_")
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


def _settings(stage: Stage) -> Any:
    """The arguments of a transformation that are neither tensors nor functions."""
    if stage.kind == "Shuffle":
        return _tf_private.reshuffles(stage.dataset)
    if stage.kind.startswith("Databuf"):  # Their ops have sizes as attributes, which show here.
        specs = _tf_private.component_specs(stage.dataset.element_spec)
        return [spec.shape.rank and spec.shape.as_list() for spec in specs]
    return None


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
