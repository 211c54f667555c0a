"""Takes a model's weights out of the checkpoints of `tdb.fit`."""

import itertools
from collections.abc import Container
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import checks, paths
from tf_databuf.training import backends, folders, manifest
from tf_databuf.training.checkpointer import checked_directory
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.saving import reading
from tf_databuf.training.state.normalizations import Statistics
from tf_databuf.training.state.variables import Variables, assign


@backends.placed
def load_weights(
    model: keras.Model, checkpoint_dir: paths.PathLike, step: int | None = None
) -> int:
    """Gives a model the weights of a `tdb.fit` run, which may be going on in another process.

    >>> import keras
    >>> def build():
    ...     return keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    >>> model = build()
    >>> model.compile("sgd", "mse")
    >>> data = tf.data.Dataset.from_tensor_slices((tf.ones([8, 2]), tf.ones([8]))).batch(4)
    >>> _ = tdb.fit(model, data, checkpoint_dir="run", epochs=2, verbose=0)
    >>> tdb.load_weights(build(), "run")
    4

    Only `model.variables`, and the buffers of PyTorch's modules, are read and set. The run may be
    of another backend. After an error the model is as it was.

    Args:
        model: a built model with the run's layers. It need not be compiled.
        checkpoint_dir: as it was given to `tdb.fit`.
        step: that of one of the checkpoints; by default the newest that is whole.

    Returns:
        The checkpoint's step.

    Raises:
        FileNotFoundError: there is no checkpoint yet, or none of that step.
        ValueError: the checkpoint is of another model.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"tdb.load_weights needs a Keras 3 model, not a {type(model).__name__}.")
    if not model.built and not model.weights:
        raise ValueError(
            "tdb.load_weights: the model has no weights yet. Build it, or call it on a batch."
        )
    directory = checked_directory("tdb.load_weights: checkpoint_dir", checkpoint_dir)
    if step is not None:
        step = checks.integer("tdb.load_weights: step", step, 0)
    others = set()

    def load(path: str) -> int | None:
        checkpoint = manifest.look_at(path)
        if step not in (None, checkpoint.step):
            others.add(checkpoint.step)
            return None
        with checks.parsing(f"The run in checkpoint {path}", calls_users_code=True):
            _load(model, checkpoint)
        return checkpoint.step

    for folder in folders.to_read(directory):
        for loaded in reading.newest_first(folder, load):
            if loaded is not None:
                return loaded
    lack = f"of step {step}, only of {sorted(others)}" if others else "yet"
    raise FileNotFoundError(f"tdb.load_weights: {directory} has no checkpoint {lack}.")


def _load(model: keras.Model, checkpoint: SavedCheckpoint) -> None:
    """In every release, the model's variables have the first numbers among the `Variables`."""
    folders.check_is_of_fit(checkpoint)
    backend, saved = backends.current(), checkpoint.metadata
    variables = list({id(each): each for each in backend.variables_of(model)}.values())
    seeds = set()
    if saved.get("backend", "tensorflow") != keras.backend.backend():  # Each has its own kind.
        weights = set(map(id, model.weights))
        seeds = {id(backend.variable_of(v)) for v in model.variables if id(v) not in weights}
    wanted = {number: each for number, each in enumerate(variables) if id(each) not in seeds}
    if difference := _difference(saved["model"], model, len(variables), wanted):
        raise ValueError(
            f"tdb.load_weights: checkpoint {checkpoint.path} is of another model: {difference}. "
            "Build the model as the run does."
        )
    keys = [f"variables/.ATTRIBUTES/{number}" for number in wanted]
    dtypes = [tf.as_dtype(each.dtype) for each in wanted.values()]
    tensors = reading.tensors_of(checkpoint, keys, dtypes)
    statistics = Statistics(model)
    for variable, rows in zip(wanted.values(), tensors, strict=True):
        assign(variable, rows[0])  # That of the first replica.
    statistics.catch_up()


def _difference(
    saved: dict[str, Any], model: keras.Model, count: int, wanted: Container[int]
) -> str | None:
    now = Variables(model, []).description()
    # The count is not stored, but an optimizer's variables come next, and begin with its steps.
    ends = saved["variable"][count : count + 1] in (["int64[]"], ["int32[]"])
    is_all = ends or not saved["optimizer"]
    parts = {
        "layer": [[x for x in each["layer"] if x != "InputLayer"] for each in (saved, now)],
        "variable": [saved["variable"][: count if is_all else count + 1], now["variable"][:count]],
    }
    for part, lists in parts.items():
        for number, (old, new) in enumerate(itertools.zip_longest(*lists, fillvalue="absent")):
            is_seed = part == "variable" and number < count and number not in wanted
            if old != new and not (is_seed and old.endswith("[2]")):
                return f"its {part} {number} was {old}, and here it is {new}"
    return None
