"""The `fill` argument: what takes the place of a null, which no tensor can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_databuf.tables.source import child_name

ITEMS = "[]"


class Fills:
    """By column. A list's items go by its name followed by "[]", or by its own for a scalar."""

    def __init__(self, fill: Mapping[str, Any] | None) -> None:
        if not isinstance(fill, Mapping | None):
            raise TypeError(f'fill takes a value by column, as in {{"age": -1}}, not {fill!r}.')
        self.values: dict[str, Any] = {}
        self._asked: set[str] = set()
        self._add("", fill or {})

    def _add(self, name: str, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            if isinstance(value, Mapping):
                self._add(child_name(name, key), value)
            elif value is not None:
                self.values[child_name(name, key)] = value

    def get(self, name: str, depth: int = 0, is_list: bool = False) -> Any:
        """For the nulls `depth` lists down in a column; None if there is none."""
        for key in (name + ITEMS * depth, name + ITEMS * (not is_list), name):
            value = self.values.get(key)
            is_own = key == name + ITEMS * depth or not is_list
            if value is not None and is_own and _is_list(value) == is_list:
                self._asked.add(key)
                return value
        return None

    def check_all_used(self) -> None:
        """To be called once every column has asked for its own."""
        if unused := sorted(self.values.keys() - self._asked):
            raise ValueError(
                f"fill has values for {unused}, which fit no column. Name a column as the snapshot "
                'does, such as "user/age", and give a list for a null list only.'
            )


def null_error(name: str, row: int, depth: int = 0, is_list: bool = False) -> ValueError:
    example = f'{{"{name}{ITEMS * depth}": {"[...]" if is_list else "..."}}}'
    return ValueError(
        f'Column "{name}" has a null {"item " * bool(depth)}in row {row}, and a tensor cannot hold '
        f"one. Say what replaces it with fill={example}, or drop such rows."
    )


def unfit_error(name: str, value: Any, kind: object) -> ValueError:
    return ValueError(f'fill has {value!r} for column "{name}", which holds {kind}.')


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
