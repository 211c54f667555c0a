"""Finds the Python functions that a dataset calls, and digests each."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import _native, _tf_private
from tf_databuf.snapshots.keys import named_values
from tf_databuf.snapshots.keys.values import digest_function

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def code_attributes(
    dataset: tf.data.Dataset,
    extra_functions: Sequence[tf.types.experimental.ConcreteFunction],
    row_spec: Any,
) -> dict[str, Any]:
    """The `code` and the `python_values` of a snapshot op that stores rows of `row_spec`."""
    named: list[named_values.NamedValues] = []
    code = code_digests(dataset, extra_functions, named)
    code[1] = _spec_digest(row_spec)
    return {"code": code, "python_values": json.dumps(named_values.stored(named))}


def attributes_of_recipe(token: str, recipe: Any) -> dict[str, Any]:
    """The same for rows that Python makes outside any pipeline, from the values in `recipe`."""
    named = named_values.NamedValues()
    code = ["element_spec", "", token, " ".join(digest_function(recipe, named))]
    return {"code": code, "python_values": json.dumps(named_values.stored([named]))}


def code_digests(
    dataset: tf.data.Dataset,
    extra_functions: Sequence[tf.types.experimental.ConcreteFunction] = (),
    named: list[named_values.NamedValues] | None = None,
) -> list[str]:
    """The `code` of a snapshot op: pairs of a token and "digest name", flattened.

    The first pair is for the element spec, since the graph knows the columns but not their nesting.
    `named` gets the values of each function.

    Raises:
        ValueError: a function uses a value that has no digest.
    """
    tokens = _tokens_behind(_tf_private.datasets.variant_of(dataset))
    for function in extra_functions:
        tokens |= _tokens_in(function.function_def.node_def, function.graph, set())
        for captured in function.captured_inputs:
            tokens |= _tokens_behind(captured)

    pairs = ["element_spec", _spec_digest(dataset.element_spec)]
    for token in sorted(tokens):
        if (function := _tf_private.graphs.python_function(token)) is not None:
            values = named_values.NamedValues()
            pairs += [token, " ".join(digest_function(function, values))]
            if named is not None:
                named.append(values)
    return pairs


def _spec_digest(spec: Any) -> str:
    return hashlib.sha256(repr(_outline(spec)).encode()).hexdigest()[:32]


def _outline(spec: Any) -> object:
    if isinstance(spec, tf.TensorSpec):
        return spec.dtype.name, None if spec.shape.rank is None else spec.shape.as_list()
    if isinstance(spec, tf.TypeSpec):
        return repr(spec)
    if isinstance(spec, Mapping):
        return {key: _outline(spec[key]) for key in sorted(spec)}
    parts = spec if isinstance(spec, tuple | list) else tf.nest.flatten(spec)
    if len(parts) == 1 and parts[0] is spec:
        return type(spec).__name__
    return type(spec).__name__, getattr(spec, "_fields", ()), [_outline(part) for part in parts]


def _tokens_behind(tensor: tf.Tensor) -> set[str]:
    """The tokens in the datasets that `tensor` holds, or will hold when its graph runs."""
    tokens: set[str] = set()
    functions: set[str] = set()
    pending, seen = [tensor], set()
    while pending:
        tensor = pending.pop()
        if tensor.dtype != tf.variant or tensor.ref() in seen:
            continue
        seen.add(tensor.ref())
        if not tf.is_symbolic_tensor(tensor):
            with tf.init_scope():
                found = _native.load_ops().databuf_python_tokens(tensor)
            tokens.update(token.decode() for token in found.numpy())
        elif tensor.op.type == "Placeholder":
            captures = getattr(tensor.graph, "captures", ())
            pending += [outer for outer, inner in captures if inner is tensor]
        elif not (tensor.op.type == "DatabufSnapshotDataset" and tensor.op.get_attr("key")):
            tokens |= _tokens_in([tensor.op.node_def], tensor.graph, functions)
            pending += tensor.op.inputs
    return tokens


def _tokens_in(nodes: Sequence[Any], graph: tf.Graph, seen: set[str]) -> set[str]:
    """The tokens of `nodes` and of the functions they call, other than those `seen`."""
    tokens, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if node.op in _PYTHON_OPS:
            tokens.add(node.attr["token"].s.decode())
        for name in set(_callees(node)) - seen:
            seen.add(name)
            if (function := _tf_private.graphs.function_def(graph, name)) is not None:
                pending += function.node_def
    return tokens


def _callees(node: Any) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        yield value.func.name
        yield from (function.name for function in value.list.func)
