"""Changes to one argument of a valid call, derived from the op's definition.

Each is `(label, value, wrong)`. One that is not `wrong` is an extreme that some ops rightly take.
"""

import functools
import math

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

from tests.ops import calls

INTEGERS = (-(2**63), -2, 0, 2**40, 2**63 - 1)
FLOATS = (math.nan, math.inf, -1.0, 0.0)
STRINGS = (b"", b"\xff\0", b"{}", b"x" * 5000)
SHAPES = (None, [None], [0], [3, 3], [2**40], [2**31, 2**31], [1] * 254)


def as_tensors(definition, arguments):
    """The arguments with tensors for inputs."""
    arguments = dict(arguments)
    for arg in definition.input_arg:
        convert = functools.partial(tf.convert_to_tensor, dtype=arg.type or None)
        value = arguments[arg.name]
        arguments[arg.name] = list(map(convert, value)) if _is_list(arg) else convert(value)
    return arguments


def mistakes(definition, arguments):
    """Yields `(argument, label, value, wrong)`."""
    inferred = set()
    for arg in definition.input_arg:
        inferred |= {arg.type_attr, arg.type_list_attr, arg.number_attr}
        value = arguments[arg.name]
        changes = (
            _of_list(value, _of_tensor, tf.constant(1)) if _is_list(arg) else _of_tensor(value)
        )
        yield from ((arg.name, *change) for change in changes)
    for attr in definition.attr:
        if attr.name not in inferred:
            changes = _of_attribute(attr.type, arguments.get(attr.name))
            yield from ((attr.name, *change) for change in changes)


def _is_list(arg):
    return bool(arg.type_list_attr or arg.number_attr)


def _of_list(values, of_item, filler):
    yield "one more", [*values, values[-1] if values else filler], True
    if values:
        yield "one fewer", values[:-1], True
    for index, item in enumerate(values):
        for label, value, wrong in of_item(item):
            yield f"[{index}] {label}", [*values[:index], value, *values[index + 1 :]], wrong


def _of_attribute(kind, value):
    if kind == "list(func)":
        for label, function in _functions().items():
            yield label, [function], True
        yield "two", [function] * 2, True
    elif kind.startswith("list("):
        item = kind[len("list(") : -1]
        filler = {"int": 0, "string": "x"}.get(item)
        yield from _of_list(value or [], functools.partial(_of_attribute, item), filler)
    elif kind == "type":
        yield from ((dtype.name, dtype, True) for dtype in (tf.half, tf.resource, tf.variant))
    else:
        extremes = {"int": INTEGERS, "float": FLOATS, "string": STRINGS, "shape": SHAPES}
        for extreme in (False, True) if kind == "bool" else extremes[kind]:
            yield f"= {extreme!s:.30}", extreme, False


def _of_tensor(tensor):
    shape = tensor.shape.as_list()
    yield "rank + 1", tf.reshape(tensor, [*shape, 1]), True
    yield "rank 200", tf.reshape(tensor, [1] * (200 - len(shape)) + shape), True
    if shape:
        yield "rank - 1", tensor[0], True
        yield "empty", tensor[:0], True
        yield "twice as long", tf.concat([tensor, tensor], 0), True
    else:
        yield "empty", tf.reshape(tensor, [1])[:0], True
        yield "two", tf.stack([tensor, tensor]), True
    if len(shape) > 1:
        yield "no columns", tensor[:, :0], True
        yield "twice as wide", tf.concat([tensor, tensor], 1), True
    for dtype in {tf.half, tf.string, tf.resource, tf.variant} - {tensor.dtype}:
        yield f"of {dtype.name}", _blank(dtype, shape), True

    if tensor.dtype in (tf.resource, tf.variant):
        yield "blank", _blank(tensor.dtype, []), True
        others = _resources() if tensor.dtype == tf.resource else _variants()
        yield from ((label, other, True) for label, (other, _) in others.items())
        if tensor.dtype == tf.resource:
            yield "a barrier", calls.barrier(closed=True), True
            yield "a buffer", calls.buffer(), True
        return
    dtype = tensor.dtype
    if dtype.is_integer:
        extremes = {min(max(value, dtype.min), dtype.max) for value in INTEGERS}
    else:
        extremes = FLOATS if dtype.is_floating else STRINGS if dtype == tf.string else (False, True)
    for extreme in extremes:
        filled = np.full(shape, None, object)
        filled[...] = extreme
        yield f"= {extreme!s:.30}", tf.constant(filled.tolist(), dtype), False


def _blank(dtype, shape):
    """Default-constructed values: for a handle, one that points at nothing."""
    proto = tensor_pb2.TensorProto(
        dtype=dtype.as_datatype_enum, tensor_shape=tf.TensorShape(shape).as_proto()
    )
    return tf.io.parse_tensor(proto.SerializeToString(), dtype)


@functools.cache
def _resources():
    """Handles, each with what keeps it alive."""
    variable = tf.Variable(0)
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    deleted = calls.barrier(anonymous=False, shared_name="deleted")
    tf.raw_ops.DestroyResourceOp(resource=deleted)
    return {
        "a variable": (variable.handle, variable),
        "a table": (table.resource_handle, table),
        "a deleted barrier": (deleted, None),
        "a dead barrier": (_copy(calls.barrier()), None),
        "a dead buffer": (_copy(calls.buffer()), None),
    }


def _copy(handle):
    """A handle that has been through bytes doesn't keep its resource alive."""
    return tf.io.parse_tensor(tf.io.serialize_tensor(handle), tf.resource)


@functools.cache
def _variants():
    dataset = tf.data.Dataset.from_tensors(("a", 1.0))
    return {
        "a list": (tf.raw_ops.TensorListFromTensor(tensor=[1], element_shape=-1), None),
        "an optional": (tf.raw_ops.OptionalNone(), None),
        "another dataset": (tf.data.experimental.to_variant(dataset), dataset),
    }


@functools.cache
def _functions():
    """None of them is a `reader_func` or a `shard_func`."""
    row = [tf.TensorSpec([None], tf.int64)]
    place = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)]
    functions = {
        "of nothing": (lambda: tf.constant(0, tf.int64), []),
        "from a row to nothing": (lambda row: (), row),
        "from a row to a vector": (lambda row: tf.concat([row, row], 0), row),
        "from a row to a string": (lambda row: tf.constant("a"), row),
        "from a folder to nothing": (lambda folder, shards: (), place),
        "from a folder to a number": (lambda folder, shards: shards, place),
        "from a folder to an optional": (lambda folder, shards: tf.raw_ops.OptionalNone(), place),
    }
    traced = {
        label: tf.function(function, autograph=False).get_concrete_function(*specs)
        for label, (function, specs) in functions.items()
    }
    for function in traced.values():
        function.add_to_graph()
    return traced
