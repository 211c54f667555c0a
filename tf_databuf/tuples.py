"""Builds the tuples of a nest anew. The loader's workers use it, so it imports no TensorFlow."""

from collections.abc import Iterable, Sequence
from typing import Any


def tuple_like(original: Sequence[Any], children: Iterable[Any]) -> tuple[Any, ...]:
    """A named tuple keeps its type. Any other sequence becomes a plain tuple."""
    kind: Any = type(original)
    return kind(*children) if hasattr(original, "_fields") else tuple(children)
