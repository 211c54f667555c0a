"""`Snapshot.split`. All of it decides released splits.

Parts are taken in the order of their names, so that the order of a dict makes no difference.
"""

import hashlib
import itertools
import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_databuf import order
from tf_databuf.checks import integer, real
from tf_databuf.snapshots.columns import Leaf, nest
from tf_databuf.views import picks, recipes, scanning
from tf_databuf.views.recipes import Recipe
from tf_databuf.views.rows import Rows

MAX_PARTS = 1024
_SLACK = Fraction(1, 10**6)  # For fractions such as 1 / 3.

_T = TypeVar("_T")


def split(rows: Rows, parts: Any, seed: int, by: Any, stratify: Any) -> dict[Any, Recipe]:
    if not isinstance(parts, Mapping):
        raise TypeError(f'split takes a dict such as {{"train": 0.9, "test": 0.1}}, not {parts!r}.')
    if not 0 < len(parts) <= MAX_PARTS:
        raise ValueError(f"split takes from 1 to {MAX_PARTS} parts, not {len(parts)}.")
    if by is not None and stratify is not None:
        raise ValueError("split takes by or stratify, not both: whole groups cannot keep shares.")
    names, total = sorted(parts, key=str), len(rows)
    given = {name: parts[name] for name in names}
    are_counts = all(isinstance(size, numbers.Integral | None) for size in given.values())
    if by is not None:
        if are_counts:
            raise ValueError(
                "With by, whole groups go to a part, so it takes fractions, not counts."
            )
        found = _by_hash(rows, _fractions(given), seed, by)
        _warn_of_empty(given, found, total)
    else:
        sizes = _counts(given, total) if are_counts else _apportioned(_fractions(given), total)
        if stratify is None:
            found = _halved(rows.recipe, sizes, seed, _sample)
        else:
            found = _stratified(rows, sizes, seed, stratify)
    by_name = dict(zip(names, found, strict=True))
    return {name: by_name[name] for name in parts}


def _counts(given: Mapping[Any, Any], total: int) -> list[int]:
    counts = [
        None if size is None else integer(f"The part {name!r}", size, 0)
        for name, size in given.items()
    ]
    return _completed(counts, total, 0, f"the {total:,} rows")


def _fractions(given: Mapping[Any, Any]) -> list[Fraction]:
    """As they are written, so that 0.1 is a tenth."""
    fractions = [
        None if size is None else Fraction(str(real(f"The part {name!r}", size, 0, 1)))
        for name, size in given.items()
    ]
    completed = _completed(fractions, Fraction(1), _SLACK, "1")
    return [each / sum(completed) for each in completed]


def _completed(sizes: list[Any], whole: Any, slack: Any, in_words: str) -> list[Any]:
    """One part may be None, which takes the rest."""
    rest = whole - sum(filter(None, sizes))
    if sizes.count(None) > 1 or rest < -slack or (rest > slack and None not in sizes):
        raise ValueError(
            f"The parts must add up to {in_words}, but give {float(whole - rest):,.10g}. One of "
            "them may be None, which takes the rest."
        )
    return [max(rest, 0) if size is None else size for size in sizes]


def _apportioned(fractions: Sequence[Fraction], total: int) -> list[int]:
    ends = [round(end * total) for end in itertools.accumulate(fractions)]
    return [end - start for start, end in itertools.pairwise([0, *ends])]


def _halved(
    whole: _T, sizes: Sequence[int], seed: int, cut: Callable[[_T, int, int], tuple[_T, _T]]
) -> list[_T]:
    """Parts of these sizes, each behind few calls of `cut(whole, size of the first, seed)`."""
    if len(sizes) == 1:
        return [whole]
    half = len(sizes) // 2
    first, second = cut(whole, sum(sizes[:half]), seed)
    return [
        *_halved(first, sizes[:half], seed_for(seed, "first"), cut),
        *_halved(second, sizes[half:], seed_for(seed, "second"), cut),
    ]


