"""`Snapshot.describe`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf import printing
from tf_databuf.snapshots.columns import Leaf

_FIGURES = ("min", "max", "mean", "nans", "min_length", "max_length", "mean_length")
_HEADER = ("COLUMN", "DTYPE", "SHAPE", "MIN", "MAX", "MEAN", "NANS", "LENGTHS", "SIZE")


class Statistics(dict[str, dict[str, Any]]):
    """A dict of figures for each column, which prints as a table. What does not apply is None.

    They are `dtype`, `shape`, `bytes` on disk, `min`, `max` and `mean` of all values that are not
    NaN, `nans`, and `min_length`, `max_length` and `mean_length`: of a varying first dimension,
    and otherwise of strings, in bytes.
    """

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        return printing.table([_HEADER, *self._rows()], right=(3, 4, 5, 6, 8))

    def _repr_html_(self) -> str:
        return printing.html_table(_HEADER, [map(printing.html, row) for row in self._rows()])

    def _rows(self) -> Iterable[list[str]]:
        for name, column in self.items():
            *values, shortest, longest, mean = (_short(column[figure]) for figure in _FIGURES)
            lengths = "-" if mean == "-" else f"{shortest} to {longest}, mean {mean}"
            size = printing.size(column["bytes"])
            yield [name or "-", column["dtype"], column["shape"], *values, lengths, size]


def measure(
    leaves: list[Leaf], sizes: Mapping[int, int], batches: Iterable[Mapping[Leaf, Any]]
) -> Statistics:
    """`sizes` are by stored column. `batches` need to have only the regular leaves."""
    values = {leaf: _Tally() for leaf in leaves}
    lengths = {leaf: _Tally() for leaf in leaves}
    for batch in batches:
        for leaf, column in batch.items():
            flat = column.flat_values if isinstance(column, tf.RaggedTensor) else column
            if leaf.spec.shape.rank and leaf.spec.shape[0] is None:
                lengths[leaf].add(column.row_lengths().numpy())
            elif flat.dtype == tf.string:
                lengths[leaf].add(tf.strings.length(flat).numpy())
            if flat.dtype.is_floating or flat.dtype.is_integer or flat.dtype == tf.bool:
                values[leaf].add(flat.numpy())
    return Statistics(
        {
            leaf.name: {
                "dtype": leaf.dtype_text,
                "shape": leaf.shape_text,
                "bytes": sum(sizes[column] for column in leaf.columns),
                **dict(
                    zip(
                        _FIGURES,
                        (*values[leaf].figures(), *lengths[leaf].figures()[:3]),
                        strict=True,
                    )
                ),
            }
            for leaf in leaves
        }
    )


class _Tally:
    def __init__(self) -> None:
        self._low: Any = None
        self._high: Any = None
        self._nans: int | None = None
        self._sum, self._count = 0.0, 0

    def add(self, values: np.ndarray) -> None:
        if values.dtype.kind not in "biu":
            values = values.astype(np.float32) if values.dtype.itemsize < 4 else values
            nans = np.isnan(values)
            self._nans = (self._nans or 0) + int(nans.sum())
            values = values[~nans]
        if values.size:
            low, high = values.min().item(), values.max().item()
            self._low = low if self._low is None else min(self._low, low)
            self._high = high if self._high is None else max(self._high, high)
            with np.errstate(all="ignore"):  # Infinities are the data's, and show in the mean.
                self._sum += float(values.sum(dtype=np.float64))
            self._count += values.size

    def figures(self) -> tuple[Any, Any, float | None, int | None]:
        return self._low, self._high, self._sum / self._count if self._count else None, self._nans


def _short(figure: Any) -> str:
    if isinstance(figure, float):
        return f"{figure:.6g}"
    return "-" if figure is None else str(figure)
