"""Tells the user what stands in the way of an exact resume."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import position
from tf_databuf.pipelines.hazards import Hazard, Kind
from tf_databuf.training import notices
from tf_databuf.training.state.tracked import as_checkpoint

# What ends a run before its first step. Of the rest, most programs are exact, and get a warning.
IN_TRAINING_DATA = frozenset(Kind) - {Kind.UNPROVEN}
ELSEWHERE = frozenset({Kind.INEXACT})


def report(
    what: str, hazards: Iterable[Hazard], track: Mapping[str, Any], refused: Collection[Kind]
) -> None:
    """Raises ValueError for hazards of the `refused` kinds, and warns of others."""
    standing = list(_standing(hazards, track))
    if lines := _lines(each for each in standing if each.kind in refused):
        raise ValueError(
            f"tdb.fit cannot resume {what} exactly:\n{lines}"
            "Or pass exact=False to accept an inexact resume."
        )
    if standing:
        notices.warn(
            f"{what} may not resume exactly:\n{_lines(standing)}Or pass exact=False to accept that."
        )


def _lines(hazards: Iterable[Hazard]) -> str:
    lines = (f"- {each.cause} {each.in_fit}".rstrip() + "\n" for each in hazards)
    return "".join(dict.fromkeys(lines))


def _standing(hazards: Iterable[Hazard], track: Mapping[str, Any]) -> Iterator[Hazard]:
    """Those that neither `track` nor a written snapshot takes away."""
    root = as_checkpoint(track)  # The view holds it weakly.
    saved = tf.train.TrackableView(root).descendants()
    handles = {id(_tf_private.checkpoints.resource_of(each)) for each in saved}
    for hazard in hazards:
        if hazard.snapshot is None:
            if handles.isdisjoint(map(id, hazard.resources)):
                yield hazard
        elif not position.is_stored(hazard.snapshot):
            yield hazard._replace(
                in_fit="It stands before a snapshot, so it is enough to write that first, with "
                "tdb.materialize or a pass over the dataset."
            )
