"""The model's `train_step` as a function of a batch, so that the iterator can stay outside."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private

Shapes = list[list[int | None] | None]
Logs = dict[str, Any]


class Step:
    """Runs training steps.

    Like Keras, it traces once for the first batch's shapes, and again with unknown dimensions for
    batches that differ. Two traces may round differently, so which one a batch gets depends only on
    `shapes`, which is saved with the run.

    Args:
        model: a compiled model.
        class_weight: as for `model.fit`.
        pieces: among how many replicas a batch is split: this worker's, or those of all.
    """

    def __init__(
        self,
        model: keras.Model,
        class_weight: Mapping[int, float] | None,
        pieces: int,
    ) -> None:
        self.shapes: dict[str, Shapes] = {}
        self._model = model
        self._weigh = _tf_private.class_weight_function(class_weight) if class_weight else None
        self._pieces = pieces
        self._trace_for_shapes: dict[str, Any] = {}
        # Kept on Keras's own function, so that `compile` discards them with it.
        model.make_train_function()
        options = repr((class_weight, self._pieces))
        self._traces = vars(model.train_function).setdefault("tdb", {}).setdefault(options, {})

    def __call__(self, batch: Any) -> Logs:
        shapes = _shapes_of(batch)
        if shapes != self.shapes.setdefault("first", shapes):
            general = self.shapes.get("general", self.shapes["first"])
            shapes = self.shapes["general"] = list(map(_covering, general, shapes))
        return (self._run if self._model.run_eagerly else self._trace(batch, shapes))(batch)

    def build(self, example: Any) -> Any:
        """Creates every variable of training, and returns the step's concrete function.

        A model that runs eagerly has none, and has to take a step on `example` instead.
        """
        if not self.shapes:
            self.shapes["first"] = _shapes_of(example)
        if self._model.run_eagerly:
            self._run(example)
            return None
        return self._trace(example, self.shapes["first"])

    def run_from(self, iterator: tf.data.Iterator, steps: int, logs: Logs) -> tuple[int, Logs]:
        """Takes up to `steps` steps in one call. Gives their number and the last logs."""
        if "loop" not in self._traces:
            self._traces["loop"] = tf.function(
                functools.partial(_loop, self._compile()), autograph=False
            )
        taken, logs = self._traces["loop"](iterator, tf.constant(steps), logs)
        return int(taken), logs

    def _trace(self, batch: Any, shapes: Shapes) -> Any:
        key = repr(shapes)
        if key not in self._trace_for_shapes:
            specs = tf.nest.pack_sequence_as(
                batch, list(map(_spec, tf.nest.flatten(batch), shapes))
            )
            if repr(specs) not in self._traces:
                strategy = self._model.distribute_strategy
                if strategy.num_replicas_in_sync > 1:
                    with strategy.scope():  # Replicas must not race to create the variables.
                        _tf_private.build_for(self._model, specs)
                self._traces[repr(specs)] = self._compile().get_concrete_function(specs)
            self._trace_for_shapes[key] = self._traces[repr(specs)]
        return self._trace_for_shapes[key]

    def _compile(self) -> Any:
        run = tf.autograph.experimental.do_not_convert(lambda batch: self._run(batch))  # As Keras.
        return tf.function(run, jit_compile=self._model.jit_compile)

    def _run(self, batch: Any) -> Logs:
        strategy = self._model.distribute_strategy
        if self._weigh:
            batch = self._weigh(*batch)
        if self._pieces > 1:
            batch = strategy.experimental_distribute_values_from_function(
                functools.partial(_piece, batch, self._pieces)
            )
        return _mean_of_replicas(strategy, strategy.run(self._model.train_step, args=(batch,)))


def multi_worker_test_function(model: keras.Model) -> Callable[[Any], Logs]:
    """Stands in for Keras's, which fails to average scalars over workers."""
    strategy = model.distribute_strategy

    def run(batch: Any) -> Logs:
        return _mean_of_replicas(strategy, strategy.run(model.test_step, args=(batch,)))

    step = run if model.run_eagerly else tf.function(run, reduce_retracing=True)

    def test_function(iterator: Any) -> Logs:
        logs = step(next(iterator))
        for _, batch in zip(range(model.steps_per_execution - 1), iterator, strict=False):
            logs = step(batch)
        return logs

    return test_function


def _loop(step: Any, iterator: tf.data.Iterator, steps: tf.Tensor, logs: Logs) -> Any:
    def body(taken: tf.Tensor, limit: tf.Tensor, logs: Logs) -> Any:
        batch = iterator.get_next_as_optional()
        return tf.cond(
            batch.has_value(),
            lambda: (taken + 1, limit, step(batch.get_value())),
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
    return [None if leaf is None else leaf.shape.as_list() for leaf in tf.nest.flatten(batch)]


def _covering(one: list[int | None] | None, other: list[int | None] | None) -> Any:
    if one is None or other is None or len(one) != len(other):
        return None
    return [a if a == b else None for a, b in zip(one, other, strict=True)]


def _spec(leaf: Any, shape: list[int | None] | None) -> tf.TypeSpec | None:
    if not hasattr(leaf, "dtype"):  # None, or its spec.
        return None
    spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)
