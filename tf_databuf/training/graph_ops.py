"""Finds the ops in a graph whose state no checkpoint holds."""

import re
from collections.abc import Iterable

import tensorflow as tf

from tf_databuf import _tf_private

_RANDOM = re.compile(
    r"Random|Multinomial|TruncatedNormal|SampleDistortedBoundingBox|CandidateSampler"
)
_CHANGES_A_VARIABLE = re.compile(r"Assign\w*VariableOp|ResourceScatter|Rng\w*Skip|Stateful[SUT]")


def nodes_of(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """The nodes of `graph` and of the functions that it calls."""
    return [*graph.node, *(node for f in graph.library.function for node in f.node_def)]


def _is_stateful(op: str) -> bool:
    definition = _tf_private.op_definition(op)
    return definition is not None and definition.is_stateful


def random_hazards(ops: Iterable[str]) -> list[str]:
    """A sentence, with the remedy, for each op whose generator lives in its kernel."""
    return [
        f"{op} is a stateful random op. Use tf.random.stateless_* or tf.image.stateless_* with a "
        "seed from the data (Snapshot.dataset(with_seeds=True) gives one per row), or keras.random "
        "with a SeedGenerator in a layer of the model."
        for op in sorted(set(ops))
        if _RANDOM.search(op) and _is_stateful(op) and not re.search("Dataset|Stateful|Dummy", op)
    ]


def pipeline_hazards(ops: Iterable[str]) -> list[str]:
    """The same for all that a function in a tf.data pipeline must not do."""
    ops = set(ops)
    hazards = random_hazards(ops)
    if "GeneratorDataset" in ops:
        hazards.append(
            "GeneratorDataset (from_generator) cannot save its position. Pass tdb.fit a "
            "tdb.DataLoader or a bucket iterator itself, or store the data with tdb.materialize."
        )
        ops -= {"PyFunc", "EagerPyFunc"}
    for op in sorted(ops):
        if op in ("PyFunc", "EagerPyFunc"):
            hazards.append(
                f"{op} (py_function or numpy_function) runs Python, which may have state. Store "
                "its results with tdb.materialize, use a tdb.DataLoader, or declare the function "
                "pure with tf.numpy_function(..., stateful=False)."
            )
        elif _CHANGES_A_VARIABLE.match(op):
            hazards.append(
                f"{op} changes a variable, as Keras's random layers and tf.random.Generator do. "
                "Move the layer into the model, or use tf.random.stateless_* with a seed from the "
                "data."
            )
    return hazards
