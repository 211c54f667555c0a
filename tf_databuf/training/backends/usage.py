"""What a step runs and which variables it uses, whether it is traced or runs eagerly."""

import dataclasses
import gc
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import verdicts


@dataclasses.dataclass
class Usage:
    """The ops and variables of a step.

    Attributes:
        graph: its ops. Of an eager step, just a node for each kind of op that ran.
        variables: in the order of first use, which is the same in every process.
        resources: the handles of the tables, buffers and iterators that it uses.
    """

    graph: tf.compat.v1.GraphDef = dataclasses.field(default_factory=tf.compat.v1.GraphDef)
    variables: list[tf.Variable] = dataclasses.field(default_factory=list)
    resources: list[tf.Tensor] = dataclasses.field(default_factory=list)


def of_function(function: Any, graph: tf.compat.v1.GraphDef) -> Usage:
    """That of a concrete function, which runs as `graph`."""
    return _usage(graph, function.captured_inputs, function.variables)


class Watch:
    """Notes what functions do while they run, in whichever thread. Untaken branches stay unseen."""

    def __init__(self) -> None:
        self._ops: set[str] = set()
        self._handles: dict[int, tf.Tensor] = {}
        self._functions: dict[str, tf.compat.v1.GraphDef] = {}
        self._lock = threading.Lock()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*arguments: Any) -> Any:
            with _tf_private.eager.watching_ops(self._note):
                return function(*arguments)

        return watched

    def has_drawn(self) -> bool:
        """Whether a stateful random op has run eagerly."""
        return any(map(_is_random, self._ops))

    def usage(self) -> Usage:
        """It leaves out the random ops that ran eagerly, which `EagerDraws` makes exact."""
        graph = tf.compat.v1.GraphDef()
        for op in sorted(op for op in self._ops if not _is_random(op)):
            graph.node.add(name=op, op=op)
        for each in self._functions.values():
            graph.library.MergeFrom(each.library)
        # A handle doesn't know its variable, which may be anywhere: in a closure, or in a module.
        kinds = {kind: issubclass(kind, tf.Variable) for kind in set(map(type, gc.get_objects()))}
        everywhere = [each for each in gc.get_objects() if kinds.get(type(each))]
        return _usage(graph, list(self._handles.values()), everywhere)

    def _note(self, op: str, inputs: Sequence[Any]) -> None:
        with self._lock:
            if _tf_private.graphs.op_definition(op) is not None:
                if op not in self._ops and not _is_building():
                    self._ops.add(op)
            elif op not in self._functions:
                self._functions[op] = _tf_private.graphs.eager_function_graph(op)
            for each in inputs:
                if isinstance(each, tf.Tensor) and each.dtype == tf.resource:
                    self._handles.setdefault(id(each), each)


def _is_random(op: str) -> bool:
    return verdicts.of_op(op) is verdicts.Verdict.RANDOM


def _is_building() -> bool:
    """Whether a layer is making its weights. A trace leaves that out too."""
    return any(
        frame.f_code.co_name == "build" and isinstance(frame.f_locals.get("self"), keras.Layer)
        for frame, _ in traceback.walk_stack(None)
    )


def _usage(
    graph: tf.compat.v1.GraphDef, inputs: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
) -> Usage:
    owners: dict[int, tf.Variable] = {}
    # A distributed variable comes last, and so stands for its copies.
    for variable in sorted(variables, key=lambda each: len(_tf_private.eager.handles_of(each))):
        owners.update((id(handle), variable) for handle in _tf_private.eager.handles_of(variable))
    handles = [each for each in inputs if each.dtype == tf.resource]
    used = [owners[id(handle)] for handle in handles if id(handle) in owners]
    return Usage(graph, used, [handle for handle in handles if id(handle) not in owners])
