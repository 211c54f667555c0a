"""Gives a pipeline on one of Keras's loaders the seed that it had in an earlier process.

Without `seed=`, `image_dataset_from_directory` and its kin draw one. With it they put their files,
labels or windows in NumPy's shuffled order, and seed a `shuffle`, where it can be read. The result
is only a guess at the earlier pipeline, which the caller has to check by its fingerprint.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines.stages import Stage

_MOST_SEED = 1_000_000  # Keras draws below this.

# What takes the place of each dataset. It holds the datasets, which compare by identity.
Rebuilt = Mapping[tf.data.Dataset, tf.data.Dataset]


def shuffle_seeds(stages: Sequence[Stage]) -> list[int]:
    return [int(stage.constant("seed2")) for stage in stages if stage.kind == "Shuffle"]


def with_seeds(stages: Sequence[Stage], seeds: Sequence[int], shared: Rebuilt) -> Rebuilt:
    """The stages with these `shuffle_seeds`. Empty if they have them, or cannot be built again.

    `shared` is of another pipeline. A shuffle that both read must stay one, to count for both.
    """
    shuffles = [stage for stage in stages if stage.kind == "Shuffle"]
    if len(shuffles) != len(seeds):
        return {}
    changes = {
        stage: (now, wanted)
        for stage, now, wanted in zip(shuffles, shuffle_seeds(stages), seeds, strict=True)
        if now != wanted and max(now, wanted) < _MOST_SEED
    }
    built = {stage.dataset: shared[stage.dataset] for stage in stages if stage.dataset in shared}
    for stage in reversed(stages):  # Inputs first.
        if stage.dataset in built:
            continue
        shuffle = next((each for each in stage.later() if each.kind == "Shuffle"), None)
        if shuffle in changes and _holds_an_order(stage):
            built[stage.dataset] = _reordered(stage, *changes[shuffle])
        elif any(each.dataset in built for each in stage.inputs):
            inputs = [built.get(each.dataset, each.dataset) for each in stage.inputs]
            if (dataset := _over(stage, inputs, changes.get(stage))) is None:
                return {}
            built[stage.dataset] = dataset
    return built


def _holds_an_order(stage: Stage) -> bool:
    """Whether it is a list of files or labels, or the starts of a time series' windows."""
    if stage.kind == "Tensor" and stage.consumer and (zipped := stage.consumer.consumer):
        return zipped.kind == "Zip" and zipped.inputs[0].kind == "Range"
    return stage.kind == "TensorSlice" and isinstance(stage.dataset.element_spec, tf.TensorSpec)


def _reordered(source: Stage, seed: int, wanted: int) -> tf.data.Dataset:
    rows = source.arguments["tensors:0"]
    now, then = (np.random.RandomState(each).permutation(len(rows)) for each in (seed, wanted))
    make = tf.data.Dataset.from_tensors
    make = make if source.kind == "Tensor" else tf.data.Dataset.from_tensor_slices
    return make(tf.gather(rows, np.argsort(now)[then]))


def _over(
    stage: Stage, inputs: list[tf.data.Dataset], change: tuple[int, int] | None
) -> tf.data.Dataset | None:
    if stage.own:
        return stage.dataset.over(*inputs)
    if stage.kind != "Shuffle":
        return _tf_private.datasets.applied_again(stage.dataset, stage.kind, inputs)
    seed = change[1] if change else None if stage.is_unseeded else int(stage.constant("seed2"))
    return inputs[0].shuffle(stage.constant("buffer_size"), seed, stage.counts_epochs)
