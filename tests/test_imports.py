"""The package imports neither JAX nor PyTorch, whether or not they are installed.

Where JAX is installed, `import tensorflow` imports it, for TensorFlow Lite. So the test takes it
out of its process again, and notes who asks for it.
"""

import sys

import numpy as np
import pytest

from tests.processes import in_new_process

LIBRARIES = ("jax", "jaxlib", "torch", "grain")


class Watch:
    """Finds none of the libraries."""

    def __init__(self):
        self.requests = []

    def find_spec(self, name, path, target=None):
        if name in LIBRARIES:
            frame = sys._getframe(1)
            while "importlib" in frame.f_globals["__name__"]:
                frame = frame.f_back
            self.requests.append((frame.f_globals["__name__"], name))
            raise ModuleNotFoundError(name)


def use_every_part(folder):
    import keras

    import tf_databuf as tdb

    for name in tdb.__all__:
        getattr(tdb, name)
    snap = tdb.materialize((np.ones((8, 2), np.float32), np.ones(8, np.float32)), folder / "rows")
    iterators = [iter(snap.batches(2)), iter(tdb.DataLoader(snap.numpy_rows(), 2).batches())]
    state = [*map(next, iterators), snap.__getitems__([0])]
    checkpointer = tdb.Checkpointer(folder / "loop", iterators=iterators)
    checkpointer.save(1, blocking=False, state=state)
    assert checkpointer.restore(state)[0] == 1
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    tdb.fit(model, snap.dataset(4), folder / "fit", verbose=0)


def requests_during(work, *arguments):
    for name in list(sys.modules):
        if name.partition(".")[0] in LIBRARIES:
            del sys.modules[name]
    sys.meta_path.insert(0, watch := Watch())
    work(*arguments)
    with pytest.raises(ModuleNotFoundError):
        import torch  # noqa: F401
    return watch.requests


def test_no_part_asks_for_jax_pytorch_or_grain(tmp_path):
    assert in_new_process(requests_during, use_every_part, tmp_path) == [(__name__, "torch")]
