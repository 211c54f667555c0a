"""Holds each field of a loader's batches to one dtype."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_databuf.loader.collate import Batch


class Dtypes:
    """A field that appears in only some batches is fine, and one without values has no say."""

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        self._last: object = None

    def check(self, batch: Batch) -> None:
        dtypes = [
            leaf[2] if isinstance(leaf, tuple) else leaf.dtype if leaf.size else None
            for leaf in batch.leaves
        ]
        if (batch.structure, dtypes) != self._last:
            for name, index in _named("batch", batch.structure):
                if (dtype := dtypes[index]) is not None:
                    self._check_field(name, np.dtype(dtype))
            self._last = batch.structure, dtypes

    def _check_field(self, name: str, dtype: np.dtype) -> None:
        found = "string" if dtype.hasobject else dtype.name
        if (earlier := self._by_name.setdefault(name, found)) != found:
            raise TypeError(
                f"DataLoader: {name} was {earlier} in earlier batches, but is {found} in this one. "
                "Give it one type in all samples, for instance with np.float32()."
            )


def _named(name: str, structure: Any) -> Iterator[tuple[str, int]]:
    if isinstance(structure, int):
        yield name, structure
        return
    children = structure.items() if isinstance(structure, dict) else enumerate(structure)
    for key, child in children:
        yield from _named(f"{name}[{key!r}]", child)
