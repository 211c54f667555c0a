"""A nest as JSON that refers to its arrays by number, and the way back, without pickle.

No class is imported to read one. A named tuple or a node that is registered with JAX is made
after the one at its place in a nest that the program gives.
"""

import base64
import collections
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_databuf.training.nests import arrays
from tf_databuf.training.nests.arrays import Header

_MAX_DEPTH = 100
_SCALARS = (type(None), bool, int, float, str)
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)}


class _Node(NamedTuple):
    """`make` is for one that its kind's name alone cannot make."""

    children: dict[Any, Any]
    make: Callable[[list[Any]], Any] | None = None


def encode(value: Any, place: str, found: list[tuple[Any, Header]], depth: int = 0) -> Any:
    """Appends the arrays to `found`. `place` names the value in errors."""
    if type(value) in _SCALARS:
        return value
    if type(value) is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if type(value) is complex:
        return {"complex": [value.real, value.imag]}
    if arrays.library_of(value):
        if fault := arrays.fault_of(value):
            raise TypeError(f"Checkpointer cannot save {place}, which is {fault}.")
        found.append((value, header := arrays.header_of(value)))
        return {"array": len(found) - 1, "header": header._asdict()}
    if (node := _node_of(value)) is None:
        raise TypeError(
            f"Checkpointer cannot save {place}, which is a {type(value).__name__}. A state may "
            "hold arrays of NumPy, JAX and PyTorch, numbers, strings, bytes and None, in dicts, "
            "lists, tuples and JAX's pytrees. An object with a state of its own is an argument of "
            "the Checkpointer."
        )
    if depth == _MAX_DEPTH:
        raise ValueError(f"Checkpointer: {place[:80]}... is nested over {_MAX_DEPTH} deep.")

    def inner(child: Any, step: str) -> Any:
        return encode(child, place + step, found, depth + 1)

    code: dict[str, Any] = {"class" if node.make else "kind": type(value).__name__}
    code["items"] = [
        [inner(key, "'s key"), inner(child, _step(node, key))]
        for key, child in node.children.items()
    ]
    if type(value) is collections.deque:
        code["maxlen"] = value.maxlen
    if type(value) is collections.OrderedDict:  # PyTorch's modules note their versions there.
        code["attributes"] = inner(vars(value), ".__dict__")
    return code


class Decoder:
    """Makes nests of what `encode` gave. Where the program's differs, that is a ValueError.

    Args:
        data: the bytes of each array, by its number.
        is_strict: whether `like` has to have the same keys and shapes, and says where each array
            goes. Otherwise it is an object's present state, which may have yet to grow.
    """

    def __init__(self, data: Mapping[int, np.ndarray], *, is_strict: bool) -> None:
        self._data, self._is_strict = data, is_strict

    def decode(self, code: Any, like: Any, place: str) -> Any:
        if not isinstance(code, dict):
            return self._scalar(code, like, place)
        if "bytes" in code:
            return self._scalar(base64.b64decode(code["bytes"]), like, place)
        if "complex" in code:
            return self._scalar(complex(*code["complex"]), like, place)
        if "array" in code:
            return self._array(code["array"], Header(**code["header"]), like, place)
        return self._container(code, like, place)

    def _scalar(self, value: Any, like: Any, place: str) -> Any:
        if self._is_strict and not _takes_a_scalar(like):
            raise _mismatch(place, repr(value), like)
        return value

    def _array(self, number: int, header: Header, like: Any, place: str) -> Any:
        if not arrays.library_of(like):
            # A count often starts as a Python number, and becomes an array in the first step.
            fits = _is_open(like) or (not header.shape and _takes_a_scalar(like))
            fits |= not self._is_strict
        elif self._is_strict:
            fits = arrays.header_of(like).type_text == header.type_text
        else:  # PyTorch would cast it without a word.
            now = arrays.header_of(like)
            fits = not now.shape or now.shape != header.shape or now.dtype == header.dtype
        if not fits:
            raise _mismatch(place, header.type_text, like)
        # `load_state_dict` moves tensors itself, and a second copy might not fit their device.
        places_it = self._is_strict or arrays.library_of(like) == header.library == "jax"
        return arrays.rebuild(self._data[number], header, like if places_it else None)

    def _container(self, code: dict[str, Any], like: Any, place: str) -> Any:
        saved = {self.decode(key, None, place): child for key, child in code["items"]}
        name, given = code.get("kind") or code["class"], _node_of(like)
        if "class" in code or (self._is_strict and not _is_open(like)):
            if given is None or (type(like).__name__ if given.make else None) != code.get("class"):
                raise _mismatch(place, f"a {name}", like)
            if given.children.keys() != saved.keys():
                raise ValueError(_difference(place, list(saved), list(given.children)))
        node = given or _Node({})
        children = {
            key: self.decode(child, node.children.get(key), place + _step(node, key))
            for key, child in saved.items()
        }
        if "class" in code and node.make:
            return node.make([children[key] for key in node.children])
        if name == "deque":
            return collections.deque(children.values(), code["maxlen"])
        if name == "defaultdict":
            return collections.defaultdict(getattr(like, "default_factory", None), children)
        if name in _SEQUENCES:
            return _SEQUENCES[name](children.values())
        mapping = _MAPPINGS[name](children)
        if "attributes" in code:
            vars(mapping).update(self.decode(code["attributes"], None, place))
        return mapping


def _node_of(value: Any) -> _Node | None:
    """None for a leaf."""
    if type(value) in _MAPPINGS.values():
        return _Node(dict(value))
    if type(value) in _SEQUENCES.values():
        return _Node(dict(enumerate(value)))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = {f".{name}": child for name, child in zip(value._fields, value, strict=True)}
        return _Node(fields, lambda children: type(value)(*children))
    if value is not None and (jax := sys.modules.get("jax")):
        trees = jax.tree_util
        pairs, tree = trees.tree_flatten_with_path(value, is_leaf=lambda each: each is not value)
        if all(path for path, _ in pairs):
            return _Node({trees.keystr(path): child for path, child in pairs}, tree.unflatten)
    return None


def _step(node: _Node, key: Any) -> str:
    return key if node.make else f"[{key!r}]"


def _is_open(like: Any) -> bool:
    """Whether it takes whatever was saved at its place."""
    return like is None or (type(like) in (*_MAPPINGS.values(), *_SEQUENCES.values()) and not like)


def _takes_a_scalar(like: Any) -> bool:
    return not like.shape if arrays.library_of(like) else _is_open(like) or not _node_of(like)


def _mismatch(place: str, saved: str, like: Any) -> ValueError:
    now = f"a {type(like).__name__}" if like is not None else "missing"
    if arrays.library_of(like):
        now = arrays.header_of(like).type_text
    return ValueError(f"{place} was saved as {saved}, but is {now} here.")


def _difference(place: str, saved: list[Any], given: list[Any]) -> str:
    if extra := [key for key in given if key not in saved]:
        return f"{place} has {extra[:5]} here, but was saved without."
    return f"{place} was saved with {[key for key in saved if key not in given][:5]}, but lacks it."
