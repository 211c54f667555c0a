"""Finds the epoch counters whose value depends on how far a thread has read ahead."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tf_databuf.pipelines.stages import Stage

READ_AHEAD = {"Prefetch", "ParallelMap", "ParallelBatch", "ParallelInterleave", "MapAndBatch"}
_SIDE_BY_SIDE = {"Zip", "DirectedInterleave"}
_CUTS = {"Take", "TakeWhile", *_SIDE_BY_SIDE}  # These may stop before their input has ended.


class Overrun(NamedTuple):
    """A counter that a thread may have moved on, or not, when a later stage stops reading."""

    stage: Stage  # That reads ahead. A plain map does so only if tf.data rewrites it.
    is_in_a_pass: bool  # Whether a repeat starts it again, or only the next pass.


def overruns(stages: Sequence[Stage], is_cut_short: bool = False) -> Iterator[Overrun]:
    """`is_cut_short`: whether the pipeline's consumer stops before its end."""
    uses = collections.Counter(id(stage.dataset) for stage in stages)
    for stage in stages:
        if not stage.counts_epochs:
            continue
        is_shared = uses[id(stage.dataset)] > 1
        # Whether a thread can take an order. A reader takes its first with its first element.
        is_taken_late = stage.kind == "ShuffleAndRepeat" or bool(
            stage.own and (stage.own.is_endless or is_shared)
        )
        ahead: list[Stage] = []
        cut_short: list[Stage] = []
        for later in stage.later():
            if later.stores_input:
                break
            if is_shared and later.kind in _SIDE_BY_SIDE:
                yield from (Overrun(each, is_in_a_pass=True) for each in ahead)
            if later.kind.endswith("Repeat"):
                yield from (Overrun(each, is_in_a_pass=True) for each in cut_short)
                is_taken_late = True
            elif is_taken_late and later.kind in {*READ_AHEAD, "Map"}:
                ahead.append(later)
            elif later.kind in _CUTS and not later.is_endless:
                cut_short = list(ahead)
                if is_shared:
                    yield from (Overrun(each, is_in_a_pass=True) for each in ahead)
            is_taken_late |= later.kind == "Concatenate"
        else:
            if is_cut_short and is_taken_late:  # tf.data puts a prefetch behind the last stage.
                cut_short.append(stages[0])
        yield from (Overrun(each, is_in_a_pass=False) for each in cut_short)
