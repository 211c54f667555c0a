"""`Dataset.map` for a function that draws random numbers."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._native import load_ops
from tf_databuf.checks import integer
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.description import Described, Description
from tf_databuf.pipelines.programs import nodes_of
from tf_databuf.randomness.keyed import KEY_SPEC, Keyed


def random_map(
    function: Callable[..., Any], seed: int = 0, num_parallel_calls: int | None = None
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Maps `function`, with random numbers that follow from the seed, the epoch and the position.

    The function is one that `Dataset.map` takes, with Keras's random layers, `tf.image.random_*`,
    `tf.random.*` or a `tf.random.Generator` in it. Each pass over the dataset is the next epoch.
    The draws are the same for any parallelism, and go on exactly from a checkpoint.

    >>> def noisy():
    ...     rows = tf.data.Dataset.from_tensor_slices([1.0, 2.0, 3.0])
    ...     return rows.apply(tdb.random_map(lambda x: x + tf.random.normal([]), seed=1))
    >>> data = noisy()
    >>> first, second = list(data), list(data)
    >>> first == second, first == list(noisy())
    (False, True)

    Args:
        function: takes an element, and gives one.
        seed: decides the draws. Give each `random_map` of a job its own.
        num_parallel_calls: as for `Dataset.map`.

    Returns:
        A function for `Dataset.apply`.
    """
    if not callable(function):
        raise TypeError(
            f"random_map takes the function to map, not a {type(function).__name__}. Use it as "
            "dataset.apply(tdb.random_map(function))."
        )
    seed = integer("random_map: seed", seed)

    def apply(dataset: tf.data.Dataset) -> tf.data.Dataset:
        if not isinstance(dataset, tf.data.Dataset):
            raise TypeError(
                f"random_map transforms a dataset, not a {type(dataset).__name__}. Use it as "
                "dataset.apply(tdb.random_map(function)), not with map."
            )
        if tf.inside_function():
            raise ValueError(
                "random_map inside a function, such as that of interleave, would repeat its draws "
                "at each call. Apply it to the dataset that the function's results end up in."
            )
        traced = _tf_private.datasets.trace(_unseeded(function), "random_map", dataset.element_spec)
        keyed = Keyed(traced.function, with_generators=True)
        for node in nodes_of(keyed.graph):
            if verdicts.of_node(node) is verdicts.Verdict.RANDOM:
                raise ValueError(
                    f"random_map cannot seed {node.op}, which has no stateless form or stands in "
                    "the function of another dataset. Draw with tf.random.* in the function itself."
                )

        def call(*components: tf.Tensor) -> Any:
            results = keyed.inline(components[:-1], key=components[-1])
            return _tf_private.specs.from_components(traced.output_structure, results)

        with_keys = _KeysDataset(dataset, seed)
        if num_parallel_calls is None:  # As a random function in `map`. Threads slow a cheap one.
            return _tf_private.datasets.map_in_turn(with_keys, call)
        return with_keys.map(call, num_parallel_calls, deterministic=True)

    return apply


def _unseeded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hides the global seed, under which an op without a `seed=` looks like one that has one."""

    def call(*element: Any) -> Any:
        tf.compat.v1.get_default_graph().seed = 0 if _tf_private.eager.demands_seeds() else None
        return _tf_private.graphs.converted(function)(*element)

    return call


class _KeysDataset(Described, _tf_private.datasets.UnaryDataset):
    """Elements are the components of the input's, and then a key."""

    def __init__(self, dataset: tf.data.Dataset, seed: int) -> None:
        self._spec = (*_tf_private.specs.component_specs(dataset.element_spec), KEY_SPEC)
        self._seed = seed
        variant = load_ops().databuf_random_keys_dataset(
            _tf_private.datasets.variant_of(dataset),
            seed,
            **_tf_private.datasets.flat_structure(self),
        )
        super().__init__(dataset, variant)

    def description(self) -> Description:
        return Description(
            "DatabufRandomKeysDataset", {"seed": self._seed}, is_symbolic=True, counts_epochs=True
        )

    def over(self, *inputs: Any) -> Any:
        return _KeysDataset(inputs[0], self._seed)

    @property
    def element_spec(self) -> Any:
        return self._spec
