"""Tells one pipeline from another, with digests that are the same in every process."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import programs, verdicts
from tf_databuf.pipelines.programs import Graph, Node
from tf_databuf.pipelines.stages import Stage

# These change how fast the elements come, and no element.
_TRANSPARENT = {"Options", "Prefetch"}
_TUNING = ("num_parallel_", "buffer_output_elements", "prefetch_input_elements")
# These hold names or numbers that differ from build to build, or shapes that follow from the rest.
_IDLE_ATTRIBUTES = {
    *("metadata", "output_shapes", "token", "message", "shared_name", "config_proto"),
    *("empty_variants", "obstacle", "python_values"),
}


class StagePrint(NamedTuple):
    """As a checkpoint holds it.

    Attributes:
        kind: with no regard to parallelism.
        digest: of its arguments and of how its functions are wired.
        strings: of the strings in its functions, which are often paths that may change.
    """

    kind: str
    digest: str
    strings: str = ""


def counted(stages: Iterable[Stage]) -> list[Stage]:
    """Those that decide the elements."""
    return [stage for stage in stages if stage.kind not in _TRANSPARENT]


def serial_kind(kind: str) -> str:
    return kind.removeprefix("Parallel")


def of_stage(stage: Stage, with_layout: bool) -> StagePrint:
    """`with_layout`: whether the batch size and the shard of a reader count."""
    # Without a cycle_length, TensorFlow derives it from the parallelism, and with it the order.
    tuning = () if stage.constant("cycle_length") == tf.data.AUTOTUNE else _TUNING
    hasher = _Hasher()
    parts: list[Any] = [
        (name, hasher.of_argument(argument))
        for name, argument in stage.arguments.items()
        if not name.startswith(tuning) and stage.kind != "Cache"
    ]
    if stage.own and with_layout:
        parts.append(sorted(stage.own.layout.items()))
    return StagePrint(serial_kind(stage.kind), _hash(parts), _hash(sorted(hasher.strings)))


def of_tensors(nest: Any) -> str:
    """Of a nest of tensors, ragged and sparse ones included."""
    paths = [tuple(map(str, path)) for path in _tf_private.specs.flat_paths(nest)]
    leaves = tf.nest.flatten(nest, expand_composites=True)
    return _hash([paths, [_Hasher().of_argument(leaf) for leaf in leaves]])


class _Hasher:
    """Hashes each value with those that it is computed from, so names and order play no part."""

    def __init__(self) -> None:
        self.strings: set[str] = set()

    def of_argument(self, argument: Any) -> str:
        if programs.is_function(argument):
            captured = [self.of_argument(each) for each in argument.captured_inputs]
            functions = _functions_of(argument.graph.as_graph_def())
            return self._of_function(argument.function_def, functions, {}, captured)
        if not isinstance(argument, tf.Tensor):
            return repr(argument)
        if argument.dtype == tf.resource:
            return "resource"
        if programs.may_be_dataset(argument):
            graph = programs.graph_behind(argument)
            return "variant" if graph is None else self._of_graph(graph)
        return _hash([argument.dtype.name, argument.shape.as_list()], bytes_of(argument))

    def _of_graph(self, graph: Graph) -> str:
        results = [node.input[0] for node in graph.node if node.op == "_Retval"]
        return self._of_body(graph.node, results, {}, _functions_of(graph), {})

    def _of_function(
        self,
        function: Any,
        functions: dict[str, Any],
        called: dict[str, str],
        captured: Sequence[str] = (),
    ) -> str:
        names = [argument.name for argument in function.signature.input_arg]
        values = [*(f"argument {i}" for i in range(len(names) - len(captured))), *captured]
        results = [function.ret[argument.name] for argument in function.signature.output_arg]
        known = dict(zip(names, values, strict=True))
        return self._of_body(function.node_def, results, known, functions, called)

    def _of_body(
        self,
        body: Sequence[Node],
        results: Sequence[str],
        known: dict[str, str],
        functions: dict[str, Any],
        called: dict[str, str],
    ) -> str:
        nodes = {node.name: node for node in body}

        def of_value(name: str) -> tuple[str, str]:
            producer, _, output = name.partition(":")
            return known[producer], output

        def of_callee(name: str) -> str:
            if name not in called:
                called[name] = "recursion"
                called[name] = self._of_function(functions[name], functions, called)
            return called[name]

        pending = [programs.producer_of(name) for name in results]
        while pending:
            if pending[-1] in known:
                pending.pop()
                continue
            node = nodes[pending[-1]]
            inputs = _counted_inputs(node)
            if unknown := [each for each in map(programs.producer_of, inputs) if each not in known]:
                pending += unknown
                continue
            attributes = [
                (name, [of_callee(each) for each in _callees(value)] or self._of_value(value))
                for name, value in _counted_attributes(node)
            ]
            if node.op.startswith("Parse"):  # Its strings name the columns that it reads.
                producers = (nodes.get(programs.producer_of(name)) for name in inputs)
                attributes += [("keys", _text_in(each)) for each in producers if each is not None]
            op = of_callee(node.op) if node.op in functions else node.op
            known[node.name] = _hash([op, attributes, [of_value(name) for name in inputs]])
        return _hash([of_value(name) for name in results])

    def _of_value(self, value: Any) -> str:
        encoded = _hash([], value.SerializeToString(deterministic=True))
        if value.tensor.dtype == tf.resource.as_datatype_enum:
            return "resource"
        if value.s or value.list.s or value.tensor.dtype == tf.string.as_datatype_enum:
            self.strings.add(encoded)
            return "string"
        return encoded


def bytes_of(tensor: tf.Tensor) -> Any:
    """Its values, without a copy of numbers."""
    if tensor.dtype in (tf.string, tf.variant):
        with tf.device("CPU"):
            return tf.io.serialize_tensor(tensor).numpy()
    return np.asarray(tensor).reshape(-1).view(np.uint8).data


def _functions_of(graph: Graph) -> dict[str, Any]:
    return {function.signature.name: function for function in graph.library.function}


def _counted_inputs(node: Node) -> list[str]:
    inputs = [name for name in node.input if not name.startswith("^")]
    if verdicts.makes_dataset(node.op) and "identity" in node.attr:
        return inputs[1:]  # The identity of a snapshot stands for its path.
    return inputs


def _counted_attributes(node: Node) -> list[tuple[str, Any]]:
    """One that has its default is left out, so that a new one changes no digest."""
    definition = _tf_private.graphs.op_definition(node.op)
    defaults = {each.name: each.default_value for each in definition.attr} if definition else {}
    return [
        (name, value)
        for name, value in sorted(node.attr.items())
        if not name.startswith("_") and name not in _IDLE_ATTRIBUTES and value != defaults.get(name)
    ]


def _callees(value: Any) -> list[str]:
    return [function.name for function in (value.func, *value.list.func) if function.name]


def _text_in(node: Node) -> str:
    return repr(list(node.attr["value"].tensor.string_val)) if node.op == "Const" else ""


def _hash(parts: Sequence[Any], contents: Any = b"") -> str:
    digest = hashlib.sha256(repr(parts).encode())
    digest.update(contents)
    return digest.hexdigest()[:16]
