"""Datasets and iterators."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, map_op, structured_function
from tensorflow.python.data.util import nest

_IGNORE_EXTERNAL_STATE = 1
_FLAGS = ("reshuffle_each_iteration", "rerandomize", "stop_on_empty_dataset")

DatasetSource = dataset_ops.DatasetSource
UnaryDataset = dataset_ops.UnaryDataset
MapDataset = map_op._MapDataset


class DatasetWithFunctions(dataset_ops.UnaryDataset):
    """A transformation whose op runs `functions`, which are results of `trace`."""

    functions: list[Any]

    def _functions(self) -> list[Any]:
        return self.functions


class AdaptingIterator(iterator_ops.OwnedIterator):
    """An iterator that restores the states of several datasets with the same elements.

    `dataset_for` is given a saved state as bytes, and returns the dataset whose stages it fits.
    """

    def __init__(
        self, dataset: tf.data.Dataset, dataset_for: Callable[[bytes], tf.data.Dataset]
    ) -> None:
        super().__init__(dataset)
        self._dataset, self._dataset_for = dataset, dataset_for

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        with tf.device("CPU"):
            state = tf.io.serialize_tensor(tensors["_STATE"])
            # With `experimental_io_device`, a checkpoint restores within a graph.
            eager = tf.executing_eagerly()
            adapted = self._adapt(state) if eager else tf.py_function(self._adapt, [state], [])
        with tf.control_dependencies([] if eager else [adapted]):
            return super()._restore_from_tensors(tensors)

    def _adapt(self, state: tf.Tensor) -> Any:
        dataset = self._dataset_for(state.numpy())
        if dataset is not self._dataset:
            restart(self, dataset)
            self._dataset = dataset


def variant_of(dataset: tf.data.Dataset) -> tf.Tensor:
    """The tensor that stands for `dataset` as an op's input."""
    return dataset._variant_tensor


def flat_structure(dataset: tf.data.Dataset) -> dict[str, Any]:
    """The `output_types` and `output_shapes` attributes of the op behind `dataset`."""
    return dataset._flat_structure


def op_attributes(dataset: tf.data.Dataset, name: str | None) -> dict[str, Any]:
    """Those of `flat_structure`, and the `metadata` that carries `name`."""
    dataset._name = name
    return dataset._common_args


def trace(function: Callable[..., Any], name: str, element_spec: Any) -> Any:
    """Traces a function of one element as tf.data does. The result has a concrete `function`."""
    return structured_function.StructuredFunctionWrapper(
        function, name, input_structure=element_spec
    )


def batching_of(batched: tf.data.Dataset) -> dict[str, Any]:
    """The arguments of the op behind the result of `batch` or `padded_batch`."""
    return {
        "batch_size": batched._batch_size,
        "drop_remainder": batched._drop_remainder,
        "padded_shapes": nest.flatten(getattr(batched, "_padded_shapes", ())),
        "padding_values": nest.flatten(getattr(batched, "_padding_values", ())),
    }


def restart(iterator: tf.data.Iterator, dataset: tf.data.Dataset) -> None:
    """Destroys what an iterator has begun, whoever still refers to it.

    TensorFlow never frees the 3.5 KB of metrics of the replaced iterator.
    """
    tf.raw_ops.MakeIterator(dataset=variant_of(dataset), iterator=iterator._iterator_resource)


def inputs_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    return list(dataset._inputs())


def arguments_of(dataset: tf.data.Dataset) -> dict[str, Any]:
    """The tensors and concrete functions that one transformation was built with, by name."""
    arguments = {}
    for attribute, value in sorted(vars(dataset).items()):
        if attribute == "_variant_tensor_attr" and type(dataset).__name__ != "_VariantDataset":
            continue
        for i, item in enumerate(tf.nest.flatten(value)):
            if isinstance(item, structured_function.StructuredFunctionWrapper):
                arguments[f"{attribute.strip('_')}:{i}"] = item.function
            elif isinstance(item, tf.Tensor):
                arguments[f"{attribute.strip('_')}:{i}"] = item
    return arguments


def map_in_turn(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """A map that tf.data does not make parallel, where it is new enough to be told so."""
    can_be_told = "synchronous" in inspect.signature(dataset.map).parameters
    return dataset.map(function, **({"synchronous": True} if can_be_told else {}))


def applied_again(
    dataset: tf.data.Dataset, kind: str, inputs: list[tf.data.Dataset]
) -> tf.data.Dataset | None:
    """The last transformation of `dataset`, on other inputs. None unless it is a common one."""
    first, threads = inputs[0], getattr(dataset, "_num_parallel_calls", None)
    match kind:
        case "Map" if getattr(dataset, "_force_synchronous", False):
            return map_in_turn(first, dataset._map_func._func)
        case "Map" | "ParallelMap":
            return first.map(
                dataset._map_func._func, threads, True if threads is not None else None
            )
        case "Batch" | "ParallelBatch":
            return first.batch(dataset._batch_size, dataset._drop_remainder, threads)
        case "PaddedBatch":
            padding = dataset._padded_shapes, dataset._padding_values
            return first.padded_batch(dataset._batch_size, *padding, dataset._drop_remainder)
        case "Repeat" | "Skip" | "Take":
            return type(dataset)(first, dataset._count)
        case "Cache":
            return first.cache(dataset._filename)
        case "Filter":
            return first.filter(dataset._predicate._func)
        case "Options":
            return first.with_options(dataset.options())
        case "Prefetch":
            return first.prefetch(dataset._buffer_size)
        case "Unbatch":
            return type(dataset)(first)
        case "Zip":
            return tf.data.Dataset.zip(nest.pack_sequence_as(dataset._datasets, inputs))
    return None


def keeps_order(dataset: tf.data.Dataset) -> bool | None:
    """The `deterministic` argument of a parallel transformation; None leaves it to the options."""
    choices = {"default": None, "false": False, False: False}
    return choices.get(getattr(dataset, "_deterministic", True), True)


def flags_of(dataset: tf.data.Dataset) -> dict[str, bool]:
    """The arguments of a stock transformation that are no tensors, and decide its elements."""
    given = vars(dataset)
    flags = {name: bool(given[f"_{name}"]) for name in _FLAGS if f"_{name}" in given}
    if "reshuffle_each_iteration" in flags:  # None stands for the default.
        flags["reshuffle_each_iteration"] |= given["_reshuffle_each_iteration"] is None
    return flags


def holds_dataset(variant: tf.Tensor) -> bool:
    try:
        tf.raw_ops.DatasetCardinality(input_dataset=variant)
    except tf.errors.InvalidArgumentError:
        return False
    return True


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


def from_generator(generate: Callable[[], Any], element_spec: Any) -> tf.data.Dataset:
    """A dataset that takes `generate` with it when it goes.

    Older TensorFlow, such as 2.16, leaves each Python function with the default graph for good.
    """
    graph = tf.compat.v1.get_default_graph()
    others = len(getattr(graph, "_py_funcs_used_in_graph", []))
    dataset = tf.data.Dataset.from_generator(generate, output_signature=element_spec)
    if tf.executing_eagerly():
        kept = getattr(graph, "_py_funcs_used_in_graph", [])
        dataset._python_functions = tuple(kept[others:])
        del kept[others:]
    return dataset
