"""What the arguments of one tf.data transformation hold."""

import hashlib
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private

_COUNTER_OP = re.compile(r"Shuffle\w*Dataset|Databuf(Reader|Bucketed)")


def nodes_of(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """The nodes of `graph` and of the functions that it calls."""
    return [*graph.node, *(node for f in graph.library.function for node in f.node_def)]


class Contents:
    """Collects tensors and functions, and gives a digest that is the same in every process.

    Attributes:
        ops: the ops that they run.
        resources: the handles of the variables, tables and buffers that they use.
        has_hidden_counter: whether a tensor is a dataset that counts its epochs.
    """

    def __init__(self) -> None:
        self.ops: set[str] = set()
        self.resources: list[tf.Tensor] = []
        self.has_hidden_counter = False
        self._hash = hashlib.sha256()

    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def buffer_ops(self) -> list[str]:
        return [op for op in self.ops if op.startswith("DatabufBuffer")]

    def add_value(self, value: object) -> None:
        self._hash.update(repr(value).encode())

    def add(self, argument: Any) -> None:
        """Adds a tensor or a concrete function."""
        if not isinstance(argument, tf.Tensor):
            self._add_graph(argument.graph.as_graph_def())
            for captured in argument.captured_inputs:
                self.add(captured)
        elif argument.dtype == tf.resource:
            self.resources.append(argument)
        elif argument.dtype == tf.variant and argument.shape.rank == 0:
            self._add_dataset(argument)
        elif argument.dtype in (tf.string, tf.variant):
            self._hash.update(tf.io.serialize_tensor(argument).numpy())
        else:
            array = np.asarray(argument)
            self.add_value((array.shape, argument.dtype.name))
            self._hash.update(array.reshape(-1).view(np.uint8).data)

    def _add_dataset(self, variant: tf.Tensor) -> None:
        try:
            graph = _tf_private.graph_of(variant)
        except tf.errors.OpError:  # Not a dataset, or one that has no graph form.
            return
        self._add_graph(graph)
        self.has_hidden_counter |= any(_COUNTER_OP.match(node.op) for node in graph.node)

    def _add_graph(self, graph: tf.compat.v1.GraphDef) -> None:
        """Leaves out names and strings, which hold numbers that differ from build to build."""
        items = []
        for node in nodes_of(graph):
            if _tf_private.op_definition(node.op) is None:
                continue
            self.ops.add(node.op)
            if node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum:
                items.append(node.attr["value"].SerializeToString())
            else:
                items.append(node.op.encode())
        for item in sorted(items):
            self._hash.update(item)
