"""Element specs as the JSON in snapshot.metadata.

No class is imported to read one back. A named tuple returns as a new one with the same fields, and
any other class of the user's as a tuple of its components.
"""

import collections
import operator
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private, checks

MAX_DEPTH = 50

_FORMAT_VERSION = 1


def encode(spec: Any) -> dict[str, Any]:
    return {"version": _FORMAT_VERSION, **_encode(spec, depth=0)}


def decode(json: Any, folder: str) -> Any:
    """The spec that `encode` gave `json` for. `folder` names its snapshot in errors."""
    what = f"Snapshot {folder}: the element_spec in snapshot.metadata"
    checks.format_version(
        what, json.get("version") if isinstance(json, dict) else None, _FORMAT_VERSION
    )
    try:
        spec = _decode(json)
        _tf_private.specs.data_nest.flatten(spec)  # It has to be able to sort each dict's keys.
        return spec
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        message = f"{what} is invalid. Delete the snapshot to have it written again."
        raise tf.errors.DataLossError(None, None, message) from error


def _encode(spec: Any, depth: int) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise ValueError(f"A snapshot's elements can nest at most {MAX_DEPTH} levels deep.")

    def items(kind: str, children: Any, **members: Any) -> dict[str, Any]:
        return {"type": kind, "items": [_encode(child, depth + 1) for child in children], **members}

    if isinstance(spec, Mapping):
        keys = sorted(spec)
        return items("dict", (spec[key] for key in keys), keys=[_encode_key(key) for key in keys])
    if isinstance(spec, tuple) and hasattr(spec, "_fields"):
        return items("namedtuple", spec, name=type(spec).__name__, keys=list(spec._fields))
    if isinstance(spec, tuple):
        return items("tuple", spec)
    if _tf_private.specs.data_nest.is_nested(spec):
        return items("tuple", _tf_private.specs.data_nest.flatten(spec))
    if isinstance(spec, tf.data.DatasetSpec):
        raise TypeError(
            "A snapshot cannot store datasets as elements, such as window() makes. Turn each into "
            "a tensor first: flat_map(lambda window: window.batch(size))."
        )
    if isinstance(spec, tf.OptionalSpec):
        return items("optional", [_tf_private.specs.optional_contents(spec)])
    if isinstance(spec, _tf_private.specs.NoneSpec):
        return {"type": "none"}
    if isinstance(spec, tf.TensorSpec):
        if spec.dtype == tf.resource:
            raise TypeError("A snapshot cannot store resources. Read the variable's value instead.")
        return _leaf("tensor", spec)
    if isinstance(spec, tf.SparseTensorSpec):
        return _leaf("sparse", spec)
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = spec.row_splits_dtype.name
        return {**_leaf("ragged", spec), "ragged_rank": spec.ragged_rank, "splits_dtype": splits}
    return items("tuple", _tf_private.specs.component_specs(spec))


def _decode(json: dict[str, Any]) -> Any:
    kind = json["type"]
    items = [_decode(item) for item in json.get("items", ())]
    if kind == "dict":
        return dict(zip(map(_decode_key, json["keys"]), items, strict=True))
    if kind == "namedtuple":
        return named_tuple(json["name"], json["keys"], items)
    if kind == "tuple":
        return tuple(items)
    if kind == "optional":
        return tf.OptionalSpec(*items)
    if kind == "none":
        return _tf_private.specs.NoneSpec()
    shape, dtype = json["shape"], tf.as_dtype(json["dtype"])
    if kind == "ragged":
        return tf.RaggedTensorSpec(shape, dtype, json["ragged_rank"], json["splits_dtype"])
    return {"tensor": tf.TensorSpec, "sparse": tf.SparseTensorSpec}[kind](shape, dtype)


def named_tuple(name: str, fields: list[str], values: list[Any]) -> tuple[Any, ...]:
    make: Any = collections.namedtuple
    kind = make(name if name.isidentifier() else "Row", fields, rename=True)
    kind.__reduce__ = lambda row: (named_tuple, (name, fields, list(row)))  # No module has it.
    return kind(*values)


def _leaf(kind: str, spec: Any) -> dict[str, Any]:
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    return {"type": kind, "dtype": spec.dtype.name, "shape": shape}


def _encode_key(key: Any) -> Any:
    if isinstance(key, str | float | None):
        return key
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    if isinstance(key, tuple):
        return [_encode_key(part) for part in key]
    return operator.index(key) if hasattr(key, "__index__") else str(key)


def _decode_key(json: Any) -> Any:
    if isinstance(json, dict):
        return bytes.fromhex(json["bytes"])
    return tuple(map(_decode_key, json)) if isinstance(json, list) else json
