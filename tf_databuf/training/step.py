"""The model's `train_step` as a function of a batch, so that the iterator can stay outside."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.training import notices
from tf_databuf.training.draws import EagerDraws, TracedStep, first_key
from tf_databuf.training.switches import Changes, Switches, frozen_in
from tf_databuf.training.usage import Usage, Watch

Shapes = list[list[int | None] | None]
Logs = dict[str, Any]


class Step:
    """Runs training steps.

    Like Keras, it traces once for the first batch's shapes, and again with unknown dimensions for
    batches that differ. Two traces may round differently, so which one a batch gets depends only on
    `shapes`, which is saved with the run. A trace also keeps the switches that it was made with,
    such as `trainable`, so a resumed run makes it with those in `traced_with`.

    Args:
        model: a compiled model.
        class_weight: as for `model.fit`.
        pieces: among how many replicas a batch is split: this worker's, or those of all.
        switches: the model's.
        worker: this one's index.

    Attributes:
        draws_in_test: whether the trace of `test_step` has stateful random ops.
    """

    def __init__(
        self,
        model: keras.Model,
        class_weight: Mapping[int, float] | None,
        pieces: int,
        switches: Switches,
        worker: int,
    ) -> None:
        self.draws_in_test = False
        self.eager_draws = EagerDraws()
        self.first_key = first_key(worker)
        self._draws_eagerly = False
        self.switches = switches
        self.traced_with: dict[str, Changes] = {}
        self.shapes: dict[str, Shapes] = {}
        self._model = model
        self._weigh = _tf_private.class_weight_function(class_weight) if class_weight else None
        self._pieces = pieces
        self._options = repr((class_weight, pieces))
        self._has_warned = False
        model.make_train_function()
        self.discard_traces()

    def discard_traces(self) -> None:
        """Follows the model's `make_train_function(force=True)`."""
        # Kept on Keras's own function, so that `compile` discards them with it.
        self._traces = (
            vars(self._model.train_function).setdefault("tdb", {}).setdefault(self._options, {})
        )
        self._in_use: dict[str, Any] = {}
        self.traced_with = {k: v for k, v in self.traced_with.items() if k in ("build", "test")}

    def __call__(self, batch: Any, number: int) -> Logs:
        """`number`: of the steps before this one, in the whole run."""
        shapes = _shapes_of(batch)
        if shapes != self.shapes.setdefault("first", shapes):
            general = self.shapes.get("general", self.shapes["first"])
            shapes = self.shapes["general"] = list(map(_covering, general, shapes))
        key = self.first_key + number
        if not self._model.run_eagerly:
            return self._trace(batch, shapes)(batch, key)
        with self.eager_draws.under(key) if self._draws_eagerly else contextlib.nullcontext():
            return self._run(batch)

    def build(self, example: Any) -> tuple[Usage, Logs]:
        """Creates every variable of training.

        A model that runs eagerly has to take a step on `example` for that, and gives its logs.
        """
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

    def usage_of_test(self, specs: Any) -> Usage | None:
        """That of `test_step` for such batches, or None where only running it can tell."""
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
        self.draws_in_test = bool(traced and traced.draws)
        return traced and traced.usage()

    def try_test(self, batch: Any, watch: Watch) -> None:
        """Runs `test_step` on a batch, for the sake of `watch`. It may be no batch for it."""
        with contextlib.suppress(Exception):
            self._on_replicas(watch.around(self._model.test_step), batch)

    def tracing(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Inside, the switches are as they were when the run first made the trace of this name."""
        return self.switches.tracing_with(
            self.traced_with.setdefault(name, self.switches.changes())
        )

    def warn_of_stale_traces(self, changes: Changes) -> None:
        traces = (each for name, each in self.traced_with.items() if name not in ("build", "test"))
        if not self._has_warned and any(frozen_in(each) != frozen_in(changes) for each in traces):
            self._has_warned = True
            notices.warn(
                "a callback has changed trainable. As in model.fit, the steps that are already "
                "traced ignore that, until it calls model.make_train_function(force=True)."
            )

    def run_from(
        self, iterator: tf.data.Iterator, number: int, steps: int, logs: Logs
    ) -> tuple[int, Logs]:
        """Takes up to `steps` steps in one call. Gives their number and the last logs."""
        arguments = (
            iterator,
            tf.constant(self.first_key + number, tf.int64),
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

    def _trace(self, batch: Any, shapes: Shapes) -> Any:
        name = repr(shapes)
        if name not in self._in_use:
            specs = _specs(batch, shapes)
            self._in_use[name] = self._cached(name, repr(specs), lambda: self._concrete(specs))
        return self._in_use[name]

    def _cached(self, name: str, signature: str, trace: Callable[[], Any]) -> Any:
        with self.tracing(name):
            key = signature, repr(self.switches.read())
            if key not in self._traces:
                # Under both keys, since a layer's `build` may set switches.
                self._traces[key] = self._traces[signature, repr(self.switches.read())] = trace()
            return self._traces[key]

    def _concrete(self, specs: Any) -> Any:
        strategy = self._model.distribute_strategy
        if strategy.num_replicas_in_sync > 1:
            with strategy.scope():  # Replicas must not race to create the variables.
                _tf_private.build_for(self._model, specs)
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


def own_test_function(model: keras.Model, keys: Callable[[], int]) -> Callable[[Any], Logs]:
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
