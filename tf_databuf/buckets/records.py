"""JSON objects that say what they are, and in which version of the format."""

import json
from collections.abc import Mapping
from typing import Any

from tf_databuf.checks import format_version

# Of everything that `tdb.buckets` stores, shards included.
FORMAT_VERSION = 1


def dumps(kind: str, fields: Mapping[str, Any]) -> str:
    return json.dumps(
        {"kind": kind, "format_version": FORMAT_VERSION, **fields}, ensure_ascii=False, indent=1
    )


def loads(
    kind: str, text: str | bytes, origin: object, types: Mapping[str, type]
) -> dict[str, Any]:
    """The fields that `types` names. Errors begin with `origin`."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("kind") != kind:
        raise ValueError(f"{origin} holds no {kind}, or is damaged.")
    format_version(origin, fields.get("format_version"), FORMAT_VERSION)
    for name, expected in types.items():
        if not isinstance(fields.get(name), expected):
            raise ValueError(f"{origin} is damaged: {name!r} is missing or of the wrong type.")
    return {name: fields[name] for name in types}
