"""Where each worker saves, and which checkpoint they all resume from."""

import os
import re
from collections.abc import Iterator, Mapping

import tensorflow as tf

from tf_databuf import checks
from tf_databuf.training import manifest, phases
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saving import reading, storage
from tf_databuf.training.workers import Workers

KEPT = 3

# Of all that `Run.save` stores: the metadata, the `Values` and the `Variables`.
_FORMAT_VERSION = 2
_COUNT = range(2**62)
# What is used after `Run.load`, or without it.
_FORM = {
    "moment": _COUNT,
    "is_first": bool,
    "workers": _COUNT,
    "progress": {"epoch": _COUNT, "batch": _COUNT, "step": _COUNT, "stopped": bool},
    "shapes": {str: list},
    "traced_with": {str: {str: list}},
}
_FIRST_WORKER = re.compile(r"worker-0-of-(\d+)/?")


def folder_of(directory: str, index: int, count: int) -> str:
    return directory if count == 1 else os.path.join(directory, f"worker-{index}-of-{count}")


def header(*, step: int, epoch: int, is_first: bool) -> dict[str, int]:
    """The part of a checkpoint's metadata that `choose` reads."""
    return {"fit_version": _FORMAT_VERSION, "moment": step + epoch, "is_first": is_first}


def is_of_fit(checkpoint: SavedCheckpoint) -> bool:
    return isinstance(checkpoint.metadata, dict) and "fit_version" in checkpoint.metadata


def check_is_of_fit(checkpoint: SavedCheckpoint) -> None:
    """Raises unless this release can read the run in it."""
    if not is_of_fit(checkpoint):
        raise ValueError(
            f"Checkpoint {checkpoint.path} was not saved by tdb.fit. Use another checkpoint_dir, "
            "or load it with tdb.Checkpointer."
        )
    what = f"The run in checkpoint {checkpoint.path}"
    checks.format_version(what, checkpoint.metadata["fit_version"], _FORMAT_VERSION)
    if not checks.has_form({"traced_with": {}} | checkpoint.metadata, _FORM):
        raise ValueError(f"{what} is damaged. Put back a copy, or use another checkpoint_dir.")


def to_read(directory: str) -> list[str]:
    """Where another process looks for a run's state, the latest first."""
    return [folder for phase in phases.folders_in(directory) for folder in _of_first_workers(phase)]


def _of_first_workers(directory: str) -> list[str]:
    """The folder of each job's first worker. That of the job which got furthest leads."""
    found = [folder_of(directory, 0, count) for count in sorted(_counts(directory))]
    if len(found) > 1:
        found.sort(key=lambda folder: -_moment(next(_checkpoints(folder, {}), None)))
    return found


def choose(
    directory: str, own: SavedCheckpoint | None, workers: Workers, damaged: Mapping[str, str]
) -> SavedCheckpoint | None:
    """The checkpoint to resume from. All workers must call this.

    It is `own`, the `newest_in_common`, unless a job with another number of workers got further:
    then it is that of its first worker.
    No tensor is read: `damaged` says, by path, what restoring has found so far.
    """
    others = [
        next(_checkpoints(folder_of(directory, 0, count), damaged), None)
        for count in sorted(_counts(directory) - {workers.count})
    ]
    chosen = max([own, *others], key=_moment)
    if len(set(workers.exchange([_moment(chosen)]).flat)) > 1:
        raise ValueError(
            f"tdb.fit: only some workers can see the newest checkpoint in {directory}. To change "
            "the number of workers, give all of them the same checkpoint_dir on shared storage."
        )
    return chosen


def _counts(directory: str) -> set[int]:
    """The numbers of workers of the jobs that may have saved here."""
    names = storage.names_in(directory)
    return {1, *(int(match[1]) for match in map(_FIRST_WORKER.fullmatch, names) if match)}


def _checkpoints(folder: str, damaged: Mapping[str, str]) -> Iterator[SavedCheckpoint]:
    def look_at(path: str) -> SavedCheckpoint:
        if path in damaged:
            raise manifest.DamageError(damaged[path])
        return manifest.look_at(path)

    return reading.newest_first(folder, look_at)


def newest_in_common(
    folder: str, workers: Workers, damaged: Mapping[str, str]
) -> SavedCheckpoint | None:
    """The newest checkpoint in this worker's folder that all have. All of them must call this."""
    checkpoints = _checkpoints(folder, damaged)
    if workers.count == 1:
        return next(checkpoints, None)
    mine = {_moment(checkpoint): checkpoint for checkpoint in reversed(list(checkpoints))}
    moments = sorted(mine)[-KEPT:]
    has_progress = not all(checkpoint.metadata["is_first"] for checkpoint in mine.values())
    table = workers.exchange([has_progress, *moments, *[-1] * (KEPT - len(moments))])
    if common := [moment for moment in moments if (table[:, 1:] == moment).any(axis=1).all()]:
        return mine[common[-1]]
    if table[:, 0].any():
        raise tf.errors.DataLossError(
            None,
            None,
            f"tdb.fit: the workers have no checkpoint in common; this one's are in {folder}. Put "
            "the lost folder back, or use another checkpoint_dir to start again.",
        )
    return None  # The job died during its first save.


def _moment(checkpoint: SavedCheckpoint | None) -> int:
    """A number that grows with every step and every epoch's end."""
    if checkpoint is None:
        return -1
    check_is_of_fit(checkpoint)
    return checkpoint.metadata["moment"]
