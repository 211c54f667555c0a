"""Graphs, the Python functions in them, and AutoGraph."""

import weakref
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core import config, function_wrappers
from tensorflow.python.autograph.operators import control_flow
from tensorflow.python.data.ops import structured_function
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import lookup_ops, script_ops

# As with TensorFlow's own, AutoGraph leaves this code alone when a traced function calls it.
config.CONVERSION_RULES += tuple(
    config.DoNotConvert(f"tf_databuf.{part}")
    for part in (
        "buckets",
        "buffers",
        "pipelines",
        "randomness",
        "sequences",
        "snapshots",
        "tables",
    )
)

FunctionScope = function_wrappers.FunctionScope
LookupInterface = lookup_ops.LookupInterface


def op_definition(name: str) -> Any:
    """The OpDef, or None where `name` is a function's."""
    return op_def_registry.get(name)


def eager_function_graph(name: str) -> tf.compat.v1.GraphDef:
    """A graph whose library has the function that has just run, and those that it calls."""
    graph, names = tf.compat.v1.GraphDef(), [name]
    for each in names:
        if context.context().has_function(each):
            graph.library.function.append(context.get_function_def(each))
            for node in graph.library.function[-1].node_def:
                attributes = node.attr.values()
                called = [f.name for a in attributes for f in (a.func, *a.list.func)]
                names += {*called, node.op} - {*names, ""}
    return graph


def register_functions(graph: tf.compat.v1.GraphDef, owner: object) -> None:
    """Lets ops call those of its functions that no trace has made, while `owner` lives."""
    runtime = context.context()
    runtime.ensure_initialized()
    for function in graph.library.function:
        if not runtime.has_function(name := function.signature.name):
            runtime.add_function_def(function)
            weakref.finalize(owner, runtime.remove_function, name).atexit = False


def python_function(token: str) -> Any:
    """What a py_function or numpy_function op with this token calls, or None if it is gone."""
    return script_ops._py_funcs.get(token)


def token_called_by(frame: FrameType) -> str | None:
    """The token of the Python function that an op calls through this frame, if it is such a one."""
    is_call = frame.f_code is script_ops.FuncRegistry.__call__.__code__
    return frame.f_locals["token"] if is_call else None


def session_call(
    session: tf.compat.v1.Session, feeds: list[tf.Tensor], op: tf.Operation, options: bytes
) -> Callable[[Iterable[Any]], list[Any]]:
    """Runs `op`, which the session knows, on an array for each feed, and gives its outputs.

    `Session.run` spends as long in Python as a call to a server takes.
    """
    from tensorflow.python.client import pywrap_tf_session

    inputs, outputs = ([each._as_tf_output() for each in side] for side in (feeds, op.outputs))

    def call(arrays: Iterable[Any]) -> list[Any]:
        fed = dict(zip(inputs, arrays, strict=True))
        buffer = pywrap_tf_session.TF_NewBufferFromString(options)
        try:
            return session._call_tf_sessionrun(buffer, fed, outputs, [op._c_op], None)
        finally:
            pywrap_tf_session.TF_DeleteBuffer(buffer)

    return call


def user_part(value: object) -> Any:
    """The user's callable in one of TensorFlow's holders, or None if `value` is no such holder."""
    if isinstance(value, script_ops.EagerFunc | structured_function.StructuredFunctionWrapper):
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


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function as tf.data would call it: through AutoGraph, unless that is off."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def loop_like_an_iterator(kind: type) -> None:
    """Has AutoGraph turn `for` over a `kind` into a graph loop on its `get_next_as_optional`."""
    control_flow.for_loop_registry.register(kind, control_flow._tf_iterator_for_stmt)
