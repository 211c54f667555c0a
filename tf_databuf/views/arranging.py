"""Views with other columns: `select_columns`, `drop_columns` and `rename_columns`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tf_databuf.snapshots import columns, spec_json
from tf_databuf.snapshots.columns import ONLY_COLUMN, Leaf, children_of, nest
from tf_databuf.tables import types
from tf_databuf.tables.source import child_name
from tf_databuf.tuples import tuple_like
from tf_databuf.views import recipes
from tf_databuf.views.rows import Rows


class Taken:
    """A leaf of one of several sides."""

    def __init__(self, side: int, leaf: Leaf) -> None:
        self.side, self.leaf = side, leaf


class Arrangement(NamedTuple):
    """New columns made of those of some sides, whichever rows those have."""

    spec: Any
    types: dict[str, str]
    places: list[recipes.Place]
    names: str

    @classmethod
    def of(cls, sides: Sequence[Rows], wanted: Any) -> "Arrangement":
        """`wanted` is a nest of `Taken`."""
        spec = nest.map_structure(lambda taken: taken.leaf.spec, wanted)
        spec_json.encode(spec)  # It refuses what is nested too deeply.
        moves = list(zip(nest.flatten(wanted), nest.flatten(columns.leaves_of(spec)), strict=True))
        if repeated := [name for name, n in Counter(new.name for _, new in moves).items() if n > 1]:
            raise ValueError(
                f'Two columns would be called "{repeated[0]}". To replace a nested column, give '
                "the whole of the dict that it is in."
            )
        notes = [types.by_column(side.types) for side in sides]
        return cls(
            spec,
            {
                new.name: notes[old.side][old.leaf.name]
                for old, new in moves
                if old.leaf.name in notes[old.side]
            },
            [(old.side, column) for old, _ in moves for column in old.leaf.columns],
            json.dumps([leaf.name for _, leaf in moves]),
        )

    def recipe(self, *sides: recipes.Recipe) -> recipes.Recipe:
        return recipes.arranged(sides, self.places, self.names)


def taken(leaves: Any, side: int = 0) -> Any:
    return nest.map_structure(lambda leaf: Taken(side, leaf), leaves)


def as_dict(leaves: Any) -> dict[Any, Any]:
    """By the names that its parts go by."""
    if isinstance(leaves, Leaf):
        return {ONLY_COLUMN: leaves}
    children = children_of(leaves)
    return dict(children) if isinstance(leaves, Mapping) else {str(k): v for k, v in children}


def rearranged(rows: Rows, leaves: Any) -> Rows:
    """With any nest of its leaves as a row."""
    arrangement = Arrangement.of([rows], taken(leaves))
    return Rows(arrangement.recipe(rows.recipe), arrangement.spec, arrangement.types)


def selected(rows: Rows, wanted: Any) -> Rows:
    def resolve(node: Any, depth: int) -> Any:
        if depth > spec_json.MAX_DEPTH:
            raise ValueError(f"A row can nest at most {spec_json.MAX_DEPTH} levels deep.")
        if isinstance(node, list | set | frozenset):
            return columns.select(rows.leaves, node)
        if not isinstance(node, Mapping | tuple):
            return _find(rows.leaves, str(node))
        if not node:
            raise ValueError("select_columns was given no columns.")
        if isinstance(node, Mapping):
            return {key: resolve(child, depth + 1) for key, child in node.items()}
        return tuple_like(node, [resolve(child, depth + 1) for child in node])

    return rearranged(rows, resolve(wanted, 0))


def dropped(rows: Rows, names: Any) -> Rows:
    gone = set(nest.flatten(columns.select(rows.leaves, set(columns.names_in(names)))))
    if not (left := {leaf.name for leaf in nest.flatten(rows.leaves) if leaf not in gone}):
        raise ValueError("drop_columns would leave no column.")
    return rearranged(rows, columns.select(rows.leaves, left))


def renamed(rows: Rows, names: Any) -> Rows:
    if not isinstance(names, Mapping) or not all(isinstance(new, str) for new in names.values()):
        raise TypeError(f'rename_columns takes a dict such as {{"old": "new"}}, not {names!r}.')
    new_names = {str(old): new for old, new in names.items()}
    for old in new_names:
        _find(rows.leaves, old)

    def rename(node: Any, name: str) -> Any:
        below = f"{name}/" if name else ""
        if isinstance(node, Leaf) or not any(old.startswith(below) for old in new_names):
            return node
        paths = {key: child_name(name, key) for key in as_dict(node)}
        keys = [new_names.get(path, key) for key, path in paths.items()]
        if repeated := [key for key in keys if keys.count(key) > 1 and key in new_names.values()]:
            raise ValueError(f"rename_columns would give two columns the name {repeated[0]!r}.")
        children = [rename(child, paths[key]) for key, child in as_dict(node).items()]
        if isinstance(node, tuple) and keys == list(paths):
            return tuple_like(node, children)
        return dict(zip(keys, children, strict=True))

    if isinstance(rows.leaves, Leaf) and new_names:
        return rearranged(rows, {new_names[""]: rows.leaves})
    return rearranged(rows, rename(rows.leaves, ""))


def _find(leaves: Any, wanted: str) -> Any:
    """The leaf or the nest of this name."""
    for name, node in _nodes(leaves, ""):
        if name == wanted:
            return node
    raise columns.unknown_error(leaves, [wanted])


def _nodes(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    yield name, node
    if not isinstance(node, Leaf):
        for key, child in children_of(node):
            yield from _nodes(child, child_name(name, key))
