"""How a snapshot's rows lie in stored tables: the tree that kernels/core/rows/ reads them by.

Nodes are immutable. Make them with `picked`, `concatenated` and `arranged`, which give equal
identities to recipes that plainly mean the same.
"""

import abc
import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from tf_databuf.views import picks
from tf_databuf.views.picks import Array, Pick

MAX_DEPTH = 64
MAX_NODES = 1 << 20
MAX_ROWS = 1 << 48

# However few rows are picked, each costs a pass at most a block. It decides released orders.
_MOST_BYTES_SKIPPED = 1 << 20
_MOST_BYTES = 1 << 62

#: For each column of a whole view, a node's own number for it, or -1.
ColumnMap = tuple[int, ...]


class Recipe(abc.ABC):
    """A node.

    Attributes:
        identity: equal for nodes of the same rows. It depends on no path.
        size: about the bytes of its rows, before encoding.
        reach: about the bytes that a pass in order goes over, with the rows that it leaves out.
    """

    def __init__(
        self, identity: str, rows: int, size: int, reach: int, children: Sequence["Recipe"] = ()
    ) -> None:
        self.identity, self.rows, self.children = identity, rows, tuple(children)
        self.size, self.reach = min(size, _MOST_BYTES), min(reach, _MOST_BYTES)
        self._depth: int = 1 + max((child._depth for child in children), default=0)
        self._nodes: int = 1 + sum(child._nodes for child in children)
        if self._depth > MAX_DEPTH or self._nodes > MAX_NODES:
            raise ValueError(
                f"A view can nest {MAX_DEPTH} others and have {MAX_NODES:,} parts. Store it with "
                "save(path), and go on from that."
            )
        if rows > MAX_ROWS:
            raise ValueError(f"A view has at most 2^48 rows, and this would have {rows:,}.")

    @abc.abstractmethod
    def write(self, columns: ColumnMap, writer: "Writer") -> dict[str, Any]:
        """As JSON for the kernels."""

    def origins(self, column: int) -> Iterator[tuple["Stored", int, float]]:
        """The stored columns behind one of its own, each with the share of rows that it gives."""
        for child in self.children:
            yield from child.origins(column)

    def tables(self) -> list["Stored"]:
        """Each once."""
        found = {table.path: table for child in self.children for table in child.tables()}
        return list(found.values())


class Stored(Recipe):
    """All of a stored snapshot, from the kernels' summary of it."""

    def __init__(self, path: str, summary: dict[str, Any]) -> None:
        super().__init__(summary["identity"], summary["rows"], summary["bytes"], summary["bytes"])
        self.path = path
        self.former_identity: str = summary["former_identity"]
        self.segment_bytes: list[int] = summary["segment_bytes"]

    def write(self, columns: ColumnMap, writer: "Writer") -> dict[str, Any]:
        return {
            "table": writer.tables.setdefault((self.path, columns), (len(writer.tables), self))[0]
        }

    def origins(self, column: int) -> Iterator[tuple["Stored", int, float]]:
        yield self, column, 1.0

    def tables(self) -> list["Stored"]:
        return [self]


class Picked(Recipe):
    def __init__(self, source: Recipe, pick: Pick) -> None:
        self.pick = pick
        total = max(source.rows, 1)
        size = source.size * pick.count // total
        reach = source.reach * min(pick.extent, max(total, pick.count)) // total
        identity = _digest("picked", source.identity, pick.form, pick.array and pick.array.digest)
        reach = min(reach, size + pick.count * _MOST_BYTES_SKIPPED)
        super().__init__(identity, pick.count, size, reach, [source])

    def write(self, columns: ColumnMap, writer: "Writer") -> dict[str, Any]:
        node = self.pick.form | {"of": self.children[0].write(columns, writer)}
        if (array := self.pick.array) is not None:
            node["array"] = writer.arrays.setdefault(array.digest, (len(writer.arrays), array))[0]
        return node

    def origins(self, column: int) -> Iterator[tuple[Stored, int, float]]:
        (source,) = self.children
        for table, stored, share in source.origins(column):
            yield table, stored, share * self.rows / max(source.rows, 1)


class Concatenated(Recipe):
    def __init__(self, members: Sequence[Recipe]) -> None:
        super().__init__(
            _digest("concatenated", [member.identity for member in members]),
            sum(member.rows for member in members),
            sum(member.size for member in members),
            sum(member.reach for member in members),
            members,
        )

    def write(self, columns: ColumnMap, writer: "Writer") -> dict[str, Any]:
        return {"parts": [member.write(columns, writer) for member in self.children]}


#: Which of several sides has a column, and its number there. None where no row is asked for it.
Place = tuple[int, int] | None


class Arranged(Recipe):
    """Columns of sides with as many rows, under `names`, which only the identity needs."""

    def __init__(self, sides: Sequence[Recipe], places: Sequence[Place], names: str) -> None:
        self.places = places
        super().__init__(
            _digest("arranged", [side.identity for side in sides], places, names),
            sides[0].rows,
            sum(side.size for side in sides),
            sum(side.reach for side in sides),
            sides,
        )

    def write(self, columns: ColumnMap, writer: "Writer") -> dict[str, Any]:
        places = [(column >= 0 and self.places[column]) or (0, -1) for column in columns]
        parts = [
            side.write(tuple(own if at == number else -1 for at, own in places), writer)
            for number, side in enumerate(self.children)
        ]
        return (
            parts[0] if len(parts) == 1 else {"parts": parts, "side_of": [at for at, _ in places]}
        )

    def origins(self, column: int) -> Iterator[tuple[Stored, int, float]]:
        if place := self.places[column]:
            yield from self.children[place[0]].origins(place[1])


def picked(source: Recipe, pick: Pick) -> Recipe:
    if (rows := pick.as_range()) is not None:
        if rows == range(source.rows):
            return source
        if isinstance(source, Picked) and (outer := source.pick.as_range()) is not None:
            first, step = outer.start + rows.start * outer.step, outer.step * rows.step
            composed = picks.of_range(range(first, first + step * len(rows), step))
            return picked(source.children[0], composed)
    return Picked(source, pick)


def concatenated(members: Sequence[Recipe]) -> Recipe:
    flat = [each for member in members for each in members_of(member) if each.rows] or [members[0]]
    return flat[0] if len(flat) == 1 else Concatenated(flat)


def members_of(recipe: Recipe) -> Sequence[Recipe]:
    return recipe.children if isinstance(recipe, Concatenated) else [recipe]


def arranged(sides: Sequence[Recipe], places: Sequence[Place], names: str) -> Recipe:
    """A concatenation stays one, so that `with_columns` can tell its members."""
    if len(sides) == 1 and isinstance(sides[0], Concatenated):
        return Concatenated([arranged([member], places, names) for member in sides[0].children])
    used: dict[Recipe, int] = {}

    def direct(place: Place) -> Place:
        if place is None:
            return None
        side, column = sides[place[0]], place[1]
        if isinstance(side, Arranged):
            if (inner := side.places[column]) is None:
                return None
            side, column = side.children[inner[0]], inner[1]
        return used.setdefault(side, len(used)), column

    places = [direct(place) for place in places]
    return Arranged(list(used) or sides[:1], places, names)


class Writer:
    """Numbers the tables and arrays that the JSON of a recipe refers to."""

    def __init__(self) -> None:
        self.tables: dict[tuple[str, ColumnMap], tuple[int, Stored]] = {}
        self.arrays: dict[str, tuple[int, Array]] = {}


def _digest(*parts: Any) -> str:
    return "view-" + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
