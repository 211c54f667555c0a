"""The ops that a stage's functions run, and those of the datasets that it has captured."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.verdicts import Verdict

Graph: TypeAlias = tf.compat.v1.GraphDef
Node: TypeAlias = tf.compat.v1.NodeDef

# The iterators of these keep that of their input for as long as they live.
_KEEP_THEIR_INPUT = {"Identity", "Map", "ParallelMap", "Options", "Prefetch", "Repeat"}


class Program:
    """All that is behind some tensors and concrete functions.

    Attributes:
        graphs: those of the functions and of the datasets.
        resources: the handles of the variables, tables and buffers that they use.
        captures_counter: whether one of the datasets counts its epochs.
        is_opaque: whether a tensor may hold a dataset that cannot be looked into.
    """

    def __init__(self, arguments: Iterable[Any]) -> None:
        self.graphs: list[Graph] = []
        self.resources: list[tf.Tensor] = []
        self.captures_counter = self.is_opaque = False
        pending = list(arguments)
        while pending:
            argument = pending.pop()
            if is_function(argument):
                self.graphs.append(argument.graph.as_graph_def())
                pending += argument.captured_inputs
            elif isinstance(argument, tf.Tensor) and argument.dtype == tf.resource:
                self.resources.append(argument)
            elif may_be_dataset(argument):
                self._add_dataset(argument)

    def nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs for node in nodes_of(graph))

    def constants(self, kind: str, name: str) -> Iterator[Any]:
        """The input of this name of each dataset of a kind; None where it is computed."""
        for body in (body for graph in self.graphs for body in _bodies_of(graph)):
            for node in body:
                if verdicts.makes_dataset(node.op) and verdicts.kind_of(node.op) == kind:
                    yield _constant(node, name, body)

    def loses_a_counter(self) -> bool:
        """Whether a function makes a dataset that counts epochs, and may drop and restart it."""
        return any(_loses_a_counter(body) for graph in self.graphs for body in _bodies_of(graph))

    def _add_dataset(self, variant: tf.Tensor) -> None:
        if tf.is_symbolic_tensor(variant):
            self.is_opaque = True
        elif (graph := graph_behind(variant)) is not None:
            self.graphs.append(graph)
            self.captures_counter |= any(_counting_nodes(graph.node))
        else:
            self.is_opaque |= _tf_private.datasets.holds_dataset(variant)


def is_function(argument: Any) -> bool:
    return isinstance(argument, tf.types.experimental.ConcreteFunction)


def may_be_dataset(argument: Any) -> bool:
    is_variant = isinstance(argument, tf.Tensor) and argument.dtype == tf.variant
    return is_variant and argument.shape.rank == 0


def graph_behind(variant: tf.Tensor) -> Graph | None:
    """None if it holds no dataset, or one that has no graph form."""
    try:
        return _tf_private.datasets.graph_of(variant)
    except tf.errors.OpError:
        return None


def nodes_of(graph: Graph) -> list[Node]:
    """The nodes of `graph` and of the functions that it calls."""
    return [node for body in _bodies_of(graph) for node in body]


def producer_of(input_name: str) -> str:
    """The name of the node that an entry of `NodeDef.input` refers to."""
    return input_name.partition(":")[0]


def _bodies_of(graph: Graph) -> list[Sequence[Node]]:
    return [graph.node, *(function.node_def for function in graph.library.function)]


def _input_names(node: Node) -> list[str]:
    return [argument.name for argument in _tf_private.graphs.op_definition(node.op).input_arg]


def _constant(node: Node, name: str, body: Sequence[Node]) -> Any:
    producer = producer_of(node.input[_input_names(node).index(name)])
    found = (each for each in body if each.name == producer and each.op == "Const")
    return next((tf.make_ndarray(each.attr["value"].tensor) for each in found), None)


def _counting_nodes(body: Sequence[Node]) -> Iterator[Node]:
    for node in body:
        if verdicts.of_node(node) is not Verdict.COUNTS_EPOCHS:
            continue
        if "epoch" in _input_names(node):  # Ours count only if it is not given.
            if (epoch := _constant(node, "epoch", body)) is not None and epoch >= 0:
                continue
        elif verdicts.kind_of(node.op) == "Random":
            if not _flag(node, "rerandomize_each_iteration", False):
                continue
        elif not _flag(node, "reshuffle_each_iteration", True):
            continue
        yield node


def _flag(node: Node, name: str, default: bool) -> bool:
    return node.attr[name].b if name in node.attr else default


def _loses_a_counter(body: Sequence[Node]) -> bool:
    pending = [(node, True) for node in _counting_nodes(body)]
    consumers: dict[str, list[Node]] = {}
    for node in body if pending else ():
        if node.op == "Identity" or verdicts.makes_dataset(node.op):
            for name in node.input:
                consumers.setdefault(producer_of(name), []).append(node)
    while pending:
        node, is_kept = pending.pop()
        match consumers.get(node.name, []):
            case [consumer]:
                kind = verdicts.kind_of(consumer.op)
                if kind.endswith("Repeat") and not is_kept:
                    return True
                pending.append((consumer, is_kept and kind in _KEEP_THEIR_INPUT))
            case [_, _, *_]:
                return True
    return False
