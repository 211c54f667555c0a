"""Rewrites a graph so that all of its random numbers follow from one Philox key.

A stateful random op becomes its stateless twin, and a generator's state is derived instead of read.
Each draws from a stream of the key: the high half of Philox's counter, which is a constant. A
function that draws gets a key of its own as a last argument, and a loop a new one for each turn.

Checkpoints rely on the streams, so how they are named never changes.
"""

import collections
import hashlib
import itertools
from collections.abc import Hashable, Iterator, Mapping, MutableSequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines.programs import Graph, Node, producer_of

# For each handle of a generator: a number that those with one seed share, and its state's length.
Generators = Mapping[str, tuple[int, int]]

_PHILOX = 1
_UINT64 = tf.uint64.as_datatype_enum

# These take a key, a counter and an algorithm after their first input.
_WITH_COUNTER = {
    "RandomShuffle": "StatelessShuffle",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
# These take a pair of seeds as their last input.
_WITH_SEEDS = {
    "Multinomial": "StatelessMultinomial",
    "SampleDistortedBoundingBoxV2": "StatelessSampleDistortedBoundingBox",
}
# These take it as their second, and want the shape of their parameter at the end of the first.
_WITH_PARAMETER = {
    "RandomGamma": "StatelessRandomGammaV2",
    "RandomPoissonV2": "StatelessRandomPoisson",
}
_TWINS = _WITH_COUNTER | _WITH_SEEDS | _WITH_PARAMETER

# For each op that calls functions: its stateless form, and the inputs before their arguments.
_CALLS = {
    "StatefulPartitionedCall": ("PartitionedCall", 0),
    "If": ("StatelessIf", 1),
    "Case": ("StatelessCase", 1),
    "While": ("StatelessWhile", 0),
}
_CALLS |= {stateless: (stateless, skipped) for stateless, skipped in _CALLS.values()}

_serials = itertools.count()  # A function's name is taken for as long as the process lives.


def rewrite(graph: Graph, key: str, generators: Generators) -> bool:
    """Makes `graph` draw from the tensor `key`, in place. False if it has nothing to draw."""
    library = _Library(graph)
    has_changed = _Body(graph.node, key, generators, library, in_function=False).rewrite()
    if has_changed:
        library.drop_unused()
    return has_changed


class _Library:
    """The functions of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._functions = {each.signature.name: each for each in graph.library.function}
        self._draws: dict[str, bool] = {}

    def callees(self, node: Node) -> list[str]:
        """Those that can be given a key. The functions of a dataset cannot."""
        if node.op in self._functions:
            return [node.op]
        return [each.name for each in _references(node)] if node.op in _CALLS else []

    def draws(self, name: str) -> bool:
        if name not in self._draws:
            self._draws[name] = any(
                node.op in _TWINS or any(map(self.draws, self.callees(node)))
                for node in self._functions[name].node_def
            )
        return self._draws[name]

    def is_stateful(self, op: str) -> bool:
        definition = _tf_private.graphs.op_definition(op) or self._functions[op].signature
        return bool(definition.is_stateful)

    def add_keyed(self, name: str, generators: Mapping[int, tuple[int, int]], role: str) -> str:
        """Adds a function's twin, and gives its name. `generators` are by argument."""
        function = self._graph.library.function.add()
        function.CopyFrom(self._functions[name])
        signature, key = function.signature, f"tdb_key_{next(_serials)}"
        signature.name = f"{name}_{key}"
        named = {signature.input_arg[place].name: each for place, each in generators.items()}
        signature.input_arg.add(name=key, type=_UINT64)
        if "_input_shapes" in function.attr:
            function.attr["_input_shapes"].list.shape.add().dim.add(size=1)
        body = _Body(function.node_def, key, named, self, in_function=True, role=role)
        body.rewrite()
        for output, tensor in list(function.ret.items()):
            function.ret[output] = body.renamed.get(tensor, tensor)
        if role == "body":
            signature.output_arg.add(name=f"{key}_next", type=_UINT64)
            function.ret[f"{key}_next"] = body.derived("next turn", 1, tf.uint64)
        signature.is_stateful = any(self.is_stateful(node.op) for node in function.node_def)
        self._functions[signature.name] = function
        return signature.name

    def drop_unused(self) -> None:
        """Or the ops that were replaced would still be found in the graph."""
        used, nodes = set(), list(self._graph.node)
        for node in nodes:
            for name in (node.op, *(each.name for each in _references(node))):
                if name in self._functions and name not in used:
                    used.add(name)
                    nodes += self._functions[name].node_def
        functions = self._graph.library.function
        for place in reversed(range(len(functions))):
            if functions[place].signature.name not in used:
                del functions[place]


class _Body:
    """The nodes of a graph or of one function, which are in the order of their making.

    Two ops with the same `seed=` share a stream, as do two generators with the same seed. That is
    how an image and its mask get the same flip.
    """

    def __init__(
        self,
        nodes: MutableSequence[Node],
        key: str,
        generators: Generators,
        library: _Library,
        in_function: bool,
        role: str = "",
    ) -> None:
        self.renamed: dict[str, str] = {}
        self._nodes: Any = nodes
        self._key, self._library, self._in_function = key, library, in_function
        self._role = "cond" if role == "cond" else ""  # A loop's two functions get the same key.
        self._generators = {name: (name, *each) for name, each in generators.items()}
        self._advances: collections.Counter[str] = collections.Counter()
        self._unseeded = itertools.count()

    def rewrite(self) -> bool:
        has_changed = False
        for node in list(self._nodes):
            if node.op in _TWINS:
                self._replace_draw(node)
            elif not (self._replace_call(node) or self._replace_use_of_generator(node)):
                continue
            has_changed = True
        for node in self._nodes if self.renamed else ():
            node.input[:] = [self.renamed.get(name, name) for name in node.input]
        return has_changed

    def derived(self, stream: Hashable, size: int, dtype: tf.DType, node: Node = None) -> str:
        """A vector of random integers, from a new node or from `node`, which is overwritten."""
        inputs = [self._constant(np.array([size], np.int32)), *self._source(stream)]
        node = self._add() if node is None else node
        _set(node, "StatelessRandomUniformFullIntV2", inputs, dtype=dtype.as_datatype_enum)
        return self._output(node)

    def _replace_draw(self, node: Node) -> None:
        seeds = tuple(_pop(node, name).i for name in ("seed", "seed2"))
        stream = ("seeds", *seeds) if any(seeds) else ("op", next(self._unseeded))
        inputs = _data_inputs(node)
        if node.op in _WITH_COUNTER:
            inputs[1:1] = self._source(stream)
            if node.op != "RandomShuffle":
                node.attr["Tshape"].type = _pop(node, "T").type
            if node.op == "RandomUniformInt":
                node.attr["dtype"].type = _pop(node, "Tout").type
        elif node.op in _WITH_SEEDS:
            inputs.append(self.derived(stream, 2, tf.int64))
            node.attr["Tseed"].type = tf.int64.as_datatype_enum
        else:
            inputs = self._inputs_with_parameter(node, stream)
        node.op = _TWINS[node.op]
        _set_inputs(node, inputs)

    def _inputs_with_parameter(self, node: Node, stream: Hashable) -> list[str]:
        shape, parameter = _data_inputs(node)
        index = _pop(node, "S").type
        is_gamma = node.op == "RandomGamma"
        dtype = _pop(node, "T").type if is_gamma else _pop(node, "R").type
        node.attr["dtype" if is_gamma else "Rtype"].type = dtype
        node.attr["T"].type = index
        own, whole = self._add(), self._add()
        _set(own, "Shape", [parameter], T=dtype, out_type=index)
        _set(whole, "ConcatV2", [shape, self._output(own), self._constant(np.int32(0))], T=index)
        whole.attr["N"].i = 2
        return [self._output(whole), self.derived(stream, 2, tf.int64), parameter]

    def _replace_use_of_generator(self, node: Node) -> bool:
        if not node.input or (generator := self._generators.get(node.input[0])) is None:
            return False
        name, seed, size = generator
        stream = ("generator", seed, self._advances[name])
        if node.op == "Identity":
            self._generators[self._output(node)] = generator
            return False
        if node.op in ("AssignVariableOp", "RngReadAndSkip"):
            self._advances[name] += 1
        if node.op == "AssignVariableOp":
            _set(node, "NoOp", [])
        elif node.op in ("ReadVariableOp", "RngReadAndSkip"):
            before = self._output(node, "value")
            size = size if node.op == "ReadVariableOp" else 3
            self.renamed[before] = self.derived(stream, size, tf.int64, node)
        else:
            return False
        return True

    def _replace_call(self, node: Node) -> bool:
        if not (callees := self._library.callees(node)):
            return False
        stateless, skipped = _CALLS.get(node.op, (None, 0))
        inputs = _data_inputs(node)
        arguments = enumerate(map(self._generators.get, inputs[skipped:]))
        passed = {place: generator for place, generator in arguments if generator}
        if not passed and not any(map(self._library.draws, callees)):
            return False
        uses = tuple((seed, self._advances[name]) for name, seed, _ in passed.values())
        self._advances.update(name for name, _, _ in passed.values())
        stream = ("call", uses) if uses else ("call", next(self._unseeded))
        key = self.derived(stream, 1, tf.uint64)
        _set_inputs(node, [*inputs, key])
        generators = {place: (seed, size) for place, (_, seed, size) in passed.items()}
        if stateless is None:
            node.op = self._library.add_keyed(node.op, generators, "")
            return True
        for role, value in node.attr.items():
            for each in _functions_in(value):
                each.name = self._library.add_keyed(each.name, generators, role)
        if stateless == "StatelessWhile":
            node.attr["T"].list.type.append(_UINT64)
            if node.attr["output_shapes"].list.shape:
                node.attr["output_shapes"].list.shape.add().dim.add(size=1)
            self._generators |= {self._output(node, place=i): each for i, each in passed.items()}
        else:
            node.attr["Tin"].list.type.append(_UINT64)
        if not any(map(self._library.is_stateful, self._library.callees(node))):
            node.op = stateless
        return True

    def _source(self, stream: Hashable) -> list[str]:
        """The key, the counter and the algorithm of a stateless op."""
        digest = hashlib.sha256(repr((self._role, stream)).encode()).digest()
        counter = np.array([0, int.from_bytes(digest[:8], "little")], np.uint64)
        return [self._key, self._constant(counter), self._constant(np.int32(_PHILOX))]

    def _constant(self, value: Any) -> str:
        tensor, node = tf.make_tensor_proto(value), self._add()
        _set(node, "Const", [], dtype=tensor.dtype)
        node.attr["value"].tensor.CopyFrom(tensor)
        return self._output(node)

    def _add(self) -> Node:
        return self._nodes.add(name=f"{producer_of(self._key)}_{len(self._nodes)}")

    def _output(self, node: Node, argument: str = "output", place: int = 0) -> str:
        if self._in_function:
            return f"{node.name}:{argument}:{place}"
        return f"{node.name}:{place}" if place else node.name


def _functions_in(value: Any) -> list[Any]:
    return [each for each in (value.func, *value.list.func) if each.name]


def _references(node: Node) -> Iterator[Any]:
    return (each for value in node.attr.values() for each in _functions_in(value))


def _data_inputs(node: Node) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def _set_inputs(node: Node, inputs: list[str]) -> None:
    """It still waits for the nodes that it waited for."""
    node.input[:] = [*inputs, *(name for name in node.input if name.startswith("^"))]


def _set(node: Node, op: str, inputs: list[str], **types: int) -> None:
    node.op = op
    _set_inputs(node, inputs)
    node.attr.clear()
    for name, dtype in types.items():
        node.attr[name].type = dtype


def _pop(node: Node, name: str) -> Any:
    value = tf.compat.v1.AttrValue()
    value.CopyFrom(node.attr[name])
    del node.attr[name]
    return value
