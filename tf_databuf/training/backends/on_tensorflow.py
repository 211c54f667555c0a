"""Training on TensorFlow, whose traces show all that a step uses."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training.backends.backend import Backend
from tf_databuf.training.backends.draws import EagerDraws, TracedStep, first_key, test_keys
from tf_databuf.training.backends.step import Function, Logs, Shapes, TrainStep
from tf_databuf.training.backends.usage import Usage, Watch
from tf_databuf.training.endings import past_keras


class TensorFlowStep(TrainStep):
    """Traces `train_step` for a batch and a key, from which its random ops draw.

    Like Keras, it traces once for the first batch's shapes, and again with unknown dimensions for
    batches that differ. Two traces may round differently, so which one a batch gets depends only on
    `shapes`, which is saved with the run.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.builds_by_stepping = self._model.run_eagerly
        self._draws_eagerly = self._draws_in_test = False
        self._eager_draws = EagerDraws()
        self._first_key = first_key(self._workers.index)
        self._test_keys = test_keys(self._first_key)
        self._own_test: Function | None = None
        weights = self._class_weight
        self._weigh = _tf_private.models.class_weight_function(weights) if weights else None
        self._find_traces()

    def __call__(self, batch: Any, number: int) -> Logs:
        shapes = _shapes_of(batch)
        if shapes != self.shapes.setdefault("first", shapes):
            general = self.shapes.get("general", self.shapes["first"])
            shapes = self.shapes["general"] = list(map(_covering, general, shapes))
        key = self._first_key + number
        if not self._model.run_eagerly:
            return self._trace(batch, shapes)(batch, key)
        with self._eager_draws.under(key) if self._draws_eagerly else contextlib.nullcontext():
            return self._run(batch)

    def build(self, example: Any) -> tuple[Usage, Logs]:
        if not self.shapes:
            self.shapes["first"] = _shapes_of(example)
        if not self._model.run_eagerly:
            specs = _specs(example, self.shapes["first"])
            return self._cached("build", repr(specs), lambda: self._concrete(specs)).usage(), {}
        self.switches.put(self.traced_with.setdefault("build", self.switches.changes()))
        watch = Watch()
        logs = self._run(example, watch.around(self._model.train_step))
        self.switches.changes()  # Takes note of the attributes that building has added.
        self._draws_eagerly = watch.has_drawn()
        return watch.usage(), logs

    @contextlib.contextmanager
    def stand_in(self) -> Iterator[tf.data.Dataset]:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        zeros = tf.data.Dataset.from_tensors(tf.zeros(self._workers.replicas)).repeat()
        with _tf_private.models.without_building(self._model):
            yield zeros.with_options(options)

    def test_function(
        self, function: Function, watched: Callable[[Function], Function], *arguments: Any
    ) -> Logs:
        model, (iterator,) = self._model, arguments
        if self._workers.count > 1 or (self._is_validating and self._draws_in_test):
            self._own_test = self._own_test or _own_test_function(model, self._next_test_key)
            function = self._own_test
        if not self._is_validating:
            return function(iterator)
        with contextlib.ExitStack() as stack:
            if type(model).make_test_function is keras.Model.make_test_function:
                # Early versions of Keras 3 end the data with the very error that a step may raise.
                if model.steps_per_execution == 1:
                    iterator = iter([next(iterator)])
                stack.enter_context(past_keras())
            if model.run_eagerly:
                stack.enter_context(self._eager_draws.under(self._next_test_key()))
            elif not self._has_validated:
                stack.enter_context(self._tracing("test"))
            return watched(function)(iterator)

    def begin_validation(self, number: int) -> None:
        super().begin_validation(number)
        self._test_keys = test_keys(self._first_key + number)

    def discard_test_traces(self) -> None:
        super().discard_test_traces()
        self._own_test = None

    def usage_of_test(self, specs: Any) -> Usage | None:
        model = self._model
        if model.run_eagerly:
            return None
        # Keras traces for the shapes that it meets, which a model may rely on.
        shapes, like = _shapes_of(specs), self.shapes["first"]
        specs = _specs(specs, list(map(_filled, shapes, like + [None] * len(shapes))))

        def trace() -> TracedStep | None:
            run = tf.autograph.experimental.do_not_convert(
                lambda batch: self._on_replicas(model.test_step, batch)
            )
            # These shapes are a guess. A fault of the model comes up again when Keras validates.
            with contextlib.suppress(Exception):
                return TracedStep(tf.function(run).get_concrete_function(specs), jit_compile=False)
            return None

        traced = self._cached("build", f"test {specs}", trace)
        self._draws_in_test = bool(traced and traced.draws)
        return traced and traced.usage()

    def try_test(self, batch: Any, watch: Watch) -> None:
        with contextlib.suppress(Exception):
            self._on_replicas(watch.around(self._model.test_step), batch)

    def run_from(
        self, iterator: tf.data.Iterator, number: int, steps: int, logs: Logs
    ) -> tuple[int, Logs]:
        if self._workers.count > 1 or self._model.run_eagerly:
            return 0, logs
        arguments = (
            iterator,
            tf.constant(self._first_key + number, tf.int64),
            tf.constant(steps),
            logs,
        )
        if "loop" not in self._in_use:

            def trace() -> Any:
                specs = iterator.element_spec
                step = self._traced(_specs(specs, _shapes_of(specs)))
                loop = tf.function(functools.partial(_loop, step), autograph=False)
                loop.get_concrete_function(*arguments)
                return loop

            self._in_use["loop"] = self._cached("loop", f"loop {iterator.element_spec}", trace)
        taken, logs = self._in_use["loop"](*arguments)
        return int(taken), logs

    def _next_test_key(self) -> int:
        return next(self._test_keys)

    def _trace(self, batch: Any, shapes: Shapes) -> Any:
        name = repr(shapes)
        if name not in self._in_use:
            specs = _specs(batch, shapes)
            self._in_use[name] = self._cached(name, repr(specs), lambda: self._concrete(specs))
        return self._in_use[name]

    def _concrete(self, specs: Any) -> Any:
        strategy = self._model.distribute_strategy
        if strategy.num_replicas_in_sync > 1:
            with strategy.scope():  # Replicas must not race to create the variables.
                _tf_private.models.build_for(self._model, specs)
        return self._traced(specs)

    def _traced(self, specs: Any) -> TracedStep:
        run = tf.autograph.experimental.do_not_convert(lambda batch: self._run(batch))  # As Keras.
        jit_compile = self._model.jit_compile
        function = tf.function(run, jit_compile=jit_compile).get_concrete_function(specs)
        return TracedStep(function, jit_compile)

    def _run(self, batch: Any, step: Callable[[Any], Logs] | None = None) -> Logs:
        batch = self._weigh(*batch) if self._weigh else batch
        return self._on_replicas(step or self._model.train_step, batch)

    def _on_replicas(self, step: Callable[[Any], Logs], batch: Any) -> Logs:
        strategy = self._model.distribute_strategy
        if self._pieces > 1:
            batch = strategy.experimental_distribute_values_from_function(
                functools.partial(_piece, batch, self._pieces)
            )
        return _mean_of_replicas(strategy, strategy.run(step, args=(batch,)))


