"""The random generators of the whole process, which callbacks and eager steps draw from."""

import random
from typing import Any

import numpy as np

from tf_databuf import _tf_private
from tf_databuf.training import backends


class GlobalGenerators:
    """Those of Python, NumPy, Keras and its backend. One that the run hasn't used is left alone."""

    def __init__(self) -> None:
        self._given = _read()

    def state(self) -> dict[str, Any]:
        return {name: now for name, now in _read().items() if now != self._given.get(name)}

    def put(self, state: dict[str, Any]) -> None:
        if "keras" in state:  # First, since making it draws from Python's.
            _tf_private.models.global_seed_generator(create=True).state.assign(state["keras"])
        if "python" in state:
            random.setstate(state["python"])
        if "numpy" in state:
            np.random.set_state(state["numpy"])
        backends.current().set_generators(state)
        self._given = {name: each for name, each in self._given.items() if name not in state}


def _read() -> dict[str, Any]:
    numpy: Any = np.random.get_state(legacy=False)
    numpy["state"] = {name: np.asarray(each).tolist() for name, each in numpy["state"].items()}
    states = {"python": random.getstate(), "numpy": numpy, **backends.current().generators()}
    if (generator := _tf_private.models.global_seed_generator(create=False)) is not None:
        states["keras"] = generator.state.numpy().tolist()
    return states
