"""A traced function as one that is also given the key of its random numbers."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.randomness.rewriting import Generators, rewrite

KEY_SPEC = tf.TensorSpec([1], tf.uint64)

_KEY = "tdb_key"


class Keyed:
    """A concrete function, without the state of its random ops.

    Args:
        function: a concrete function.
        with_generators: whether Keras's seed generators and `tf.random.Generator`s are replaced
            too. They are variables, and so need not be where variables are saved.

    Attributes:
        graph: its ops.
        draws: whether any uses the key.
    """

    def __init__(self, function: Any, with_generators: bool) -> None:
        self._function = function
        self.graph = function.graph.as_graph_def()
        self.draws = rewrite(self.graph, _KEY, _generators_of(function) if with_generators else {})
        if self.draws:
            _tf_private.graphs.register_functions(self.graph, owner=self)
        # `inline` puts other tensors in the place of the arguments.
        arguments = {each.op.name for each in function.graph.inputs}
        nodes = self.graph.node
        for place in reversed(range(len(nodes))):
            if nodes[place].name in arguments:
                del nodes[place]
            elif "_class" in nodes[place].attr:
                beside = nodes[place].attr["_class"].list.s
                beside[:] = [s for s in beside if s.decode().removeprefix("loc:@") not in arguments]

    def inline(self, arguments: Sequence[tf.Tensor], key: tf.Tensor) -> list[tf.Tensor]:
        """Adds its ops to the function that is being traced. Arguments and results are flat."""
        traced = self._function.graph
        names = [*(each.op.name for each in traced.inputs), _KEY]
        given = dict(zip(names, [*arguments, *self._function.captured_inputs, key], strict=True))
        outputs = [each.name.removesuffix(":0") for each in traced.outputs]
        used = {*outputs, *(name for node in self.graph.node for name in node.input)}
        inputs = {name: tf.convert_to_tensor(each) for name, each in given.items() if name in used}
        made = [each.name for each in traced.outputs if each.op.name not in given]
        found = iter(tf.graph_util.import_graph_def(self.graph, inputs, made, name="keyed") or ())
        results = [inputs[name] if name in given else next(found) for name in outputs]
        for result, original in zip(results, traced.outputs, strict=True):
            result.set_shape(original.shape)
        return results


def _generators_of(function: Any) -> Generators:
    states = {
        id(handle): (seed, variable.shape[0])
        for variable in function.variables
        if (seed := _tf_private.eager.seed_of_generator(variable))
        for handle in _tf_private.eager.handles_of(variable)
    }
    # Only which seeds are equal counts: a layer without one has another in each process.
    numbers: dict[tuple[int, ...], int] = {}
    generators = {}
    for handle, inner in function.graph.captures:
        if id(handle) in states:
            seed, size = states[id(handle)]
            generators[inner.op.name] = numbers.setdefault(seed, len(numbers)), size
    return generators
