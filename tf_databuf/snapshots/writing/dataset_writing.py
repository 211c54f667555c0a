"""Runs the writing pass of a dataset to its end, for `materialize`."""

from typing import Any

import tensorflow as tf
from absl import logging

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.pipelines.stages import is_endless
from tf_databuf.snapshots.labels import Labels
from tf_databuf.snapshots.writing.progress import Bar
from tf_databuf.snapshots.writing.transformation import SnapshotDataset, Storage
from tf_databuf.tables import cells


def rows_of(
    dataset: tf.data.Dataset, storage: Storage, batched: bool, labels: Labels
) -> SnapshotDataset:
    spread, row_spec = cells.of_dataset(dataset) if batched else (dataset, None)
    rows = SnapshotDataset.of(spread, storage, labels=labels, row_spec=row_spec)
    if is_endless(dataset):
        raise ValueError("The dataset has no end. Materialize it before repeat().")
    return rows


def write(rows: SnapshotDataset, bar: Bar, save_every_seconds: float) -> str:
    """Gives the snapshot's folder."""
    total, done = int(rows.cardinality()), None
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # Ctrl-C stops the writing too.
    options.experimental_symbolic_checkpoint = False  # A restore would skip the saved buffers.
    writing = _Reports(rows, save_every_seconds).with_options(options)
    reports = iter(writing)
    try:
        for folder, written, notice in reports:
            if notice.numpy():
                logging.warning("%s: %s", _text(folder), _text(notice))
            if done is None:  # The first report is also the last if there is nothing to write.
                bar.begin("Writing", total if total >= 0 else None, int(written))
            else:
                bar.advance(int(written) - done)
            done = int(written)
    except BaseException as error:
        _tf_private.datasets.restart(
            reports, writing
        )  # Or the traceback would keep the run locked.
        if _tf_private.eager.hides_interrupt(error):
            raise KeyboardInterrupt from None
        raise
    return _text(folder)


def _text(tensor: tf.Tensor) -> str:
    return tensor.numpy().decode(errors="surrogateescape")


class _Reports(_tf_private.datasets.UnaryDataset):
    """Writes a snapshot, and yields (folder, rows written, notice) every now and then."""

    def __init__(self, rows: SnapshotDataset, save_every_seconds: float) -> None:
        variant = load_ops().databuf_materialize_dataset(
            _tf_private.datasets.variant_of(rows),
            save_every_micros=int(save_every_seconds * 1e6),
            **_tf_private.datasets.flat_structure(self),
        )
        super().__init__(rows, variant)

    @property
    def element_spec(self) -> Any:
        return tuple(tf.TensorSpec([], dtype) for dtype in (tf.string, tf.int64, tf.string))
