"""Takes batches apart along a data spec, and puts them together again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.buffers import arguments

Nest = Any


def _name(path: Sequence[object]) -> str:
    return "/".join(map(str, path)) or "data"


class Fields:
    """The leaves of a data spec, in `tf.nest`'s order."""

    def __init__(self, data_spec: Nest, owner: str) -> None:
        self._paths = list(_tf_private.specs.flat_paths(data_spec))
        self.names = [_name(path) for path in self._paths]
        specs = tf.nest.flatten(data_spec)
        for name, spec in zip(self.names, specs, strict=True):
            if not isinstance(spec, tf.TensorSpec):
                raise TypeError(
                    f'{owner}: in data_spec, "{name}" must be a tf.TensorSpec, but is {spec!r}.'
                )
            if not spec.shape.is_fully_defined():
                raise ValueError(
                    f'{owner}: "{name}" has shape {spec.shape}, but all rows need one known shape. '
                    "Leave the batch dimension out, and pad or serialize values of varying size."
                )
        self.spec = tf.nest.pack_sequence_as(data_spec, specs)
        # For a flat dict, the usual spec, each key's column: `tf.nest` costs as much as an op.
        self._column_of: dict[Any, int] = {}
        if type(self.spec) is dict and not any(map(tf.nest.is_nested, self.spec.values())):
            positions = {key: i for i, (key,) in enumerate(self._paths)}
            self._column_of = {key: positions[key] for key in self.spec}
        self.dtypes = [spec.dtype for spec in specs]
        self.shapes = [tuple(spec.shape) for spec in specs]
        # Arrays of these dtypes need no conversion. No array of values has the dtype void.
        self._numpy_dtypes = [
            np.dtype(dtype.as_numpy_dtype if dtype.is_numeric or dtype.is_bool else np.void)
            for dtype in self.dtypes
        ]

    def columns_of(self, batch: Nest, caller: str) -> list[Any]:
        """The leaves of `batch` as an op's inputs, checked as far as their shapes are known."""
        columns = self._leaves(batch, caller)
        rows, counted, all_arrays = None, 0, True
        for i, column in enumerate(columns):
            if type(column) is np.ndarray and column.dtype == self._numpy_dtypes[i]:
                shape = column.shape
            else:
                all_arrays = False
                columns[i] = column = self._tensor(i, column, caller)
                if column.shape.rank is None:
                    continue
                shape = tuple(column.shape.as_list())
            if not shape or shape[1:] != self.shapes[i]:
                self._check_partial_shape(i, shape, caller)
            if rows is None:
                rows, counted = shape[0], i
            elif shape[0] != rows and shape[0] is not None:
                raise ValueError(
                    f'{caller}: "{self.names[i]}" has {shape[0]} rows, '
                    f'but "{self.names[counted]}" has {rows}.'
                )
        return arguments.packed(columns) if all_arrays else list(map(arguments.lent, columns))

    def batch_of(self, columns: Sequence[tf.Tensor]) -> Nest:
        """An op's outputs in the spec's structure."""
        columns = arguments.constants(columns)
        if self._column_of:
            return {key: columns[i] for key, i in self._column_of.items()}
        return tf.nest.pack_sequence_as(self.spec, columns)

    def position_of(self, name: Any, argument: str) -> int:
        """The column of the field that an argument names."""
        if name not in self.names:
            raise ValueError(f"{argument} names {name!r}, but data_spec has {self.names}.")
        return self.names.index(name)

    def _leaves(self, batch: Nest, caller: str) -> list[Any]:
        if self._column_of and type(batch) is dict and batch.keys() == self._column_of.keys():
            return [batch[key] for (key,) in self._paths]
        try:
            tf.nest.assert_same_structure(self.spec, batch)
            return tf.nest.flatten(batch)
        except (TypeError, ValueError):
            pass
        try:  # Ten times slower, but takes lists for tuples and for columns.
            return _tf_private.specs.flatten_up_to(self.spec, batch, check_types=False)
        except (TypeError, ValueError, KeyError):
            raise ValueError(f"{caller}: {self._difference(batch)}.") from None

    def _difference(self, batch: Nest) -> str:
        found = list(_tf_private.specs.flat_paths(batch))
        for path in self._paths:
            if not any(other[: len(path)] == path for other in found):
                return (
                    f'"{_name(path)}" is missing from the batch, a {type(batch).__name__}. '
                    f"Nest it like data_spec, with one array of rows for each of {self.names}"
                )
        for other in found:
            if not any(other[: len(path)] == path for path in self._paths):
                return f'"{_name(other)}" is not in data_spec, which has {self.names}'
        return f"the batch is not nested like data_spec, which is {self.spec}"

    def _tensor(self, i: int, column: Any, caller: str) -> tf.Tensor:
        dtype = self.dtypes[i]
        if not isinstance(column, tf.Tensor):
            try:
                column = arguments.column(column, dtype)
            except (TypeError, ValueError, OverflowError) as error:
                raise TypeError(
                    f'{caller}: "{self.names[i]}" is not a dense batch of {dtype.name}: {error}'
                ) from None
        if column.dtype is not dtype:
            raise TypeError(
                f'{caller}: "{self.names[i]}" has dtype {column.dtype.name}, '
                f"but data_spec expects {dtype.name}. Cast it first."
            )
        return column

    def _check_partial_shape(self, i: int, shape: tuple[int | None, ...], caller: str) -> None:
        if not tf.TensorShape([None, *self.shapes[i]]).is_compatible_with(shape):
            expected = str(("batch", *self.shapes[i])).replace("'", "")
            hint = " A single row needs a first dimension of 1." if shape == self.shapes[i] else ""
            raise ValueError(
                f'{caller}: "{self.names[i]}" has shape {shape}, '
                f"but data_spec expects {expected}.{hint}"
            )
