"""How the leaves of an element map to a snapshot's columns."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.snapshots import spec_json

nest = _tf_private.data_nest


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One spec of an element. None has no column, and an extension type may have several."""

    name: str  # The keys, fields and positions that lead to it, joined by "/".
    spec: tf.TypeSpec
    columns: range

    @property
    def varies(self) -> bool:
        """Whether it is a plain tensor whose shape differs from row to row."""
        return isinstance(self.spec, tf.TensorSpec) and not self.spec.shape.is_fully_defined()


def leaves_of(element_spec: Any) -> Any:
    """The same nest with a `Leaf` for each spec."""
    leaves, first = [], 0
    for path, spec in zip(_paths(element_spec), nest.flatten(element_spec), strict=True):
        count = len(_tf_private.component_specs(spec))
        leaves.append(Leaf("/".join(map(str, path)), spec, range(first, first + count)))
        first += count
    return nest.pack_sequence_as(element_spec, leaves)


def select(leaves: Any, names: Iterable[str | int] | str | int) -> Any:
    """The part of a nest of leaves that lies at or below `names`."""
    wanted = [str(name) for name in ([names] if isinstance(names, str | int) else names)]

    def covers(name: str, leaf: Leaf) -> bool:
        return leaf.name == name or leaf.name.startswith(f"{name}/")

    def holds_wanted(node: Any) -> bool:
        return any(covers(name, leaf) for leaf in nest.flatten(node) for name in wanted)

    def prune(node: Any) -> Any:
        if isinstance(node, Leaf):
            return node
        kept = {key: prune(child) for key, child in _children(node) if holds_wanted(child)}
        if isinstance(node, Mapping):
            return kept
        if hasattr(node, "_fields"):
            return spec_json.named_tuple(type(node).__name__, list(kept), list(kept.values()))
        return tuple(kept.values())

    available = nest.flatten(leaves)
    missing = [name for name in wanted if not any(covers(name, leaf) for leaf in available)]
    if missing or not wanted:
        raise ValueError(
            f"The snapshot has the columns {[leaf.name for leaf in available]}, "
            f"but {missing or 'no columns'} were asked for."
        )
    return prune(leaves)


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        return sorted(node.items(), key=lambda item: item[0])
    if hasattr(node, "_fields"):
        return zip(node._fields, node, strict=True)
    return enumerate(node if isinstance(node, tuple) else nest.flatten(node))


def _paths(node: Any) -> Iterator[tuple[Any, ...]]:
    if not nest.is_nested(node):
        yield ()
        return
    for key, child in _children(node):
        yield from ((key, *path) for path in _paths(child))
