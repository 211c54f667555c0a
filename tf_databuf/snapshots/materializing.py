"""`tdb.materialize`."""

from typing import Any

import tensorflow as tf
from absl import logging
from tqdm.auto import tqdm

from tf_databuf import _tf_private, paths
from tf_databuf._native import load_ops
from tf_databuf.checks import integer
from tf_databuf.pipelines.stages import is_endless
from tf_databuf.snapshots import arguments
from tf_databuf.snapshots.listing import METADATA
from tf_databuf.snapshots.sources import Sources, warn_of_parts_elsewhere
from tf_databuf.snapshots.stored import Snapshot, open_as
from tf_databuf.snapshots.transformation import SnapshotDataset, Storage, standard_policy

# The most work that is lost to a kill, unless saving the input is slow.
SAVE_EVERY_SECONDS = 2.0


def materialize(
    dataset: tf.data.Dataset,
    path: paths.PathLike,
    compression: str | None = "AUTO",
    key: str | None = None,
    part: int = 0,
    num_parts: int = 1,
    check_sources: bool = True,
    progress: bool | None = None,
    sources: Sources = None,
) -> Snapshot | None:
    """Writes `dataset` as a snapshot now, unless that has been done, and opens it.

    A call that was killed is continued by the next one.

    >>> snap = tdb.materialize(tf.data.Dataset.range(1000), "snapshots")
    >>> len(snap.dataset(batch_size=100, shuffle=True))
    10

    Args:
        dataset: a finite dataset.
        path: as for `snapshot`, with which it shares snapshots.
        compression: as for `snapshot`.
        key: as for `snapshot`. Parts require it.
        part: which of `num_parts` consecutive parts of the snapshot `dataset` is.
        num_parts: how many calls, in any processes, write the snapshot together.
        check_sources: as for `snapshot`. All parts name the same.
        progress: whether to show a progress bar; by default, on a terminal.
        sources: as for `snapshot`. All parts name the same.

    Returns:
        The snapshot, or None while other parts are missing.
    """
    arguments.dataset(dataset)
    num_parts = integer("num_parts", num_parts, 1, 2**20)
    part = integer(f"With num_parts={num_parts}, part", part, 0, num_parts - 1)
    if num_parts > 1 and key is None:
        raise ValueError('Parts come from different pipelines, so they need a common key="name".')
    if not tf.executing_eagerly():
        raise RuntimeError("materialize runs eagerly. In a graph, use tdb.snapshot.")
    policy = standard_policy(part=part, parts=num_parts)
    storage = Storage.checked(path, compression, policy, key, check_sources, sources)
    rows = SnapshotDataset.of(dataset, storage)
    if is_endless(dataset):
        raise ValueError("The dataset has no end. Materialize it before repeat().")

    total = int(rows.cardinality())
    folder = _write(rows, total if total >= 0 else None, progress)
    if num_parts > 1 and not paths.exists(f"{folder}/{METADATA}"):
        if storage.sources:
            warn_of_parts_elsewhere(folder)
        return None
    snapshot = open_as(folder, dataset.element_spec)
    if num_parts not in (1, snapshot.num_parts):
        raise ValueError(
            f"Snapshot {folder} was finished with num_parts={snapshot.num_parts}, so it takes no "
            f"part {part} of {num_parts}. Choose another key, or delete the snapshot."
        )
    return snapshot


def _write(rows: SnapshotDataset, total: int | None, progress: bool | None) -> str:
    """Gives the snapshot's folder."""
    hidden = arguments.hides_bar(progress)
    bar, start = None, None
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # Ctrl-C stops the writing too.
    options.experimental_symbolic_checkpoint = False  # A restore would skip the saved buffers.
    writing = _Reports(rows).with_options(options)
    reports = iter(writing)
    try:
        for folder, written, notice in reports:
            if notice.numpy():
                logging.warning("%s: %s", _text(folder), _text(notice))
            if start is None:  # The first report is also the last if there is nothing to write.
                start = int(written)
                continue
            if bar is None:
                bar = tqdm(desc="Writing", total=total, initial=start, unit=" rows", disable=hidden)
            bar.update(int(written) - bar.n)
    except BaseException as error:
        _tf_private.restart(reports, writing)  # Or the traceback would keep the run locked.
        if _tf_private.hides_interrupt(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        if bar is not None:
            bar.close()
    return _text(folder)


def _text(tensor: tf.Tensor) -> str:
    return tensor.numpy().decode(errors="surrogateescape")


class _Reports(_tf_private.UnaryDataset):
    """Writes a snapshot, and yields (folder, rows written, notice) every now and then."""

    def __init__(self, rows: SnapshotDataset) -> None:
        variant = load_ops().databuf_materialize_dataset(
            _tf_private.variant_of(rows),
            save_every_micros=int(SAVE_EVERY_SECONDS * 1e6),
            **_tf_private.flat_structure(self),
        )
        super().__init__(rows, variant)

    @property
    def element_spec(self) -> Any:
        return tuple(tf.TensorSpec([], dtype) for dtype in (tf.string, tf.int64, tf.string))
