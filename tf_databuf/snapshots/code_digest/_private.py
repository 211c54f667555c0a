"""The private names of TensorFlow that code digests need."""

from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core.function_wrappers import FunctionScope
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.ops import script_ops
from tensorflow.python.ops.lookup_ops import LookupInterface

__all__ = ["FunctionScope", "LookupInterface"]


def python_function(token: str) -> Any:
    """What a py_function or numpy_function op with this token calls, or None if it is gone."""
    return script_ops._py_funcs.get(token)


def user_part(value: object) -> Any:
    """The user's callable in one of TensorFlow's holders, or None if `value` is no such holder."""
    if isinstance(value, script_ops.EagerFunc | StructuredFunctionWrapper):
        return value._func
    if isinstance(value, tf.data.Dataset._GeneratorState):
        return value._generator
    return None


def function_def(graph: tf.Graph, name: str) -> Any:
    """The FunctionDef called `name` in `graph` or a graph around it, or None."""
    while graph is not None:
        if (function := graph._get_function(name)) is not None:
            return function.cached_definition
        graph = getattr(graph, "outer_graph", None)
    return None


def layers_in(layer: Any) -> list[Any]:
    """A Keras layer and the layers inside it, at any depth."""
    return list(layer._flatten_layers())
