"""Keras's models, callbacks and adapters. Keras is imported only when it is needed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

if TYPE_CHECKING:
    import keras


# What the callbacks of these names remember from one epoch or batch to the next.
CALLBACK_ATTRIBUTES = {
    "CSVLogger": ("keys",),
    "EarlyStopping": ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    "History": ("epoch", "history"),
    "ModelCheckpoint": (
        "best",
        "_batches_seen_since_last_saving",
        "_last_batch_seen",
    ),
    "ReduceLROnPlateau": ("wait", "cooldown_counter", "best"),
    "SwapEMAWeights": ("_ema_weights_in_model",),
    "TensorBoard": ("_global_train_batch", "_global_test_batch"),
}


def class_weight_function(class_weight: Mapping[int, float]) -> Callable[..., Any]:
    """Keras's function from `(x, y)` to `(x, y, sample_weight)`."""
    from keras.src.trainers.data_adapters import tf_dataset_adapter

    return tf_dataset_adapter.make_class_weight_map_fn(class_weight)


def packed_arrays(x: Any, y: Any, sample_weight: Any, class_weight: Any) -> Any:
    """The tuple that `model.fit` takes its batches from, after its checks of arrays."""
    from keras.src.trainers.data_adapters import array_data_adapter, array_slicing

    adapter = array_data_adapter.ArrayDataAdapter(x, y, sample_weight, class_weight=class_weight)
    return array_slicing.convert_to_sliceable(adapter._inputs, target_backend="tensorflow")


def are_arrays(nest: Any) -> bool:
    from keras.src.trainers.data_adapters import array_data_adapter

    return array_data_adapter.can_convert_arrays(nest)


def split_arrays(arrays: Any, validation_split: float) -> tuple[Any, Any]:
    from keras.src.trainers.data_adapters import array_slicing

    return array_slicing.train_validation_split(arrays, validation_split)


def is_sparse_array(value: Any) -> bool:
    """Whether it is the tuple that stands for a sparse matrix in `packed_arrays`."""
    from keras.src.trainers.data_adapters import array_slicing

    return isinstance(value, array_slicing.TensorflowSparseWrapper)


def rows_of_sparse_array(array: Any, rows: tf.Tensor) -> tf.SparseTensor:
    from keras.src.trainers.data_adapters import array_slicing

    return array_slicing.slice_tensorflow_sparse_wrapper(array, rows)


def weights_of_classes(y: Any, class_weight: Mapping[int, float]) -> Any:
    """As for arrays, where a class that is not named weighs 1."""
    from keras.src.trainers.data_adapters import data_adapter_utils

    return data_adapter_utils.class_weight_to_sample_weights(y, class_weight)


def layers_in(layer: keras.Layer) -> list[keras.Layer]:
    """A layer and the layers inside it, at any depth."""
    return list(layer._flatten_layers())


def layers_by_path(model: keras.Model) -> dict[str, keras.Layer]:
    """Each layer once, parents first, by a path that building the model does not change."""
    import keras

    found: dict[int, tuple[str, keras.Layer]] = {}

    def visit(path: str, layer: keras.Layer) -> None:
        if id(layer) not in found:
            found[id(layer)] = path, layer
            inner = (
                each for each in layer._layers if not isinstance(each, keras.layers.InputLayer)
            )
            for number, each in enumerate(inner):
                visit(f"{path}.layers[{number}]", each)

    visit("model", model)
    return dict(found.values())


def own_trainable_weights(layer: keras.Layer) -> list[keras.Variable]:
    """The weights of this very layer that its `trainable` sets, frozen or not."""
    return list(layer._trainable_variables)


def global_seed_generator(create: bool) -> Any:
    """What `keras.random` draws from when it gets no seed. Keras makes it at its first use."""
    from keras.src.backend.common import global_state
    from keras.src.random import seed_generator

    if create:
        return seed_generator.global_seed_generator()
    return global_state.get_global_attribute("global_seed_generator")


def compilation_of(model: keras.Model) -> object:
    """An object that each `compile` replaces."""
    return getattr(model, "_compile_config", None)


