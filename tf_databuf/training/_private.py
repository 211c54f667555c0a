"""The private names of TensorFlow and Keras that training uses."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras.src.trainers.data_adapters import tf_dataset_adapter
from tensorflow.python.data.ops import structured_function
from tensorflow.python.framework import op_def_registry
from tensorflow.python.trackable.base import Trackable

_IGNORE_EXTERNAL_STATE = 1

# What Keras's callbacks remember from one epoch or batch to the next.
CALLBACK_ATTRIBUTES = {
    keras.callbacks.CSVLogger: ("keys",),
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    keras.callbacks.History: ("epoch", "history"),
    keras.callbacks.ModelCheckpoint: (
        "best",
        "_batches_seen_since_last_saving",
        "_last_batch_seen",
    ),
    keras.callbacks.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    keras.callbacks.SwapEMAWeights: ("_ema_weights_in_model",),
    keras.callbacks.TensorBoard: ("_global_train_batch", "_global_test_batch"),
}


class SavedTensors(Trackable):
    """A trackable whose state is the tensors that `export` gives and `accept` takes back."""

    def export(self) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def accept(self, tensors: dict[str, tf.Tensor]) -> None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return self.export()

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> None:
        self.accept(tensors)


def op_definition(name: str) -> Any:
    """The OpDef, or None where `name` is a function's."""
    return op_def_registry.get(name)


def inputs_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    return list(dataset._inputs())


def arguments_of(dataset: tf.data.Dataset) -> dict[str, Any]:
    """The tensors and concrete functions that one transformation was built with, by name."""
    arguments = {}
    for attribute, value in sorted(vars(dataset).items()):
        if attribute == "_variant_tensor_attr" and type(dataset).__name__ != "_VariantDataset":
            continue
        for i, item in enumerate(value if isinstance(value, list | tuple) else [value]):
            if isinstance(item, structured_function.StructuredFunctionWrapper):
                arguments[f"{attribute.strip('_')}:{i}"] = item.function
            elif isinstance(item, tf.Tensor):
                arguments[f"{attribute.strip('_')}:{i}"] = item
    return arguments


def keeps_order(dataset: tf.data.Dataset) -> bool | None:
    """The `deterministic` argument of a parallel transformation; None leaves it to the options."""
    choices = {"default": None, "false": False, False: False}
    return choices.get(getattr(dataset, "_deterministic", True), True)


def graph_of(variant: tf.Tensor) -> tf.compat.v1.GraphDef:
    graph = tf.raw_ops.DatasetToGraphV2(
        input_dataset=variant, external_state_policy=_IGNORE_EXTERNAL_STATE
    )
    return tf.compat.v1.GraphDef.FromString(graph.numpy())


def iterator_state(iterator: tf.data.Iterator) -> tf.Tensor:
    """A vector of variants, with an item for each transformation and each buffered element."""
    return tf.raw_ops.SerializeIterator(
        resource_handle=iterator._iterator_resource, external_state_policy=_IGNORE_EXTERNAL_STATE
    )


def set_iterator_state(iterator: tf.data.Iterator, state: tf.Tensor) -> None:
    tf.raw_ops.DeserializeIterator(resource_handle=iterator._iterator_resource, serialized=state)


def class_weight_function(class_weight: Mapping[int, float]) -> Callable[..., Any]:
    """Keras's function from `(x, y)` to `(x, y, sample_weight)`."""
    return tf_dataset_adapter.make_class_weight_map_fn(class_weight)


def layers_of(model: keras.Model) -> list[keras.Layer]:
    return list(model._flatten_layers())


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
