"""What every way into a snapshot, other than a dataset, has in common."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

from tf_databuf.snapshots import spec_json

BATCH_BYTES = 16 << 20
BATCH_ROWS = 1 << 16


class Batch(NamedTuple):
    """Consecutive rows.

    Attributes:
        tensors: the number of rows and then each column's cells, as `CellViewer::ViewBatch` says.
        position: from where its source goes on after it.
    """

    tensors: list[Any]
    position: int

    @property
    def rows(self) -> int:
        return int(self.tensors[0])


class SpecChanged(Exception):
    """A source's rows have outgrown its `spec`, which is now wider. It has to start over."""


class Source(abc.ABC):
    """Rows that Python hands to the kernels."""

    #: Whether it can be read again, and from any position that it has given.
    seeks: bool
    #: What its positions count, in words. Only a call for which that is the same continues another.
    positions = "rows"

    @property
    @abc.abstractmethod
    def spec(self) -> Any:
        """The element spec of one row."""

    @property
    def types(self) -> dict[str, str]:
        """By column, what its tensors do not tell of its type. See `types.py`."""
        return {}

    @property
    def num_rows(self) -> int | None:
        """For a progress bar."""
        return None

    def code(self) -> dict[str, Any] | None:
        """For a source that is keyed by the code that makes it, its `attributes_of_recipe`."""
        return None

    @abc.abstractmethod
    def batches(self, position: int) -> Iterator[Batch]:
        """The rows from `position` on. The first has position 0."""

    def batches_before(self, position: int) -> Iterator[Batch]:
        """Only for a source that seeks, and is keyed by its content."""
        raise NotImplementedError

    def continue_with(self, spec: Any) -> bool:
        """Whether it can add to rows that an earlier call has stored under `spec`."""
        return self.seeks and spec_json.encode(spec) == spec_json.encode(self.spec)

    def close(self) -> None:  # noqa: B027
        """Frees what reading has needed."""


def rows_per_batch(rows: int, size: int) -> int:
    """For `rows` rows that have `size` bytes in all."""
    count = max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))
    # TensorFlow copies an array unless it starts at a multiple of 64 bytes.
    return count - count % 64 or count


def child_name(name: str, key: object) -> str:
    return f"{name}/{key}" if name else str(key)