def seed_for(seed: int, name: str) -> int:
    """Another seed for each name."""
    digest = hashlib.sha256(f"{seed} {name}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _sample(source: Recipe, count: int, seed: int) -> tuple[Recipe, Recipe]:
    first, second = (picks.of_sample(source.rows, count, seed, rest) for rest in (False, True))
    return recipes.picked(source, first), recipes.picked(source, second)


def _stratified(rows: Rows, sizes: Sequence[int], seed: int, columns: Any) -> list[Recipe]:
    """Lines the rows up by class, shuffled within each, and deals them out at even intervals."""
    total = len(rows)
    classes = np.concatenate([np.zeros(0, np.uint64), *_hashes(rows, columns, seed, "stratify")])
    line = order.permutation(total, seed, 0)
    line = line[np.argsort(classes[line], kind="stable")]

    def cut(line: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        size = max(len(line), 1)
        taken = (np.arange(len(line), dtype=np.uint64) * count + seed % size) % size < count
        return line[taken], line[~taken]

    return [
        recipes.picked(rows.recipe, picks.of_indices(np.sort(part), total))
        for part in _halved(line, sizes, seed, cut)
    ]


def _by_hash(rows: Rows, fractions: Sequence[Fraction], seed: int, columns: Any) -> list[Recipe]:
    ends = np.array([int(end * 2**62) for end in itertools.accumulate(fractions)], np.uint64)
    masks = [picks.Mask(len(rows)) for _ in fractions]
    for hashes in _hashes(rows, columns, seed, "by"):
        parts = ends.searchsorted(hashes >> np.uint64(2), side="right")
        for number, mask in enumerate(masks):
            mask.extended(parts == number)
    return [recipes.picked(rows.recipe, mask.pick()) for mask in masks]


def _warn_of_empty(given: Mapping[Any, Any], found: Sequence[Recipe], total: int) -> None:
    for (name, size), part in zip(given.items(), found, strict=True):
        if total and size != 0 and not part.rows:
            warnings.warn(
                f"No group falls in the part {name!r}. If these rows were saved from a split by "
                "the same column, pass another seed.",
                stacklevel=4,
            )


def _hashes(rows: Rows, columns: Any, seed: int, argument: str) -> Iterator[np.ndarray]:
    """For each row, 64 bits of its values in these columns. TensorFlow never changes FarmHash."""
    leaves = rows.select(columns)
    for leaf in nest.flatten(leaves):
        _check_is_hashable(leaf, argument)
    for _, batch in scanning.batches(rows, leaves):
        with tf.device("CPU"):
            each = [_fingerprint(_canonical(values)) for values in nest.flatten(batch)]
            mixed = _fingerprint(np.stack([np.full_like(each[0], seed), *each], axis=1))
        yield mixed.view(np.uint64)


def _check_is_hashable(leaf: Leaf, argument: str) -> None:
    spec = leaf.spec
    if (
        not isinstance(spec, tf.TensorSpec)
        or leaf.varies
        or not (
            spec.dtype.is_integer or spec.dtype.is_floating or spec.dtype in (tf.bool, tf.string)
        )
    ):
        raise ValueError(
            f'{argument} takes columns of numbers or strings with a fixed shape, but "{leaf.name}" '
            f"is {leaf.dtype_text}{leaf.shape_text}."
        )


def _canonical(values: tf.Tensor) -> Any:
    """A number counts by its value: pandas makes floats of whole ids as soon as one is missing."""
    if values.dtype == tf.string:
        return values
    if not values.dtype.is_floating:
        return np.asarray(values).astype(np.int64)
    floats = np.asarray(values).astype(np.float64)
    floats[np.isnan(floats)] = np.nan
    is_whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
    return np.where(is_whole, np.where(is_whole, floats, 0).astype(np.int64), floats.view(np.int64))


def _fingerprint(values: Any) -> np.ndarray:
    return tf.fingerprint(values).numpy().view("<i8")[:, 0]
