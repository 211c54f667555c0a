"""The state of a Keras variable, generator, layer, metric or optimizer.

These are trackable only on TensorFlow's backend, where a model includes its optimizer too.
"""

from typing import Any

import keras
import numpy as np

from tf_databuf.training import backends
from tf_databuf.training.backends.backend import Variable
from tf_databuf.training.state.variables import own_optimizers, variables_in


def state_of(holder: Any) -> dict[str, Any]:
    return {
        "variables": [np.asarray(each.numpy()) for each in _variables_of(holder)],
        "held": {name: each.state_dict() for name, each in _held_by(holder).items()},
    }


def put(holder: Any, state: dict[str, Any]) -> None:
    variables, arrays, held = _variables_of(holder), state["variables"], _held_by(holder)
    if len(variables) != len(arrays):
        raise ValueError(
            f"The {type(holder).__name__} had {len(arrays)} variables, and has {len(variables)}. "
            "Build it first, and an optimizer with optimizer.build(model.trainable_variables)."
        )
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    for name, each in held.items():
        each.load_state_dict(state["held"][name])


def _variables_of(holder: Any) -> list[Variable]:
    if not isinstance(holder, keras.Layer):
        return variables_in(holder) or []
    of_optimizers = [each for optimizer in own_optimizers(holder) for each in optimizer.variables]
    return [*backends.current().variables_of(holder), *of_optimizers]


def _held_by(holder: Any) -> dict[str, Any]:
    return backends.current().stateful_in(holder) if isinstance(holder, keras.Layer) else {}
