"""The interface of a DataLoader's dataset."""

import abc
from typing import Any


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
