"""Every private name of TensorFlow or Keras that the package uses."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import random
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from tensorflow.core.protobuf import snapshot_pb2, struct_pb2
from tensorflow.python.autograph.core import config, function_wrappers
from tensorflow.python.autograph.operators import control_flow
from tensorflow.python.data.ops import (
    dataset_ops,
    iterator_ops,
    map_op,
    readers,
    structured_function,
)
from tensorflow.python.data.util import nest, structure
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry, ops
from tensorflow.python.lib.io import file_io
from tensorflow.python.ops import gen_io_ops, lookup_ops, script_ops
from tensorflow.python.saved_model import nested_structure_coder
from tensorflow.python.trackable.base import Trackable

if TYPE_CHECKING:
    import keras

_IGNORE_EXTERNAL_STATE = 1
_FLAGS = ("reshuffle_each_iteration", "rerandomize", "stop_on_empty_dataset")

# As with TensorFlow's own, AutoGraph leaves this code alone when a traced function calls it.
config.CONVERSION_RULES += tuple(
    config.DoNotConvert(f"tf_databuf.{part}")
    for part in (
        "buckets",
        "buffers",
        "pipelines",
        "randomness",
        "sequences",
        "snapshots",
        "tables",
    )
)

FunctionScope = function_wrappers.FunctionScope
LookupInterface = lookup_ops.LookupInterface


DatasetSource = dataset_ops.DatasetSource
UnaryDataset = dataset_ops.UnaryDataset
MapDataset = map_op._MapDataset

# tf.data's idea of a nest, in which a list is a leaf.
data_nest = nest
NoneSpec = structure.NoneTensorSpec

# The tensors that stand for an element inside tf.data, and the way back.
component_specs = structure.get_flat_tensor_specs
from_components = structure.from_compatible_tensor_list

# Runs ops at once, also where eager execution is switched off.
eagerly = context.eager_mode


flat_paths = tf.__internal__.nest.yield_flat_paths
flatten_up_to = tf.__internal__.nest.flatten_up_to
list_to_tuple = tf.__internal__.nest.list_to_tuple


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


class PythonState(tf.train.experimental.PythonState):
    """State in Python that asynchronous checkpoints save exactly too.

    TensorFlow's own is serialized on the saving thread, when training may have moved on.
    """

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """The hook for the copy that an asynchronous checkpoint writes."""
        copy = object_map.setdefault(self, _SavedText())
        # The hook is traced once, so only an op runs at every save.
        tf.py_function(lambda: copy.deserialize(self.serialize()), [], [])


class _SavedText(tf.train.experimental.PythonState):
    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        self._text = string_value


# Checkpoints.


def saved_tensors(checkpoint: tf.train.Checkpoint) -> tuple[list[tuple[Any, ...]], bool]:
    """What `write` would store, and False if a registered saver would store more.

    Each item has a tensor's owner for `restore_tensors`, its key, its slice, the device that it
    comes from, and the tensor.
    """
    from tensorflow.python.training.saving.saveable_object import SaveSpec

    by_owner, _, registered_savers, _ = checkpoint._saver._gather_serialized_tensors()
    found = []
    for owner, tensors in by_owner.items():
        for key, slices in tensors.items():
            for slice_spec, value in (slices if isinstance(slices, dict) else {"": slices}).items():
                with tf.device(value.device):
                    tensor = value.tensor if isinstance(value, SaveSpec) else value
                if tensor is not None:  # That is a variable without a value.
                    found.append((owner, key, slice_spec.strip(), str(value.device), tensor))
    return found, not registered_savers


def restore_tensors(owner: Any, tensors: dict[str, Any]) -> None:
    """Hands an owner of `saved_tensors` its tensors, by key; those in slices by slice as well."""
    named = {key.partition(".ATTRIBUTES/")[2]: value for key, value in tensors.items()}
    # An object with the older hooks comes in a converter.
    itself = owner.obj if type(owner).__name__ == "SaveableCompatibilityConverter" else owner
    if isinstance(itself, tf.train.experimental.PythonState):
        itself.deserialize(named["py_state"].numpy())
    elif owner is not None:  # The graph of the objects has no owner.
        owner._restore_from_tensors(named)


def keep_while_restoring(status: Any, value: object) -> None:
    """Keeps `value` alive while the `read` that gave `status` may still restore a new variable."""
    status._checkpoint.kept_by_tf_databuf = value


def path_being_restored() -> str | None:
    """That of the checkpoint whose restore makes this call. No hook of a trackable is told.

    A user's hook that the restore runs may save or load by itself, so the search ends at one.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("tensorflow", "tf_databuf"):
            break
        if module.startswith("tensorflow.python.checkpoint."):
            # A coordinator runs the restore, and a position stands for one object in it.
            caller: Any = frame.f_locals.get("self")
            if type(caller).__name__ == "CheckpointPosition":
                caller = caller.checkpoint
            if type(caller).__name__ == "_CheckpointRestoreCoordinator":
                return caller.save_path_string
        frame = frame.f_back
    return None


