"""How the leaves of an element map to a snapshot's columns."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.snapshots import spec_json

nest = _tf_private.specs.data_nest

ONLY_COLUMN = "value"  # What a row that is no nest is called where it needs a name.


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

    @property
    def is_regular(self) -> bool:
        """Whether any rows of it make one dense or ragged tensor, without padding."""
        is_tensor = isinstance(self.spec, tf.TensorSpec | tf.RaggedTensorSpec)
        return is_tensor and self.spec.shape.rank is not None and self.spec.dtype != tf.variant

    @property
    def dtype_text(self) -> str:
        dtype = getattr(self.spec, "dtype", None)
        return dtype.name if isinstance(dtype, tf.DType) else type(self.spec).__name__

    @property
    def shape_text(self) -> str:
        shape = getattr(self.spec, "shape", None)
        if not isinstance(shape, tf.TensorShape) or shape.rank is None:
            return "[...]"
        return f"[{','.join('?' if size is None else str(size) for size in shape)}]"

    def batched_spec(self, size: int | None) -> tf.TypeSpec:
        if not _tf_private.specs.is_batchable(self.spec):
            raise TypeError(
                f'Column "{self.name}" has the spec {self.spec}, which tf.data cannot '
                "batch. Read single rows, or leave it out of `columns`."
            )
        return _tf_private.specs.batched_spec(self.spec, size)


def leaves_of(element_spec: Any) -> Any:
    """The same nest with a `Leaf` for each spec."""
    leaves, first = [], 0
    for path, spec in zip(_paths(element_spec), nest.flatten(element_spec), strict=True):
        count = len(_tf_private.specs.component_specs(spec))
        leaves.append(Leaf("/".join(map(str, path)), spec, range(first, first + count)))
        first += count
    return nest.pack_sequence_as(element_spec, leaves)


def op_attributes(element_spec: Any) -> dict[str, Any]:
    """The `column_names` and `column_shapes` of an op that writes."""
    leaves = nest.flatten(leaves_of(element_spec))
    return {
        "column_names": [leaf.name for leaf in leaves for _ in leaf.columns],
        "column_shapes": [part.shape for part in _tf_private.specs.component_specs(element_spec)],
    }


def typed_op_attributes(element_spec: Any) -> dict[str, Any]:
    """Those and `column_types`, for an op that has no input to tell them."""
    dtypes = [part.dtype for part in _tf_private.specs.component_specs(element_spec)]
    return {**op_attributes(element_spec), "column_types": dtypes}


def names_in(columns: Any) -> tuple[str, ...]:
    """One name or several, as the names of leaves spell them."""
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        return (str(columns),)
    names = map(str, columns)
    if isinstance(columns, set | frozenset):  # Its order differs from one process to the next.
        return tuple(sorted(names))
    return tuple(names)


def select(leaves: Any, columns: Any) -> Any:
    """The part of a nest of leaves that lies at or below the names in `columns`."""
    names = names_in(columns)
    wanted, found = set(names), set()

    def prune(node: Any) -> Any:
        """None if nothing is left."""
        if isinstance(node, Leaf):
            covering = wanted & set(itertools.accumulate(node.name.split("/"), "{}/{}".format))
            found.update(covering)
            return node if covering else None
        pruned = ((key, prune(child)) for key, child in children_of(node))
        kept = {key: child for key, child in pruned if child is not None}
        if not kept or isinstance(node, Mapping):
            return kept or None
        if hasattr(node, "_fields"):
            return spec_json.named_tuple(type(node).__name__, list(kept), list(kept.values()))
        return tuple(kept.values())

    selected = prune(leaves)
    if (missing := [name for name in names if name not in found]) or not names:
        raise unknown_error(leaves, missing)
    if type(leaves) is tuple and not isinstance(columns, set | frozenset):
        _warn_unless_in_order([int(name.partition("/")[0]) for name in names])
    return selected


def unknown_error(leaves: Any, missing: list[str]) -> ValueError:
    message = (
        f"The snapshot has the columns {[leaf.name for leaf in nest.flatten(leaves)]}, "
        f"but {missing or 'no columns'} were asked for."
    )
    if type(leaves) is tuple and any(not name[:1].isdigit() for name in missing):
        message += (
            " A tuple's columns go by their positions. If select_columns made it, do what needs "
            "their names before that call."
        )
    return ValueError(message)


def _warn_unless_in_order(positions: list[int]) -> None:
    if positions != sorted(positions):
        warnings.warn(
            f"columns names the positions {positions}, but a tuple's columns come in the order in "
            "which they are stored. Name them in that order, or use select_columns().",
            stacklevel=2,
        )


def children_of(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        return sorted(node.items(), key=lambda item: item[0])
    if hasattr(node, "_fields"):
        return zip(node._fields, node, strict=True)
    return enumerate(node if isinstance(node, tuple) else nest.flatten(node))


def _paths(node: Any) -> Iterator[tuple[Any, ...]]:
    if not nest.is_nested(node):
        yield ()
        return
    for key, child in children_of(node):
        yield from ((key, *path) for path in _paths(child))
