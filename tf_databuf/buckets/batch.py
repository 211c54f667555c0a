"""One batch of sentence pairs."""

from typing import Any, NamedTuple

import numpy as np

TARGET_LABEL = "target_label"


class Batch(NamedTuple):
    """Rows of one bucket: NumPy arrays from an iterator, and tensors from its `as_dataset()`.

    Attributes:
        source: ids of shape (rows, width) or (rows, width, factors).
        target: the decoder's input, likewise. It lacks the end mark, unless labels are stored.
        source_length: each row's number of non-zero ids, in the first factor.
        target_length: the same for `target`.
        labels: has the decoder's expected output under "target_label".
        weights: for each row, 0.0 if it is a copy that fills up a batch, and 1.0 otherwise.
        samples: the number of rows.
        tokens: the number of rows times the source's width.
        bucket_key: the bucket's (source, target) lengths.
    """

    source: Any
    target: Any
    source_length: Any
    target_length: Any
    labels: dict[str, Any]
    weights: Any
    samples: Any
    tokens: Any
    bucket_key: tuple[Any, Any]


def make_batch(
    source: np.ndarray,
    target: np.ndarray,
    label: np.ndarray | None = None,
    *,
    weights: np.ndarray,
    bucket: tuple[int, int],
) -> Batch:
    if label is None:
        target, label = _shifted(target)
    return Batch(
        source=source,
        target=target,
        source_length=_is_word(source).sum(axis=1, dtype=np.int32),
        target_length=_is_word(target).sum(axis=1, dtype=np.int32),
        labels={TARGET_LABEL: label},
        weights=weights,
        samples=len(source),
        tokens=len(source) * source.shape[1],
        bucket_key=bucket,
    )


def for_keras(batch: Batch) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """`((source, target), label, sample_weight)`, where padding and copies weigh nothing."""
    label = batch.labels[TARGET_LABEL]
    return (batch.source, batch.target), label, _is_word(label) * batch.weights[:, None]


def _shifted(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The decoder's input and its label: each row less its last id, and less its first."""
    target, label = ids[:, :-1].copy(), ids[:, 1:].copy()
    zeros = _is_word(ids[:, ::-1]).argmax(axis=1)  # At each row's end.
    short = zeros.nonzero()[0]  # The cut took the last id only from rows that fill their bucket.
    target[short, -zeros[short]] = 0
    return target, label


def _is_word(ids: np.ndarray) -> np.ndarray:
    return (ids if ids.ndim == 2 else ids[:, :, 0]) != 0