class TensorFlow(Backend):
    step = TensorFlowStep
    prefers_numpy = False

    def strategy_of(self, model: keras.Model) -> tf.distribute.Strategy:
        return model.distribute_strategy

    def placement(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def variable_of(self, variable: keras.Variable) -> tf.Variable:
        return variable.value


def _own_test_function(model: keras.Model, keys: Callable[[], int]) -> Callable[[Any], Logs]:
    """Stands in for Keras's, which takes no key, and fails to average scalars over workers."""
    strategy = model.distribute_strategy

    def run(batch: Any) -> Logs:
        return _mean_of_replicas(strategy, strategy.run(model.test_step, args=(batch,)))

    function = tf.function(run, reduce_retracing=True, jit_compile=model.jit_compile)
    traced = functools.cache(lambda concrete: TracedStep(concrete, model.jit_compile))

    def step(batch: Any) -> Logs:
        if model.run_eagerly:
            return run(batch)
        return traced(function.get_concrete_function(batch))(batch, keys())

    def test_function(iterator: Any) -> Logs:
        logs = step(next(iterator))
        for _, batch in zip(range(model.steps_per_execution - 1), iterator, strict=False):
            logs = step(batch)
        return logs

    return test_function


def _loop(
    step: TracedStep, iterator: tf.data.Iterator, key: tf.Tensor, steps: tf.Tensor, logs: Logs
) -> Any:
    def body(taken: tf.Tensor, limit: tf.Tensor, logs: Logs) -> Any:
        batch = iterator.get_next_as_optional()
        return tf.cond(
            batch.has_value(),
            lambda: (taken + 1, limit, step(batch.get_value(), key + tf.cast(taken, tf.int64))),
            lambda: (taken, taken, logs),
        )

    taken, _, logs = tf.while_loop(
        lambda taken, limit, _: taken < limit, body, (0, steps, logs), parallel_iterations=1
    )
    return taken, logs


def _piece(batch: Any, pieces: int, context: tf.distribute.experimental.ValueContext) -> Any:
    index = context.replica_id_in_sync_group % pieces

    def rows_of(leaf: Any) -> Any:
        if leaf is None:
            return None
        if isinstance(leaf, tf.SparseTensor):
            return tf.sparse.split(leaf, pieces, axis=0)[index]
        rows = leaf.nrows() if isinstance(leaf, tf.RaggedTensor) else leaf.shape[0]
        rows = tf.shape(leaf)[0] if rows is None else rows
        return leaf[-(-rows * index // pieces) : -(-rows * (index + 1) // pieces)]

    return tf.nest.map_structure(rows_of, batch)


def _mean_of_replicas(strategy: tf.distribute.Strategy, logs: Any) -> Logs:
    if strategy.num_replicas_in_sync == 1:
        return strategy.experimental_local_results(logs)[0]
    return tf.nest.map_structure(lambda value: strategy.reduce("MEAN", value, axis=None), logs)


def _shapes_of(batch: Any) -> Shapes:
    """Of a batch or its specs."""
    shapes = (getattr(leaf, "shape", None) for leaf in tf.nest.flatten(batch))
    return [shape.as_list() if shape else None for shape in shapes]


def _covering(one: list[int | None] | None, other: list[int | None] | None) -> Any:
    if one is None or other is None or len(one) != len(other):
        return None
    return [a if a == b else None for a, b in zip(one, other, strict=True)]


def _filled(shape: list[int | None] | None, like: list[int | None] | None) -> Any:
    if shape is None or like is None or len(shape) != len(like):
        return shape
    return [other if size is None else size for size, other in zip(shape, like, strict=True)]


def _specs(batch: Any, shapes: Shapes) -> Any:
    return tf.nest.pack_sequence_as(batch, list(map(_spec, tf.nest.flatten(batch), shapes)))


def _spec(leaf: Any, shape: list[int | None] | None) -> tf.TypeSpec | None:
    if not hasattr(leaf, "dtype"):  # None, or its spec.
        return None
    spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


BACKEND = TensorFlow()