@contextlib.contextmanager
def keeping_raw_weights(callbacks: Iterable[keras.callbacks.Callback]) -> Iterator[None]:
    """Inside, SwapEMAWeights doesn't overwrite the raw weights at the end of the last epoch."""
    swaps = [each for each in callbacks if hasattr(each, "_finalize_ema_values")]
    for each in swaps:
        each._finalize_ema_values = lambda: None
    try:
        yield
    finally:
        for each in swaps:
            del each._finalize_ema_values


def drop_raw_weights(callbacks: Iterable[keras.callbacks.Callback]) -> None:
    """Makes up for what `keeping_raw_weights` has held back."""
    for each in callbacks:
        if hasattr(each, "_finalize_ema_values") and each._ema_weights_in_model:
            each._finalize_ema_values()


def build_for(model: keras.Model, batch: Any) -> None:
    """Creates the variables of the model, its metrics and its optimizer. Specs do as a batch."""
    model._symbolic_build(data_batch=batch)


@contextlib.contextmanager
def without_building(model: keras.Model) -> Iterator[None]:
    """Keeps Keras from building on its own first batch, which fails with several workers."""
    vars(model)["_maybe_symbolic_build"] = lambda *_, **__: None
    try:
        yield
    finally:
        del vars(model)["_maybe_symbolic_build"]


def repeating(batch: Any) -> Any:
    """Endless data for `model.fit` on JAX or PyTorch, which costs nothing to loop over."""
    from keras.src.trainers.data_adapters.data_adapter import DataAdapter

    class Repeating(DataAdapter):
        num_batches = batch_size = has_partial_batch = partial_batch_size = None

        def get_numpy_iterator(self, **_: Any) -> Iterator[Any]:
            return itertools.repeat(batch)

        get_jax_iterator = get_torch_dataloader = get_numpy_iterator

    return Repeating()


def on_jax_devices(batch: Any) -> Any:
    """A nest of arrays, spread over the devices as the current distribution says."""
    from keras.src.backend.jax import trainer

    return (getattr(trainer, "_data_to_jax_arrays_on_devices", None) or trainer._distribute_data)(
        batch
    )


def with_jax_dtypes(batch: Any) -> Any:
    """A nest of arrays, in which those of 64 bits stay so if Keras's settings ask for that."""
    from keras.src.backend.jax import trainer

    return trainer._keep_64bit_dtypes(batch) if hasattr(trainer, "_keep_64bit_dtypes") else batch


def as_jax_sparse(tensor: tf.SparseTensor) -> Any:
    from keras.src.trainers.data_adapters import data_adapter_utils

    return data_adapter_utils.tf_sparse_to_jax_sparse(tensor)


def sync_jax_state(model: keras.Model) -> None:
    """Puts the values that Keras's loop carries back into the variables."""
    model.jax_state_sync()


def give_back_jax_state(model: keras.Model, state: Any) -> None:
    """The same for the `state` of a train or test function, which Keras's loop has not seen."""
    parts = ["trainable", "non_trainable", *["optimizer"] * (len(state) == 4), "metrics"]
    model._jax_state = {f"{part}_variables": each for part, each in zip(parts, state, strict=True)}
    model._jax_state_synced = False
    sync_jax_state(model)


def choose_monitor_direction(callback: keras.callbacks.Callback) -> None:
    """Keras does this at the first epoch's end, and some versions then forget the best value."""
    if hasattr(callback, "_set_monitor_op") and callback.monitor_op is None:
        callback._set_monitor_op()


def restart_validation(model: keras.Model) -> None:
    """With `validation_steps`, early versions of Keras 3 go on where the last validation ended."""
    if iterator := getattr(model, "_eval_epoch_iterator", None):
        iterator._current_iterator = None


def wait_for(callbacks: keras.callbacks.CallbackList) -> None:
    """Waits for the `on_train_batch_end` calls that Keras runs in other threads."""
    if hasattr(callbacks, "_flush_futures"):
        callbacks._flush_futures()


def set_keras_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    """Attaches the mask that later layers, losses and metrics see."""
    tensor._keras_mask = mask
