"""`tdb.concat`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.snapshots.columns import Leaf, leaves_of, nest
from tf_databuf.snapshots.stored import Snapshot, rows_of, view_of
from tf_databuf.tables import types
from tf_databuf.views import recipes
from tf_databuf.views.rows import Rows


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
    all_rows = [rows_of(snapshot, "concat") for snapshot in snapshots]
    labels = [f"member {number}" for number in range(len(all_rows))]
    spec = common_spec([rows.spec for rows in all_rows], labels)
    check_meanings([rows.types for rows in all_rows], labels)
    recipe = recipes.concatenated([rows.recipe for rows in all_rows])
    return view_of(Rows(recipe, spec, all_rows[0].types), like=snapshots[0])


def common_spec(specs: Sequence[Any], labels: Sequence[str]) -> Any:
    """The narrowest that holds the rows of all, nested as the first. `labels` are for messages."""
    common = last = specs[0]
    for spec, label in zip(specs, labels, strict=True):
        if spec == last:
            continue
        ours, theirs = _by_name(common), _by_name(last := spec)
        if list(ours) != list(theirs):
            if not (odd := ours.keys() ^ theirs.keys()):
                raise ValueError(f"The columns of {labels[0]} and {label} are in another order.")
            has, lacks = (labels[0], label) if min(odd) in ours else (label, labels[0])
            raise ValueError(
                f'Column "{min(odd)}" is in {has} but not in {lacks}. Add it with with_columns, or '
                "leave it out with drop_columns."
            )
        widened = [_widened(ours[name], theirs[name], labels[0], label) for name in ours]
        common = nest.pack_sequence_as(common, widened)
    return common


def check_meanings(notes: Sequence[Mapping[str, str]], labels: Sequence[str]) -> None:
    """Integers that count days in one member must not count microseconds in another."""
    distinct = {frozenset(each.items()): label for each, label in zip(notes, labels, strict=True)}
    first: dict[str, tuple[str, str]] = {}
    for each, label in distinct.items() if len(distinct) > 1 else ():
        for name, meaning in types.meanings(dict(each)).items():
            earlier, where = first.setdefault(name, (meaning, label))
            if meaning != earlier:
                raise ValueError(
                    f'Column "{name}" holds {earlier} in {where}, but {meaning} in {label}. Store '
                    "them with one type."
                )


def _by_name(spec: Any) -> dict[str, Leaf]:
    return {leaf.name: leaf for leaf in nest.flatten(leaves_of(spec))}


def _widened(ours: Leaf, theirs: Leaf, first: str, label: str) -> tf.TypeSpec:
    spec = ours.spec.most_specific_common_supertype([theirs.spec])
    ranks = {getattr(getattr(leaf.spec, "shape", None), "rank", None) for leaf in (ours, theirs)}
    if spec is None or len(ranks - {None}) > 1:
        raise ValueError(
            f'Column "{ours.name}" is {_text(ours)} in {first}, but {_text(theirs)} in {label}. '
            "Replace it in one of them with with_columns."
        )
    return spec


def _text(leaf: Leaf) -> str:
    is_dense = isinstance(leaf.spec, tf.TensorSpec)
    return leaf.dtype_text + leaf.shape_text if is_dense else repr(leaf.spec)
