"""A mixture's weights, as the whole numbers by which the kernels share rows out."""

import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from tf_databuf.checks import integer, real

MAX_WEIGHTS = 1 << 22  # Stages times sources.
_WHOLE = 1 << 56


def stages_of(weights: Any, names: Sequence[str]) -> list[dict[str, Any]]:
    """Weights come in the order of `names`. A stage that changes no share is left out."""
    if weights is None:
        weights = dict.fromkeys(names, 1)
    if not isinstance(weights, Mapping) or not weights:
        raise TypeError(
            'weights must be a dict by source, such as {"web": 3, "code": 1}, or a dict of those '
            f"by row, not {weights!r}."
        )
    is_schedule = any(isinstance(value, Mapping) for value in weights.values())
    schedule = {
        integer("The row at which a stage starts", start, 0, 2**48): stage
        for start, stage in (weights if is_schedule else {0: weights}).items()
    }
    if 0 not in schedule:
        raise ValueError(f"The first stage must start at row 0, not at {min(schedule)}.")
    if len(schedule) * len(names) > MAX_WEIGHTS:
        raise ValueError(f"A schedule has at most {MAX_WEIGHTS:,} stages times sources.")
    stages: list[dict[str, Any]] = []
    for start in sorted(schedule):
        given = _checked(schedule[start], names, f" from row {start}" if is_schedule else "")
        shares = _shares([given.get(name, 0) for name in names])
        if not stages or shares != stages[-1]["weights"]:
            stages.append({"start": start, "weights": shares, "text": ascii(given)})
    if forgotten := set(names).difference(*schedule.values()):
        raise ValueError(f"The source {min(forgotten)!r} has no weight. Give it one, if only 0.")
    return stages


def _checked(stage: Any, names: Sequence[str], where: str) -> dict[str, float]:
    if not isinstance(stage, Mapping):
        raise TypeError(f"The weights{where} must be a dict by source, not {stage!r}.")
    if unknown := stage.keys() - set(names):
        raise ValueError(f"The weights{where} name {unknown.pop()!r}, but the sources are {names}.")
    given = {}
    for name, value in stage.items():
        weight = real(f"The weight of {name!r}{where}", value, minimum=0)
        if math.isinf(weight):
            raise ValueError(f"The weight of {name!r}{where} must be finite.")
        given[name] = int(weight) if weight.is_integer() else weight
    if not any(given.values()):
        raise ValueError(f"The weights{where} are all 0.")
    return given


def _shares(weights: Sequence[float]) -> list[int]:
    """Weights count as they are written, so 0.7 and 0.3 give what 7 and 3 give."""
    ends = list(itertools.accumulate(Fraction(str(weight)) if weight else 0 for weight in weights))
    rounded = [round(end * _WHOLE / ends[-1]) for end in ends]
    return [end - start for start, end in itertools.pairwise([0, *rounded])]