def array_over(tensor: tf.Tensor) -> Any:
    """A CPU tensor's own memory, which `numpy()` would copy."""
    return tensor._numpy()


def finish_pending_ops() -> None:
    """Where eager ops run asynchronously, waits for this thread's and raises their errors.

    `async_wait` would also use the executors of other threads, which each draw from a tf.data
    iterator makes and frees.
    """
    executor = context.context().executor
    try:
        executor.wait()
    finally:
        executor.clear_error()


# Datasets and iterators.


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


def is_batchable(spec: tf.TypeSpec) -> bool:
    return hasattr(spec, "_batch")


def batched_spec(spec: tf.TypeSpec, size: int | None) -> tf.TypeSpec:
    return spec._batch(size)


def unbatched_spec(spec: tf.TypeSpec) -> tf.TypeSpec:
    return spec._unbatch()


def batched_components(batch: Any) -> list[tf.Tensor]:
    """Each has an item for each row, which is that row's component."""
    return structure.to_batched_tensor_list(structure.type_spec_from_value(batch), batch)


def optional_contents(spec: tf.OptionalSpec) -> Any:
    return spec._element_spec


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


def resource_of(trackable: Any) -> tf.Tensor | None:
    """The handle of a table, a buffer or an iterator."""
    if isinstance(trackable, tf.saved_model.experimental.TrackableResource):
        return trackable.resource_handle
    return getattr(trackable, "_iterator_resource", None)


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


# Graphs and the Python functions in them.


def op_definition(name: str) -> Any:
    """The OpDef, or None where `name` is a function's."""
    return op_def_registry.get(name)


@contextlib.contextmanager
def watching_ops(note: Callable[[str, Any], None]) -> Iterator[None]:
    """Calls `note(name, inputs)` after each op or function that this thread runs eagerly."""
    from tensorflow.python.framework import op_callbacks

    def callback(op: str | bytes, inputs: Any, *_: Any, graph: Any = None, **__: Any) -> None:
        if graph is None:
            note(tf.compat.as_str(op), inputs)

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def eager_function_graph(name: str) -> tf.compat.v1.GraphDef:
    """A graph whose library has the function that has just run, and those that it calls."""
    graph, names = tf.compat.v1.GraphDef(), [name]
    for each in names:
        if context.context().has_function(each):
            graph.library.function.append(context.get_function_def(each))
            for node in graph.library.function[-1].node_def:
                attributes = node.attr.values()
                called = [f.name for a in attributes for f in (a.func, *a.list.func)]
                names += {*called, node.op} - {*names, ""}
    return graph


def register_functions(graph: tf.compat.v1.GraphDef, owner: object) -> None:
    """Lets ops call those of its functions that no trace has made, while `owner` lives."""
    runtime = context.context()
    runtime.ensure_initialized()
    for function in graph.library.function:
        if not runtime.has_function(name := function.signature.name):
            runtime.add_function_def(function)
            weakref.finalize(owner, runtime.remove_function, name).atexit = False


def handles_of(variable: tf.Variable) -> list[tf.Tensor]:
    """One for each copy of a distributed variable. It reads nothing, and so cannot fail."""
    copies = vars(variable).get("_values", [variable])
    return [vars(copy)["_handle"] for copy in copies if "_handle" in vars(copy)]


def seed_of_generator(variable: tf.Variable) -> tuple[int, ...] | None:
    """None unless it is the state of a Keras `SeedGenerator` or of a `tf.random.Generator`."""
    name = variable.name.rpartition("/")[2]
    if variable.dtype != tf.int64 or not name.startswith(("seed_generator_state", "StateVar")):
        return None
    state = tuple(variable.numpy().tolist())
    # Keras counts its calls after the seed. The parts of a `split` differ only in the last number.
    return state if name.startswith("StateVar") else state[:1]


def demands_seeds() -> bool:
    """Whether `enable_op_determinism` is on, under which a random op without a seed is an error."""
    from tensorflow.python.framework import config

    return config.is_op_determinism_enabled()


@contextlib.contextmanager
def eager_seed(seed: int) -> Iterator[None]:
    """`tf.random.set_seed` for a while, without the cost of dropping every kernel."""
    runtime = context.context()
    before = runtime._seed, getattr(runtime, "_rng", None)
    runtime._seed, runtime._rng = seed, random.Random(seed)
    try:
        yield
    finally:
        runtime._seed, runtime._rng = before


def drop_kernels() -> None:
    """Has the next eager random op with given seeds start their stream again."""
    context.context().clear_kernel_cache()


def python_function(token: str) -> Any:
    """What a py_function or numpy_function op with this token calls, or None if it is gone."""
    return script_ops._py_funcs.get(token)


def keep_ctrl_c_from_being_garbled() -> None:
    """Has an op that fails while Ctrl-C is pending raise KeyboardInterrupt.

    Before Python 3.12, the signal is handled in the constructor of the op's error, and TensorFlow
    raises RuntimeError in place of both. So that constructor is put off until the error is read.
    """
    if sys.version_info < (3, 12):
        with contextlib.suppress(AttributeError, ImportError):
            _register_lazy_op_error()


