"""A recipe together with what its columns are: all that the kernels need to read a snapshot."""

import functools
import json
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import paths
from tf_databuf.snapshots import columns
from tf_databuf.tables.types import meanings
from tf_databuf.views.recipes import Recipe, Stored, Writer


class Rows:
    """Immutable.

    Attributes:
        spec: of one row.
        types: by column, what its tensors do not tell of its type. See `tables/types.py`.
    """

    def __init__(self, recipe: Recipe, spec: Any, types: dict[str, str]) -> None:
        self.recipe, self.spec, self.types = recipe, spec, types

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.recipe, self.spec, self.types)

    def __len__(self) -> int:
        return self.recipe.rows

    def but(self, recipe: Recipe) -> "Rows":
        """Other rows of the same columns."""
        rows = Rows(recipe, self.spec, self.types)
        rows.leaves = self.leaves
        return rows

    @functools.cached_property
    def leaves(self) -> Any:
        return columns.leaves_of(self.spec)

    def select(self, names: Any) -> Any:
        """The leaves at or below these names; all for None."""
        return self.leaves if names is None else columns.select(self.leaves, names)

    @property
    def meanings(self) -> dict[str, str]:
        return _meanings(frozenset(self.types.items()))

    @functools.cached_property
    def is_remote(self) -> bool:
        return any(paths.is_url(table.path) for table in self.recipe.tables())

    def op_arguments(self) -> dict[str, Any]:
        """Those of DatabufStreamDataset that say which rows exist."""
        arguments = self._op_arguments
        if tf.compat.v1.executing_eagerly_outside_functions():
            return arguments
        return arguments | {"arrays": list(map(np.asarray, arguments["arrays"]))}

    @functools.cached_property
    def _op_arguments(self) -> dict[str, Any]:
        recipe, writer, attributes = self.recipe, Writer(), columns.typed_op_attributes(self.spec)
        tree = recipe.write(tuple(range(len(attributes["column_names"]))), writer)
        maps: dict[Any, int] = {}
        tables = [
            {"identity": table.identity, "rows": table.rows, "map": maps.setdefault(key, len(maps))}
            for (_, key), (_, table) in writer.tables.items()
        ]
        stored = recipe if isinstance(recipe, Stored) else None
        described = {
            "name": "The snapshot" if stored else "The view",
            "identity": recipe.identity,
            "former_identity": stored.former_identity if stored else recipe.identity,
            "bytes": recipe.reach,
            "maps": [{"columns": each} for each in maps],
            "tables": tables,
            "rows": tree,
        }
        return {
            "folders": [os.fsencode(path) for path, _ in writer.tables],
            "recipe": json.dumps(described),
            "arrays": [array.tensor for _, array in writer.arrays.values()],
            "identity": recipe.identity,
            **attributes,
        }


@functools.lru_cache(maxsize=1)  # The members of a concat ask in turn.
def _meanings(notes: frozenset[tuple[str, str]]) -> dict[str, str]:
    return meanings(dict(notes))
