"""`tdb.concat`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.snapshots.columns import Leaf, leaves_of, nest
from tf_databuf.snapshots.stored import Snapshot, rows_of, view_of
from tf_databuf.tables import types
from tf_databuf.views import recipes
from tf_databuf.views.rows import Rows

_REPLACE = "Replace it in one of them with with_columns."


def concat(members: Iterable[Snapshot | paths.PathLike]) -> Snapshot:
    """A view of the rows of these snapshots, one after another. This is how to append.

    >>> days = [tdb.materialize({"x": x}, "snapshots") for x in ([1, 2], [3])]
    >>> tdb.concat(days)[:]["x"].numpy().tolist()
    [1, 2, 3]

    Args:
        members: snapshots, views, or the folders of snapshots. They have the same columns with the
            same dtypes. Where their shapes differ, the result's varies.

    Returns:
        A view with the `name` and the `metadata` of the first.
    """
    if isinstance(members, Snapshot | str | bytes | os.PathLike | Mapping):
        raise TypeError(f"concat takes a list of snapshots, not a {type(members).__name__}.")
    snapshots = [
        Snapshot(member) if isinstance(member, str | os.PathLike) else member for member in members
    ]
    if not snapshots:
        raise ValueError("concat needs at least one snapshot, to know the columns.")
    all_rows = {f"member {i}": rows_of(snapshot, "concat") for i, snapshot in enumerate(snapshots)}
    return view_of(joined(all_rows, _REPLACE), like=snapshots[0])


def joined(members: Mapping[str, Rows], remedy: str) -> Rows:
    """Keys are for messages. One of no rows has no say, since it may have guessed its dtypes."""
    members = {label: rows for label, rows in members.items() if len(rows)} or members
    return Rows(
        recipes.concatenated([rows.recipe for rows in members.values()]),
        common_spec({label: rows.spec for label, rows in members.items()}, remedy),
        common_types({label: rows.types for label, rows in members.items()}),
    )


def common_spec(specs: Mapping[str, Any], remedy: str = _REPLACE) -> Any:
    """The narrowest that holds the rows of all, nested as the first."""
    first, common = next(iter(specs.items()))
    last = common
    for label, spec in specs.items():
        if spec == last:
            continue
        ours, theirs = _by_name(common), _by_name(last := spec)
        if list(ours) != list(theirs):
            if not (odd := ours.keys() ^ theirs.keys()):
                raise ValueError(f"The columns of {first} and {label} are in another order.")
            has, lacks = (first, label) if min(odd) in ours else (label, first)
            raise ValueError(
                f'Column "{min(odd)}" is in {has} but not in {lacks}. Add it with with_columns, or '
                "leave it out with drop_columns."
            )
        widened = [_widened(ours[name], theirs[name], first, label, remedy) for name in ours]
        common = nest.pack_sequence_as(common, widened)
    return common


def common_types(notes: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Those of the first that has any for a column. Days must not meet microseconds."""
    distinct: dict[Any, str] = {}
    for label, each in notes.items():
        distinct.setdefault(frozenset(each.items()), label)
    common = first = next(iter(notes.values()))
    seen: dict[str, tuple[str, str]] = {}
    for label in distinct.values() if len(distinct) > 1 else ():
        for name, meaning in types.subtleties(notes[label]).items():
            if name not in seen and notes[label] is not first:
                common = types.by_column(notes[label]) | types.by_column(common)
            earlier, where = seen.setdefault(name, (meaning, label))
            if meaning != earlier:
                raise ValueError(
                    f'Column "{name}" holds {earlier} in {where}, but {meaning} in {label}. Store '
                    "them with one type."
                )
    return common


def _by_name(spec: Any) -> dict[str, Leaf]:
    return {leaf.name: leaf for leaf in nest.flatten(leaves_of(spec))}


def _widened(ours: Leaf, theirs: Leaf, first: str, label: str, remedy: str) -> tf.TypeSpec:
    spec = ours.spec.most_specific_common_supertype([theirs.spec])
    ranks = {getattr(getattr(leaf.spec, "shape", None), "rank", None) for leaf in (ours, theirs)}
    if spec is None or len(ranks - {None}) > 1:
        raise ValueError(
            f'Column "{ours.name}" is {_text(ours)} in {first}, but {_text(theirs)} in {label}. '
            + remedy
        )
    return spec


def _text(leaf: Leaf) -> str:
    is_dense = isinstance(leaf.spec, tf.TensorSpec)
    return leaf.dtype_text + leaf.shape_text if is_dense else repr(leaf.spec)
