"""What a DataLoader takes as its dataset, and what is mistaken for one."""

import abc
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_databuf.checks import is_a

# A sequence of up to this many arrays, each with more rows than that, looks like columns.
_MAX_COLUMNS = 8


class Dataset(abc.ABC):
    """An optional base class: a `DataLoader` takes anything with these two methods.

    >>> class Squares(tdb.Dataset):
    ...     def __len__(self):
    ...         return 3
    ...
    ...     def __getitem__(self, index):
    ...         return index**2
    >>> [batch.numpy().tolist() for batch in tdb.DataLoader(Squares(), batch_size=2)]
    [[0, 1], [4]]
    """

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @abc.abstractmethod
    def __getitem__(self, index: int) -> Any:
        """The sample at `index`: a nest of arrays, numbers and strings."""


class ArrayDataset(Dataset):
    """Pairs the rows of arrays of one length. Samples are tuples or, with keywords, dicts.

    >>> pairs = tdb.ArrayDataset(np.eye(3), ["a", "b", "c"])
    >>> [(x.shape, y.numpy().tolist()) for x, y in tdb.DataLoader(pairs, batch_size=2)]
    [(TensorShape([2, 3]), [b'a', b'b']), (TensorShape([1, 3]), [b'c'])]
    >>> tdb.ArrayDataset(word=["a", "b"], label=[0, 1])[1]
    {'word': 'b', 'label': 1}

    Args:
        arrays: arrays, memory maps, lists, other datasets, or dicts of these. They aren't copied,
            except that tensors and pandas objects become NumPy arrays.
        named: the same, by name.
    """

    def __init__(self, /, *arrays: Any, **named: Any) -> None:
        if bool(arrays) == bool(named):
            raise TypeError("ArrayDataset takes one or more arrays: all by position, or by name.")
        self._names = list(named)
        self._columns = [_column(array) for array in arrays or named.values()]
        len(self)

    def __len__(self) -> int:
        lengths = [len(column) for column in self._columns]
        if len(set(lengths)) > 1:
            raise ValueError(f"ArrayDataset: the arrays must have one length, but have {lengths}.")
        return lengths[0]

    def __getitem__(self, index: int) -> Any:
        row = [column[index] for column in self._columns]
        return dict(zip(self._names, row, strict=True)) if self._names else tuple(row)


def _column(array: Any) -> Any:
    if isinstance(array, Mapping) and 0 not in array:
        return ArrayDataset(**array)
    # pandas would look a row up by its label, or take a column.
    if hasattr(array, "to_numpy") or hasattr(array, "numpy"):
        array = np.asarray(array)
    check_dataset(array, "ArrayDataset: an array")
    return array


def is_plain_data(dataset: Any) -> bool:
    """Whether a sample is only looked up, so that no code draws numbers or refills an array."""
    if type(dataset) is ArrayDataset:
        return all(map(is_plain_data, dataset._columns))
    return type(dataset) in (list, tuple, range, np.ndarray, np.memmap)


def check_dataset(dataset: Any, subject: str = "DataLoader: dataset") -> None:
    """Raises TypeError for what is no dataset, and warns of what is unlikely to be meant as one."""
    if fault := _fault(dataset):
        raise TypeError(
            f"{subject} must give its samples through __len__ and __getitem__, but {fault}."
        )
    if looks_like_columns(dataset):
        rows = _shape(dataset[0])[0]
        warnings.warn(
            f"{subject} is a {type(dataset).__name__} of {len(dataset)} with {rows} rows in each, "
            "and each whole array counts as one sample. To pair their rows, pass "
            "tdb.ArrayDataset(x, y).",
            stacklevel=3,
        )
    elif is_a(dataset, "keras", "utils", "PyDataset"):
        warnings.warn(
            f"{subject} is a Keras PyDataset, each of whose batches counts as one sample. To keep "
            "them, pass collate_fn=lambda batches: batches[0]. Its on_epoch_end isn't called.",
            stacklevel=3,
        )


def _fault(dataset: Any) -> str | None:
    if isinstance(dataset, type):
        return f"is the class {dataset.__name__}. Pass an instance of it"
    if is_a(dataset, "tensorflow", "data", "Dataset"):
        return "is a tf.data.Dataset. Batch it with tf.data, or store it with tdb.materialize"
    if isinstance(dataset, str | bytes | os.PathLike):
        return f"is the name {dataset!r}. Pass an object whose __getitem__ loads a sample"
    if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
        return "is a mapping with no key 0. For columns, pass tdb.ArrayDataset(**columns)"
    if is_a(dataset, "pandas", "DataFrame"):
        return "is a DataFrame, which gives columns. Pass tdb.ArrayDataset(**frame)"
    if not all(hasattr(type(dataset), name) for name in ("__len__", "__getitem__")):
        return f"is a {type(dataset).__name__}. For a generator, use DataLoader.from_generator"
    return None


def _shape(column: Any) -> tuple[Any, ...]:
    if isinstance(column, dict):  # Keras takes several inputs so.
        column = next(iter(column.values()), None)
    return (len(column),) if type(column) in (list, range) else getattr(column, "shape", ())


def looks_like_columns(dataset: Any) -> bool:
    if not isinstance(dataset, tuple | list) or not 0 < len(dataset) <= _MAX_COLUMNS:
        return False
    if all(isinstance(x, dict) for x in dataset):  # As samples often are.
        return False
    shapes = list(map(_shape, dataset))
    lengths = {shape[0] if len(shape) else 0 for shape in shapes}
    if len(lengths) > 1 or (lengths.pop() or 0) <= _MAX_COLUMNS:
        return False
    # A short list of like arrays is a fair dataset.
    looks = {(*s, str(getattr(x, "dtype", ""))) for s, x in zip(shapes, dataset, strict=True)}
    return isinstance(dataset, tuple) or len(looks) > 1
