"""`model.fit` that can be stopped at any step."""

import contextlib
import functools
import json
import os
import warnings
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import keras
import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.paths import PathLike
from tf_databuf.training import backends, reports
from tf_databuf.training.checkpointer import checked_directory
from tf_databuf.training.driver import Driver
from tf_databuf.training.feeds import inputs
from tf_databuf.training.feeds.feed import Feed
from tf_databuf.training.feeds.validation import validation_of
from tf_databuf.training.phases import Phases
from tf_databuf.training.run import Progress, Run
from tf_databuf.training.state import callback_state, tracked
from tf_databuf.training.state.switches import Switches
from tf_databuf.training.workers import Workers

_Function = TypeVar("_Function", bound=Callable[..., Any])

# After `x`, as in `model.fit`.
_POSITIONAL = (
    *("y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data"),
    *("shuffle", "class_weight", "sample_weight", "initial_epoch", "steps_per_epoch"),
    *("validation_steps", "validation_batch_size", "validation_freq"),
)


def _also_called_like_keras(function: _Function) -> _Function:
    """Where `checkpoint_dir` is named, the other arguments may stand as in `model.fit`."""

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        if "x" in named and "data" not in named and len(positional) < 2:
            named["data"] = named.pop("x")
        if "checkpoint_dir" not in named or len(positional) > 2 + len(_POSITIONAL):
            return function(*positional, **named)
        return function(
            *positional[:2], **dict(zip(_POSITIONAL, positional[2:], strict=False)), **named
        )

    return cast(_Function, call)


@_also_called_like_keras
@backends.placed
def fit(
    model: keras.Model,
    data: Any,
    checkpoint_dir: PathLike,
    epochs: int = 1,
    save_every: int | None = None,
    track: Mapping[str, Any] | None = None,
    *,
    exact: bool = True,
    y: Any = None,
    batch_size: int | None = None,
    allow_new_data: bool = False,
    **keras_fit_arguments: Any,
) -> keras.callbacks.History:
    """Runs `model.fit`, saves as it goes, and carries on from the newest checkpoint.

    However often it is stopped and called again, the weights, the optimizer, the metrics and the
    history come out as in an unbroken run. SIGTERM and Ctrl-C finish the step and save first.

    >>> import keras
    >>> model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> x, y = np.ones([8, 2]), np.ones([8])
    >>> tdb.fit(model, x, y, checkpoint_dir="run", epochs=2, verbose=0).epoch
    [0, 1]
    >>> tdb.fit(model, x, y, checkpoint_dir="run", epochs=3, verbose=0).epoch  # Trains one more.
    [0, 1, 2]

    Args:
        model: a compiled Keras model, on TensorFlow, JAX or PyTorch.
        data: `model.fit`'s `x`: arrays, tensors or pandas objects, a `tf.data.Dataset` or a
            `PyDataset`. Or `.batches(...)`, a `tdb.DataLoader`, a bucket iterator, or another
            trackable iterable. With several workers, each passes its own shard.
        checkpoint_dir: the folder of this run. Where it is given by name, the arguments after
            `data` stand in `model.fit`'s order.
        epochs: the number of epochs in the whole run.
        save_every: the steps between saves; by default, a minute's worth. Every epoch's end is
            saved too.
        track: other objects to save with the model, by name: any that a `Checkpointer` takes.
        exact: whether to refuse a pipeline or a model that cannot be resumed exactly.
        y: the targets, where `data` is arrays.
        batch_size: where `data` is arrays; by default 32.
        allow_new_data: whether a run whose data has changed keeps its weights, its optimizer and
            its epoch, and starts that epoch on the new data. Otherwise it is refused.
        **keras_fit_arguments: as for `model.fit`. Of a callback, the attributes that the run has
            changed are saved, or else what its `get_state()` gives and `set_state(state)` takes.

    Returns:
        The history of all epochs, including those of earlier calls.

    Raises:
        ValueError: the run could not be resumed exactly, or the checkpoint is of another model or
            of other data. The checkpoint is left as it is.
    """
    arguments = keras_fit_arguments
    _check_model(model)
    if not isinstance(checkpoint_dir, str | bytes | os.PathLike):
        raise TypeError(
            'tdb.fit needs the folder of the run, as in checkpoint_dir="run", and has a '
            f"{type(checkpoint_dir).__name__} in its place. Unless named, it follows the data."
        )
    if arguments.pop("x", None) is not None:
        raise TypeError("tdb.fit: x is another name for data. Pass only one of them.")
    epochs = integer("tdb.fit: epochs", epochs, 0)
    initial_epoch = integer("tdb.fit: initial_epoch", arguments.pop("initial_epoch", 0), 0)
    if save_every is not None:
        save_every = integer("tdb.fit: save_every", save_every, 1)
    if (steps_per_epoch := arguments.pop("steps_per_epoch", None)) is not None:
        steps_per_epoch = integer("tdb.fit: steps_per_epoch", steps_per_epoch, 1)
    if batch_size is not None:
        batch_size = integer("tdb.fit: batch_size", batch_size, 1)
    track = tracked.checked({} if track is None else track)
    callbacks = _callback_list(arguments.pop("callbacks", None))
    verbose = arguments.pop("verbose", "auto")

    backend = backends.current()
    workers = Workers(backend.strategy_of(model))
    phases = Phases(model, checked_directory("tdb.fit: checkpoint_dir", checkpoint_dir), epochs)
    directory = phases.folder
    given = inputs.Inputs(
        data=data,
        y=y,
        batch_size=batch_size,
        steps_per_epoch=steps_per_epoch,
        initial_epoch=initial_epoch,
        **{name: arguments.pop(name) for name in inputs.OF_KERAS if name in arguments},
    )
    feed = given.feed(directory, exact)
    pieces = workers.replicas if _is_unsharded(feed, workers) else workers.local_replicas
    steps = arguments.get("validation_steps")
    validation = validation_of(given.validation_data, steps, directory, exact)
    if isinstance(given.validation_data, tuple | list):
        arguments["validation_batch_size"] = arguments.get("validation_batch_size") or batch_size
    run = Run(
        directory=directory,
        model=model,
        feed=feed,
        step=backend.step(model, given.class_weight, pieces, Switches(model, directory), workers),
        validation=validation,
        track=track,
        workers=workers,
        exact=exact,
        allow_new_data=boolean("tdb.fit: allow_new_data", allow_new_data),
        progress=Progress(epoch=initial_epoch),
        callbacks=callbacks,
    )
    if exact:
        hazards = feed.hazards(validation.stages)
        reports.report("this pipeline", hazards, track, reports.IN_TRAINING_DATA)
        hazards = validation.hazards(feed.stages, track.values())
        reports.report("the validation data", hazards, track, reports.ELSEWHERE)
    with contextlib.closing(run):
        if (checkpoint := run.load()) and verbose != 0:
            print(_greeting(checkpoint.path, run, epochs, phases), flush=True)
        if run.progress.epoch < epochs and not run.progress.stopped:
            phases.warn_of_later_ones()
        driver = Driver(
            run,
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            save_every=save_every,
            verbose=verbose,
        )
        with phases.running():
            return driver.fit(**arguments, shuffle=False)


