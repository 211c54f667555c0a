"""What release 0.2 stores for NumPy, JAX and PyTorch. Run as a script, it wrote `files/`.

Neither is ever changed. Paths are relative to the working directory.
"""

import collections
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

import tf_databuf as tdb

BEFORE, AFTER = 3, 5
STOP = 4


def documents():
    ids = np.split(np.arange(2, 47), np.cumsum(np.arange(1, 9)))
    return tdb.materialize({"ids": ids}, "snapshots", key="documents")


def numbers():
    return tdb.materialize({"ids": np.arange(40)}, "snapshots", key="numbers")


ORDER = {"seed": 1, "num_epochs": None}
BATCHES = {
    "snapshot": lambda: numbers().batches(6, shuffle=True, **ORDER),
    "view": lambda: numbers().select(range(30, 3, -2)).batches(4, shuffle=True, **ORDER),
    "packed": lambda: tdb.pack(documents(), 5, eos=1).batches(2, shuffle=True, **ORDER),
    "mixture": lambda: tdb.mix({"a": numbers(), "b": numbers().select([7])}).batches(4, **ORDER),
    "buckets": lambda: tdb.bucketed(documents(), "ids", 18, **ORDER).batches(),
    "loader": lambda: tdb.DataLoader(Rows(), 4, shuffle=True, seed=1).batches(),
}


class Rows:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"ids": index}


def take(batches, count):
    return [next(batches)["ids"].tolist() for _ in range(count)]


Pair = collections.namedtuple("Pair", ["first", "second"])


def nest(n):
    """Each kind of value that a state may hold without JAX and PyTorch."""
    return {
        "arrays": [np.full((2, 3), n, np.float16), np.int8(n), np.array([f"{n}ß"]), np.zeros(0)],
        "atoms": (n, n / 4, str(n), bytes([n]), None, n > 0),
        "pair": Pair(np.arange(3) + n, {n}),
        "others": [collections.OrderedDict(b=n, a=-n), collections.deque([n], 2)],
        "counts": [collections.Counter(a=n), collections.defaultdict(list, a=[n])],
    }


def jax_state(n):
    import jax

    return {"w": jax.numpy.full(2, n, "bfloat16"), "key": jax.random.key(n)}


def torch_objects(steps):
    """A line through the origin, after that many steps."""
    import torch

    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), 0.25, momentum=0.5)
    objects = {"model": model, "optimizer": optimizer, "random": torch.Generator().manual_seed(1)}
    for _ in range(steps):
        torch_step(**objects)
    return objects


def torch_step(model, optimizer, random):
    import torch

    optimizer.zero_grad()
    model(torch.rand(1, generator=random)).backward()
    optimizer.step()
    return model.weight.item()


class Interruption(Exception):
    pass


def fit(folder, stop=None):
    """Fits w * n to n / 2, for n below 12. Gives w, and the number of this call's steps."""
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(1e-3, momentum=0.5), "mse")
    steps = []

    def note(batch, logs):
        if len(steps) == stop:
            raise Interruption
        steps.append(batch)

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=note)]
    with contextlib.suppress(Interruption):
        tdb.fit(model, line(), folder, 3, 1, callbacks=callbacks, verbose=0)
    return model.get_weights()[0].item(), len(steps)


def line():
    x = np.arange(12, dtype=np.float32)[:, None]
    return tdb.materialize((x, x / 2), "snapshots", key="line").dataset(4, True, 1, epoch=0)


def write():
    record = {}
    for name, make in BATCHES.items():
        take(batches := iter(make()), BEFORE)
        record[name] = {"state": batches.get_state(), "rest": take(batches, AFTER)}
    Path("states.json").write_text(json.dumps(record) + "\n")

    take(batches := iter(BATCHES["snapshot"]()), BEFORE)
    tdb.Checkpointer("numpy", batches=batches).save(BEFORE, state=nest(7))
    tdb.Checkpointer("jax").save(BEFORE, state=jax_state(7))
    tdb.Checkpointer("torch", **torch_objects(BEFORE)).save(BEFORE)
    for backend in ("jax", "torch"):
        command = [sys.executable, __file__, f"fit-{backend}"]
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, check=True)


if __name__ == "__main__":
    files = Path(__file__).resolve().with_name("files")
    if sys.argv[1:]:
        fit(sys.argv[1], STOP)
    else:
        shutil.rmtree(files, ignore_errors=True)
        files.mkdir()
        os.chdir(files)
        write()
