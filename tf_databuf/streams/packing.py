"""`tdb.pack`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.snapshots import arguments
from tf_databuf.snapshots.columns import Leaf, leaves_of, names_in, nest
from tf_databuf.snapshots.reading.reader import Reader, as_batches
from tf_databuf.snapshots.stored import Columns, Snapshot, rows_of
from tf_databuf.views import arranging
from tf_databuf.views.rows import Rows

MAX_LENGTH = 1 << 24
ONLY_COLUMN = "ids"  # The name of a row that is one tensor.

_NUMBERINGS = {"segment_ids": -1, "positions": -2}  # With the kernels' codes for them.
_TOO_LONG = ("error", "truncate", "skip")


def pack(
    snap: Snapshot,
    length: int,
    by: str | int | None = None,
    split: bool = True,
    eos: Any = None,
    *,
    too_long: str = "error",
    columns: Columns = None,
) -> "Packed":
    """A stream of rows of exactly `length` tokens, made of a snapshot's documents.

    >>> snap = tdb.materialize({"ids": [[5, 6, 7], [8]]}, "snapshots")
    >>> (batch,) = tdb.pack(snap, length=4, eos=1).dataset(batch_size=2)
    >>> batch["ids"].numpy().tolist(), batch["segment_ids"].numpy().tolist()
    ([[5, 6, 7, 1], [8, 1, 0, 0]], [[1, 1, 1, 1], [1, 1, 0, 0]])

    Args:
        snap: a snapshot or a view, with a document in each row.
        length: the tokens in a packed row.
        by: the column of tokens. By default "ids", or else the only one whose length varies.
        split: whether to join the documents and cut them, or else to keep each whole.
        eos: a token to put after each document. The other columns repeat their last value there,
            unless this is a dict with a value for them too.
        too_long: without `split`, what becomes of a document that does not fit in a row: "error",
            "truncate" or "skip".
        columns: those to pack alongside, which have a value for each token. By default all columns
            of numbers whose first dimension is declared as that of `by`.
    """
    rows = rows_of(snap, "pack")
    leaves = {leaf.name or ONLY_COLUMN: leaf for leaf in nest.flatten(rows.leaves)}
    name = _token_column(rows, leaves, by)
    _check_can_be_packed(leaves[name])
    if columns is None:
        first = leaves[name].spec.shape[0]
        others = [
            leaf for leaf in leaves.values() if _has_tokens(leaf) and leaf.spec.shape[0] == first
        ]
    else:
        others = nest.flatten(rows.select(names)) if (names := names_in(columns)) else []
    chosen = {leaf.name or ONLY_COLUMN: leaf for leaf in (leaves[name], *others)}
    for leaf in others:
        _check_can_be_packed(leaf)
    if not isinstance(too_long, str) or too_long not in _TOO_LONG:
        raise ValueError(f'too_long must be "error", "truncate" or "skip", not {too_long!r}.')
    split = boolean("split", split)
    if split and too_long != "error":
        raise ValueError("too_long is for split=False. With split=True no document is too long.")
    settings = {
        "length": integer("length", length, 1, MAX_LENGTH),
        "split": split,
        "too_long": _TOO_LONG.index(too_long),
    }
    return Packed(arranging.rearranged(rows, chosen), name, eos, settings)


class Packed:
    """The rows that `pack` makes. Read them with `dataset`, or pass them to `mix`.

    Attributes:
        element_spec: of one row: the packed columns, `segment_ids`, which count documents from 1
            and are 0 for padding, and `positions`, which count from 0 in each segment.
    """

    def __init__(self, documents: Rows, by: str, eos: Any, settings: dict[str, Any]) -> None:
        self._documents, self._by, self._settings = documents, by, settings
        length = settings["length"]
        self.element_spec = {
            **{
                name: tf.TensorSpec([length, *spec.shape[1:]], spec.dtype)
                for name, spec in documents.spec.items()
            },
            **dict.fromkeys(_NUMBERINGS, tf.TensorSpec([length], tf.int32)),
        }
        self._endings = _endings(documents.spec, by, eos)

    def __repr__(self) -> str:
        return f"<{len(self._documents)} documents packed in rows of {self._settings['length']}>"

    def dataset(
        self,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int | None = None,
        num_epochs: int | None = 1,
        drop_remainder: bool = False,
        *,
        with_seeds: bool = False,
        with_indices: bool = False,
        shuffle_window: int | None = None,
        shard_index: int = 0,
        num_shards: int = 1,
        start: int = 0,
    ) -> tf.data.Dataset:
        """A dataset of the packed rows, with the arguments of `Snapshot.dataset`.

        With `with_indices`, each token comes with the number of its document, and padding with -1.
        Building it reads the lengths of all documents once, and no token.
        """
        shuffle = boolean("shuffle", shuffle)
        steps = arguments.steps(
            None,
            shuffle,
            batch_size,
            drop_remainder,
            epoch,
            num_epochs,
            shard_index,
            num_shards,
            start,
        )
        return Reader(
            self._documents,
            leaves_of(self.element_spec),
            packed_order(self, shuffle, seed, shuffle_window),
            columns=[],
            packed_columns=packed_columns(self),
            with_seeds=boolean("with_seeds", with_seeds),
            with_indices=boolean("with_indices", with_indices),
            **steps,
        )

    batches = as_batches(dataset)
    """A method with the arguments of `dataset`, which gives its batches as NumPy arrays."""


def documents_of(packed: Packed) -> Rows:
    return packed._documents


def packed_order(
    packed: Packed, shuffle: bool, seed: Any, shuffle_window: Any, first_column: int = 0
) -> dict[str, Any]:
    """For a reader's instructions. Its source has the documents' columns from `first_column` on."""
    order = arguments.order(packed._documents, shuffle, seed, shuffle_window)
    endings, stored = packed._endings, _stored_columns(packed, first_column)
    ended = "".join(
        f", {name} ending in 0x{bytes(v[::-1]).hex()}" for name, v in sorted(endings.items())
    )
    return (
        order
        | packed._settings
        | {
            "kind": "packed",
            "name": f"{order['name']} by {packed._by}{ended}",
            "by": stored.pop(packed._by),
            "alongside": [{"name": name, "column": column} for name, column in stored.items()],
            "has_eos": bool(endings),
            "endings": [{"bytes": endings.get(name, [])} for name in sorted(packed.element_spec)],
        }
    )


def packed_columns(packed: Packed, first_column: int = 0) -> list[int]:
    """For each output, its column in that source, or the code of a numbering."""
    codes = _stored_columns(packed, first_column) | _NUMBERINGS
    return [codes[name] for name in sorted(packed.element_spec)]


def _stored_columns(packed: Packed, first: int) -> dict[str, int]:
    return {name: first + i for i, name in enumerate(sorted(packed._documents.spec))}


def _token_column(rows: Rows, leaves: dict[str, Leaf], by: Any) -> str:
    if by is None:
        sequences = [name for name, leaf in leaves.items() if _has_tokens(leaf)]
        varying = [name for name in sequences if leaves[name].varies]
        found = [ONLY_COLUMN] if ONLY_COLUMN in leaves else varying or sequences or list(leaves)
    elif str(by) in leaves:
        found = [str(by)]
    else:
        found = [leaf.name for leaf in nest.flatten(rows.select(by))]
    if len(found) != 1:
        raise ValueError(f"pack needs by= to name the one column of tokens, among {found}.")
    return found[0]


def _has_tokens(leaf: Leaf) -> bool:
    spec = leaf.spec
    return (
        isinstance(spec, tf.TensorSpec)
        and bool(spec.shape.rank)
        and spec.shape[1:].is_fully_defined()
        and spec.dtype not in (tf.string, tf.variant)
    )


def _check_can_be_packed(leaf: Leaf) -> None:
    if leaf.name in _NUMBERINGS:
        raise ValueError(f'pack makes "{leaf.name}" itself. Rename that column, or leave it out.')
    if not _has_tokens(leaf):
        raise ValueError(
            f'Column "{leaf.name}" cannot be packed: it is {leaf.spec}, and not a dense tensor of '
            "numbers in which only the first dimension varies. Make one with with_columns."
        )


def _endings(specs: dict[str, tf.TensorSpec], by: str, eos: Any) -> dict[str, list[int]]:
    """By column, the bytes of the value that ends a document."""
    if eos is None:
        return {}
    values = dict(eos) if isinstance(eos, Mapping) else {by: eos}
    if by not in values or values.keys() - specs.keys():
        raise ValueError(f"eos needs a value for {by!r}, and may have one for any of {[*specs]}.")
    return {name: _bytes_of(name, value, specs[name].dtype) for name, value in values.items()}


def _bytes_of(name: str, value: Any, dtype: tf.DType) -> list[int]:
    given = np.asarray(value)
    if given.ndim == 0 and given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            stored = given.astype(dtype.as_numpy_dtype)
        if dtype.is_floating or stored.item() == given.item():
            return list(stored.tobytes())
    raise ValueError(f'eos must be a number that fits the {dtype.name} of "{name}", not {value!r}.')