def _greeting(path: str, run: Run, epochs: int, phases: Phases) -> str:
    progress = run.progress
    if (progress.stopped or progress.epoch >= epochs) and phases.later_ones():
        return f"tdb.fit: the phase in {path} is finished, and a later one has begun."
    if progress.stopped:
        return f"tdb.fit: a callback has stopped the run in {path}. Use another checkpoint_dir."
    if progress.epoch >= epochs:
        return f"tdb.fit: the run in {path} is finished. Raise epochs or change checkpoint_dir."
    return " ".join([f"tdb.fit: resuming from {path}, after {progress.step:,} steps.", *run.news])


def _check_model(model: Any) -> None:
    if keras.backend.backend() not in backends.NAMES or not isinstance(model, keras.Model):
        raise TypeError(
            f"tdb.fit needs a Keras 3 model on TensorFlow, JAX or PyTorch, not a {type(model)} "
            f"with the backend {keras.backend.backend()}."
        )
    if not model.compiled:
        raise ValueError("tdb.fit: call model.compile() first.")


def _callback_list(callbacks: Any) -> callback_state.Callbacks:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    callbacks = tf.nest.flatten(callbacks or [])
    callback_state.check(callbacks)
    return callbacks


def _is_unsharded(feed: Feed, workers: Workers) -> bool:
    """Whether all workers have the same dataset, so that each must take its part of a batch."""
    if workers.count == 1 or not feed.may_be_shared:
        return False
    description = feed.description()
    layout = description.get("layout", {})
    table = workers.exchange(
        [
            zlib.crc32(json.dumps(description).encode()),
            layout.get("num_shards", 1),
            layout.get("shard_index", 0),
        ]
    )
    digests, counts, indices = table.T.tolist()
    shards = sorted(zip(indices, counts, strict=True))
    if max(counts) > 1 and shards != [(index, workers.count) for index in range(workers.count)]:
        raise ValueError(
            f"tdb.fit: {workers.count} workers read the (shard_index, num_shards) {shards}, which "
            f"would lose or repeat rows. Give worker i the shard i of {workers.count}."
        )
    if len(set(digests)) > 1:
        return False
    warnings.warn(
        "tdb.fit: all workers have the same dataset, so each reads every row and trains on its "
        "part of each batch. Give each its own shard to read less.",
        stacklevel=5,
    )
    return True
