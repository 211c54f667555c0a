"""The transformations of a tf.data pipeline.

The facts come from the Python objects. A serialized graph would copy every in-memory array, ends at
2 GB, and cannot hold a buffer.
"""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.description import Described
from tf_databuf.pipelines.programs import Program
from tf_databuf.pipelines.verdicts import Verdict


class Stage:
    """A dataset at one place in a pipeline.

    Attributes:
        kind: its op's name, without "Dataset" and without a version.
        own: what one of our datasets says of itself; None for any other.
        consumer: the stage after it, or None.
        inputs: the stages before it.
    """

    def __init__(self, dataset: tf.data.Dataset, consumer: "Stage | None") -> None:
        self.dataset = _unwrapped(dataset)
        self.own = self.dataset.description() if isinstance(self.dataset, Described) else None
        self.kind = verdicts.kind_of(self.own.op) if self.own else _stock_kind(self.dataset)
        self.consumer = consumer
        self.inputs: list[Stage] = []

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """Its tensors, concrete functions and flags, by name."""
        if self.own is None:
            return _tf_private.datasets.arguments_of(self.dataset) | _tf_private.datasets.flags_of(
                self.dataset
            )
        return {
            f"{name}:{number}": item
            for name, value in sorted(self.own.identity.items())
            for number, item in enumerate(tf.nest.flatten(value))
            if item is not None
        }

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.arguments.values())

    @property
    def verdict(self) -> Verdict:
        if self.kind == "Variant":  # It only holds a dataset, whose graph is in `program`.
            return Verdict.EXACT
        return verdicts.of_kind(self.kind) or Verdict.UNPROVEN

    @property
    def counts_epochs(self) -> bool:
        """Whether each new iterator takes another order."""
        if self.own:
            return self.own.counts_epochs
        return self.verdict is Verdict.COUNTS_EPOCHS and bool(
            self.arguments.get("reshuffle_each_iteration", self.kind != "Random")
            or self.arguments.get("rerandomize")
        )

    @property
    def stores_input(self) -> bool:
        return self.own.stores_input if self.own else self.kind == "Cache"

    @property
    def is_unseeded(self) -> bool:
        """Whether it has other orders in another process."""
        is_random = not self.own and self.verdict is Verdict.COUNTS_EPOCHS
        return is_random and self.constant("seed") == 0 and self.constant("seed2") == 0

    @functools.cached_property
    def is_endless(self) -> bool:
        """Whether it is sure to have no end. A mixture says so as soon as any input does."""
        if self.dataset.cardinality() != tf.data.INFINITE_CARDINALITY:
            return False
        if not self.inputs or (self.kind.endswith("Repeat") and self.constant("count") < 0):
            return True
        endless = [stage.is_endless for stage in self.inputs]
        if self.kind == "DirectedInterleave":
            selector, *mixed = endless
            return selector and (all if self.arguments["stop_on_empty_dataset"] else any)(mixed)
        return all(endless) if self.kind == "Zip" else any(endless)

    def constant(self, name: str) -> Any:
        """The value of a tensor argument. None if it has no such, or a graph has yet to run."""
        argument = self.arguments.get(f"{name}:0")
        return None if argument is None else tf.get_static_value(argument)

    def constants(self, kind: str, name: str) -> list[Any]:
        """That `constant` of each dataset of a kind: of itself, and of those in its program."""
        own = [self.constant(name)] if self.kind == kind else []
        return [*own, *self.program.constants(kind, name)]

    def later(self) -> Iterator["Stage"]:
        """The stages after it, the nearest first."""
        stage = self.consumer
        while stage is not None:
            yield stage
            stage = stage.consumer


def stages_of(dataset: tf.data.Dataset) -> list[Stage]:
    """From the last transformation to the sources, each before its inputs."""
    stages, pending = [], [Stage(dataset, None)]
    while pending:
        stages.append(stage := pending.pop())
        stage.inputs = [
            Stage(source, stage) for source in _tf_private.datasets.inputs_of(stage.dataset)
        ]
        pending += reversed(stage.inputs)
    return stages


def is_endless(dataset: tf.data.Dataset) -> bool:
    """Whether it is sure to have no end, which its cardinality can claim wrongly."""
    if dataset.cardinality() != tf.data.INFINITE_CARDINALITY:
        return False
    # Inputs first, so that a long pipeline needs no deep recursion.
    return [stage.is_endless for stage in reversed(stages_of(dataset))][-1]


def _stock_kind(dataset: tf.data.Dataset) -> str:
    """Another library's class keeps its module in its name, and so gets no stock op's verdict."""
    kind = type(dataset)
    stock = next(each for each in kind.__mro__ if each.__module__.startswith("tensorflow."))
    if stock is kind or verdicts.of_kind(verdicts.kind_of(stock.__name__)):
        return verdicts.kind_of(stock.__name__)
    return f"{kind.__module__}.{verdicts.kind_of(kind.__name__)}"


def _unwrapped(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The file readers and the datasets of `tf.compat.v1` only stand for another dataset."""
    variant = _tf_private.datasets.variant_of(dataset)
    for inner in vars(dataset).values():
        if isinstance(inner, tf.data.Dataset) and _tf_private.datasets.variant_of(inner) is variant:
            return _unwrapped(inner)
    return dataset