@functools.cache
def _register_lazy_op_error() -> None:
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import core

    class LazyError(core._NotOkStatusException):
        __init__ = Exception.__init__

        def __getattr__(self, name: str) -> Any:
            if not vars(self):
                super().__init__(*self.args)
            return object.__getattribute__(self, name)

    pywrap_tfe.TFE_Py_RegisterExceptionClass(LazyError)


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


def token_called_by(frame: FrameType) -> str | None:
    """The token of the Python function that an op calls through this frame, if it is such a one."""
    is_call = frame.f_code is script_ops.FuncRegistry.__call__.__code__
    return frame.f_locals["token"] if is_call else None


def audit_files(opened: str, listed: str, globbed: str) -> None:
    """Has tf.io.gfile, and the file readers when run eagerly, raise audit events as Python does.

    `opened` comes with a name and a mode, `listed` with a folder and `globbed` with a pattern.
    """

    def precede(owner: Any, name: str, note: Callable[..., object]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def audited(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(TypeError):  # The call will say what is wrong with it.
                note(*args, **kwargs)
            return function(*args, **kwargs)

        setattr(owner, name, audited)

    def open_file(self: Any, name: Any, mode: str, *_: Any, **__: Any) -> None:
        sys.audit(opened, name, mode)

    def copy(source: Any, target: Any, *_: Any) -> None:
        sys.audit(opened, source, "r")
        sys.audit(opened, target, "w")

    def read(filename: Any, *_: Any, **__: Any) -> None:
        if tf.executing_eagerly():
            for names in tf.nest.flatten(filename):
                names = names.numpy() if isinstance(names, ops.EagerTensor) else names
                for name in getattr(names, "flat", [names]):
                    sys.audit(opened, name, "r")

    native = file_io._pywrap_file_io
    precede(file_io.FileIO, "__init__", open_file)
    precede(native, "CopyFile", copy)
    precede(native, "GetChildren", functools.partial(sys.audit, listed))
    precede(native, "GetMatchingFiles", functools.partial(sys.audit, globbed))
    precede(gen_io_ops, "read_file", read)
    precede(readers, "_create_or_validate_filenames_dataset", read)


def session_call(
    session: tf.compat.v1.Session, feeds: list[tf.Tensor], op: tf.Operation, options: bytes
) -> Callable[[Iterable[Any]], list[Any]]:
    """Runs `op`, which the session knows, on an array for each feed, and gives its outputs.

    `Session.run` spends as long in Python as a call to a server takes.
    """
    from tensorflow.python.client import pywrap_tf_session

    inputs, outputs = ([each._as_tf_output() for each in side] for side in (feeds, op.outputs))

    def call(arrays: Iterable[Any]) -> list[Any]:
        fed = dict(zip(inputs, arrays, strict=True))
        buffer = pywrap_tf_session.TF_NewBufferFromString(options)
        try:
            return session._call_tf_sessionrun(buffer, fed, outputs, [op._c_op], None)
        finally:
            pywrap_tf_session.TF_DeleteBuffer(buffer)

    return call


def hides_interrupt(error: BaseException) -> bool:
    """An op that fails while a Ctrl-C is pending raises a RuntimeError, with nothing but a text."""
    return type(error) is RuntimeError and "REPLACED BY KeyboardInterrupt" in str(error)


def user_part(value: object) -> Any:
    """The user's callable in one of TensorFlow's holders, or None if `value` is no such holder."""
    if isinstance(value, script_ops.EagerFunc | structured_function.StructuredFunctionWrapper):
        return value._func
    if isinstance(value, tf.data.Dataset._GeneratorState):
        return value._generator
    return None


def function_def(graph: tf.Graph, name: str) -> Any:
    """The FunctionDef called `name` in `graph` or a graph around it, or None."""
    while graph is not None:
        if (function := graph._get_function(name)) is not None:
            return function.cached_definition
        graph = getattr(graph, "outer_graph", None)
    return None


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function as tf.data would call it: through AutoGraph, unless that is off."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def loop_like_an_iterator(kind: type) -> None:
    """Has AutoGraph turn `for` over a `kind` into a graph loop on its `get_next_as_optional`."""
    control_flow.for_loop_registry.register(kind, control_flow._tf_iterator_for_stmt)


# What TensorFlow's own snapshots store.


def parse_stock_metadata(encoded: bytes) -> Any:
    """The record in a stock snapshot.metadata, or None if the bytes are something else."""
    try:
        record = snapshot_pb2.SnapshotMetadataRecord.FromString(encoded)
    except DecodeError:
        return None
    return record if record.run_id else None


def parse_stock_spec(encoded: bytes) -> Any:
    """The spec in a dataset_spec.pb, or None. It is a protocol buffer: nothing is imported."""
    try:
        return nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(encoded))
    except (DecodeError, nested_structure_coder.NotEncodableError, TypeError, ValueError):
        return None


# Keras.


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
