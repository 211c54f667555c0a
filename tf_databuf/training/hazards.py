"""What stands in the way of an exact resume, as sentences that end with the remedy."""

import re
from collections.abc import Iterable, Iterator

from tf_databuf import _tf_private
from tf_databuf.training.contents import Contents
from tf_databuf.training.stages import Stage

UNSEEDED_ORDER = (
    "A shuffle with reshuffle_each_iteration=False has no seed, so a resumed run would get another "
    "order, and another split from take and skip. Give it a seed."
)
GENERATOR = (
    "GeneratorDataset (from_generator) cannot save its position. Pass tdb.fit a tdb.DataLoader or "
    "a bucket iterator itself, or store the data with tdb.materialize."
)

_READ_AHEAD = {"Prefetch", "ParallelMap", "ParallelBatch", "ParallelInterleave", "MapAndBatch"}
_RANDOM = re.compile(
    r"Random|Multinomial|TruncatedNormal|SampleDistortedBoundingBox|CandidateSampler"
)
_CHANGES_A_VARIABLE = re.compile(r"Assign\w*VariableOp|ResourceScatter|Rng\w*Skip|Stateful[SUT]")


def of_stage(stage: Stage, contents: Contents, is_ordered: bool) -> Iterator[str]:
    """`is_ordered` is the pipeline's option, which holds where a stage makes no choice."""
    yield from _of_functions(contents.ops)
    if stage.kind == "Shuffle" and not _tf_private.reshuffles(stage.dataset):
        arguments = _tf_private.arguments_of(stage.dataset)
        if not (arguments["seed:0"] or arguments["seed2:0"]):
            yield UNSEEDED_ORDER
    if stage.kind == "Cache" and _tf_private.arguments_of(stage.dataset)["filename:0"] != "":
        yield (
            "cache(filename) keeps its state in files that no checkpoint holds, and TensorFlow can "
            "crash on a resume without them. Use tdb.snapshot in its place."
        )
    keeps_order = _tf_private.keeps_order(stage.dataset)
    if not (is_ordered if keeps_order is None else keeps_order):
        yield f"{stage.kind} has deterministic=False. Leave that setting out."
    if contents.buffer_ops() and (ahead := (stage.later | {stage.kind}) & _READ_AHEAD):
        yield (
            f"{min(ahead)} runs {min(contents.buffer_ops())} ahead of training, so its samples "
            "depend on timing. Take prefetch and num_parallel_calls out."
        )
    if contents.has_hidden_counter:
        yield (
            "A dataset that counts its epochs (a shuffle or a reader) is captured by a function or "
            "is an element, where its count cannot be saved. Make it a direct input, as with "
            "repeat or concatenate."
        )


def of_random_ops(ops: Iterable[str]) -> list[str]:
    """One for each op whose generator lives in its kernel."""
    return [
        f"{op} is a stateful random op. Use tf.random.stateless_* or tf.image.stateless_* with a "
        "seed from the data (Snapshot.dataset(with_seeds=True) gives one per row), or keras.random "
        "with a SeedGenerator in a layer of the model."
        for op in sorted(set(ops))
        if _RANDOM.search(op) and _is_stateful(op) and not re.search("Dataset|Stateful|Dummy", op)
    ]


def _of_functions(ops: Iterable[str]) -> list[str]:
    """For all that a function in a tf.data pipeline must not do."""
    ops = set(ops)
    hazards = of_random_ops(ops)
    if "GeneratorDataset" in ops:
        hazards.append(GENERATOR)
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


def _is_stateful(op: str) -> bool:
    definition = _tf_private.op_definition(op)
    return definition is not None and definition.is_stateful
