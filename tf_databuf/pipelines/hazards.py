"""What stands in the way of an exact resume."""

import collections
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.overruns import READ_AHEAD, overruns
from tf_databuf.pipelines.programs import Node
from tf_databuf.pipelines.stages import Stage
from tf_databuf.pipelines.verdicts import Verdict


class Kind(enum.Enum):
    INEXACT = "A resumed run would get other elements."
    MID_PASS = "It would if it was stopped in the middle of a pass."
    MISPLACED = "It would from its iterator's state, but not by reading the pass again."
    UNPROVEN = "A resumed run might."
    UNSAVED = "It would, unless one of `resources` is saved with it."
    PYTHON = "It would, unless the user's Python keeps nothing."
    UNREPEATABLE = "Even two unbroken runs differ, but a pass that goes on has each row once."


class Hazard(NamedTuple):
    """One thing that stands in the way.

    Attributes:
        cause: sentences that end with the remedy, if one serves in any pipeline.
        in_fit: a remedy that serves only in training.
        snapshot: the last one after it. Once that is written, the hazard is gone.
        resources: the handles that a hazard of the kind UNSAVED is about.
    """

    kind: Kind
    cause: str
    in_fit: str = ""
    snapshot: tf.data.Dataset | None = None
    resources: Sequence[tf.Tensor] = ()


GENERATOR = Hazard(
    Kind.PYTHON,
    "GeneratorDataset (from_generator) cannot save its position.",
    "Pass tdb.fit a tdb.DataLoader or a bucket iterator itself, or store the data with "
    "tdb.materialize.",
)
DRAWS_IN_A_REPLAY = Hazard(
    Kind.INEXACT,
    "It mixes samples from a buffer with an input that ends. From there on a resumed run reads its "
    "batches again, and would draw other samples. Repeat that input.",
)
_UNSEEDED_ORDER = (
    "A shuffle with reshuffle_each_iteration=False has no seed, so a resumed run would get another "
    "order, and another split from take and skip. Give it a seed."
)
_FILE_CACHE = (
    "cache(filename) keeps its state in files that no checkpoint holds, and TensorFlow can crash "
    "on a resume without them. Use tdb.snapshot in its place."
)
_CSV_HEADER = (
    "TensorFlow leaves out rows when it restores a CsvDataset that has a header. Read the file "
    "with TextLineDataset, skip(1) and tf.io.decode_csv."
)
_CAPTURED_COUNTER = (
    "A dataset that counts its epochs (a shuffle, a reader or a random_map) is captured by a "
    "function or is an element, where its count cannot be saved. Make it a direct input, as with "
    "repeat or concatenate."
)
_COUNTER_IN_A_FUNCTION = (
    "A function shuffles a dataset and then repeats it, where the shuffle's count of epochs cannot "
    "be saved. Put repeat directly after shuffle, or do both outside the function."
)
_COUNTER_IN_A_COPY = (
    "shuffle_and_repeat counts its epochs in a copy that tf.data makes, so the count is not saved "
    "from one pass to the next. Use shuffle(...).repeat(...)."
)
_COUNTER_OUT_OF_SIGHT = (
    "group_by_reducer hides its input, so a count of epochs before it is not saved with it. Store "
    "that input first."
)
_SHARED_AND_STORED = (
    "A shuffle before a cache or a snapshot is used in two places, so the stored order depends on "
    "which is read first. Give it a seed and reshuffle_each_iteration=False."
)
_STORED_LATE = (
    "A shuffle comes before legacy_snapshot, which stores nothing while a killed run is pending, "
    "so a resumed run may get other orders. Use tdb.snapshot, or pending_snapshot_expiry_seconds=0."
)
_RANDOM_MAP = "Write dataset.apply(tdb.random_map(function)) in place of dataset.map(function)"
_INEXACT = {
    "DataService": "tf.data service deals elements out by timing. Read a snapshot's shards.",
    "Snapshot": "Dataset.snapshot reads in another order than it writes. Use tdb.snapshot.",
    "LegacySnapshot": "tf.data's snapshot reads in another order. Use tdb.legacy_snapshot.",
    "Timestamp": "Timestamp reads the clock. Leave it out of the elements.",
}


def of_pipeline(stages: Sequence[Stage], beside: Sequence[Stage] = ()) -> list[Hazard]:
    """For a run that reads a pass again where its iterator's state is not to be trusted.

    `beside` are the stages of another pipeline that the same run reads.
    """
    is_ordered = stages[0].dataset.options().deterministic is not False
    late = [
        Hazard(
            Kind.UNREPEATABLE,
            f"{overrun.stage.kind} reads ahead in a repeated shuffle that is cut short or shared, "
            "so the next order depends on timing. Move it to the end of the pipeline.",
        )
        for overrun in overruns(stages)
        if overrun.is_in_a_pass and overrun.stage.kind != "Map"
    ]
    found = _of_stages(stages, beside, is_ordered)
    return [*(each for each in found if each.kind is not Kind.MISPLACED), *late]


def obstacle_to_writing(stages: Sequence[Stage]) -> str:
    """Why a snapshot of this pipeline cannot be continued from a saved position, or ""."""
    # A snapshot in the pipeline reports its own, for as long as it is being written.
    own = (each for each in _of_stages(stages, (), is_ordered=True) if each.snapshot is None)
    return next((hazard.cause for hazard in own if hazard.kind is not Kind.UNREPEATABLE), "")


def overlapping_split(stages: Sequence[Stage]) -> str:
    """Why a snapshot of this pipeline would share rows with one of its other parts, or ""."""
    for stage in stages:
        is_reordered = stage.counts_epochs and stage.kind not in ("Random", "DatabufRandomKeys")
        for later in stage.later() if is_reordered else ():
            if later.stores_input or later.kind.endswith("Repeat"):
                break
            if later.kind in ("Skip", "Shard"):
                remedy = "epoch=0" if stage.own else "a seed and reshuffle_each_iteration=False"
                return (
                    f"{later.kind.lower()} follows a shuffle that has another order in each pass, "
                    f"so this snapshot will share rows with the other parts. Give it {remedy}."
                )
    return ""


def of_step(nodes: Iterable[Node], resources: Sequence[tf.Tensor]) -> list[Hazard]:
    """Of a training or test step, whose variables are saved. `resources` are its others."""
    hazards = _of_nodes(list(nodes), resources, harmless={Verdict.WRITES_VARIABLE})
    # Steps mostly use these for logs, where they change nothing.
    return [
        hazard._replace(kind=Kind.UNPROVEN) if hazard.cause in _INEXACT.values() else hazard
        for hazard in hazards
    ]


def depends_on_training(stage: Stage) -> bool:
    """Whether it reads a variable or a buffer, which may change from step to step."""
    return any(
        node.op in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")
        or verdicts.of_node(node) is Verdict.USES_RESOURCE
        for node in stage.program.nodes()
    )


def lacks_a_seed(stage: Stage) -> bool:
    """Whether it, or a dataset in its functions, has other orders in another process."""
    return stage.is_unseeded or any(
        seeds == (0, 0)
        for kind in ("Shuffle", "ShuffleAndRepeat", "Random")
        for seeds in zip(stage.constants(kind, "seed"), stage.constants(kind, "seed2"), strict=True)
    )


def has_unproven_stage(stages: Sequence[Stage]) -> bool:
    """Whether its iterator's state is not to be trusted."""
    trusted = (Verdict.EXACT, Verdict.COUNTS_EPOCHS)
    datasets = (
        node for s in stages for node in s.program.nodes() if verdicts.makes_dataset(node.op)
    )
    return (
        not all(stage.verdict in trusted for stage in stages)
        or not all(verdicts.of_node(node) in trusted for node in datasets)
        or any(each for stage in stages for each in _misplacing(stage))
    )


def has_ending_mixture(stages: Iterable[Stage]) -> bool:
    """Whether a mixture may have to notice that all of its inputs have ended."""
    return any(
        (stage.kind == "DirectedInterleave" and not any(s.is_endless for s in stage.inputs[1:]))
        or any(node.op.endswith("DirectedInterleaveDataset") for node in stage.program.nodes())
        for stage in stages
    )


def _of_stages(
    stages: Sequence[Stage], beside: Sequence[Stage], is_ordered: bool
) -> Iterator[Hazard]:
    uses = collections.Counter(id(stage.dataset) for stage in stages)
    others = {id(stage.dataset) for stage in beside}
    for stage in stages:
        found = list(_of_stage(stage, is_ordered))
        if stage.counts_epochs and any(later.stores_input for later in stage.later()):
            if uses[id(stage.dataset)] > 1:
                found.append(Hazard(Kind.INEXACT, _SHARED_AND_STORED))
            elif id(stage.dataset) in others:  # Mostly training has stored it before validation.
                found.append(Hazard(Kind.UNPROVEN, _SHARED_AND_STORED))
            if any(later.own and later.own.waits_for_dead_writers for later in stage.later()):
                found.append(Hazard(Kind.UNPROVEN, _STORED_LATE))
        if found:
            snapshots = [each.dataset for each in stage.later() if each.own and each.stores_input]
            yield from (each._replace(snapshot=(snapshots or [None])[-1]) for each in found)


def _of_stage(stage: Stage, is_ordered: bool) -> Iterator[Hazard]:
    """`is_ordered` is the pipeline's option, which holds where a stage makes no choice."""
    program = stage.program
    nodes = list(program.nodes())
    if stage.kind == "Generator" or any(node.op == "GeneratorDataset" for node in nodes):
        nodes = [node for node in nodes if not node.op.endswith("PyFunc")]
    yield from _of_dataset(stage.kind, stage.verdict)
    for hazard in _of_nodes(nodes, program.resources):
        yield hazard
        ahead = {each.kind for each in (stage, *stage.later())} & READ_AHEAD
        if hazard.kind is Kind.UNSAVED and ahead:
            yield Hazard(
                Kind.INEXACT,
                f"{min(ahead)} runs {_resource_op(nodes)} ahead of training, so its samples depend "
                "on timing. Take prefetch and num_parallel_calls out.",
            )
    if stage.is_unseeded and not stage.counts_epochs and stage.kind != "Random":
        yield Hazard(Kind.INEXACT, _UNSEEDED_ORDER)
    if stage.kind == "ShuffleAndRepeat":
        yield Hazard(Kind.UNPROVEN, _COUNTER_IN_A_COPY)
    if any(filename != b"" for filename in stage.constants("Cache", "filename")):
        yield Hazard(Kind.MID_PASS, _FILE_CACHE)
    yield from _misplacing(stage)
    keeps_order = _tf_private.datasets.keeps_order(stage.dataset)
    if not (is_ordered if keeps_order is None else keeps_order):
        yield _unordered(stage.kind)
    if program.captures_counter:
        yield Hazard(Kind.INEXACT, _CAPTURED_COUNTER)
    if program.is_opaque:
        yield Hazard(Kind.UNPROVEN, f"{stage.kind} uses a dataset that cannot be looked into.")


def _misplacing(stage: Stage) -> Iterator[Hazard]:
    # A restore reads the header, and with it a buffer, and then seeks as if it had read none.
    if any(header is None or header for header in stage.constants("CSV", "header")):
        yield Hazard(Kind.MISPLACED, _CSV_HEADER)
    if stage.counts_epochs and any(later.kind == "GroupByReducer" for later in stage.later()):
        yield Hazard(Kind.MISPLACED, _COUNTER_OUT_OF_SIGHT)
    if stage.program.loses_a_counter():
        yield Hazard(Kind.MISPLACED, _COUNTER_IN_A_FUNCTION)


def _of_dataset(kind: str, verdict: Verdict) -> Iterator[Hazard]:
    if verdict is Verdict.PYTHON:
        yield GENERATOR
    elif verdict is Verdict.INEXACT:
        yield Hazard(Kind.MID_PASS, _INEXACT[kind])
    elif verdict is Verdict.UNPROVEN:
        yield Hazard(
            Kind.UNPROVEN,
            f"{kind}Dataset is not known to save all of its position.",
            "Store its rows with tdb.materialize.",
        )


def _of_nodes(
    nodes: Sequence[Node], resources: Sequence[tf.Tensor], harmless: Iterable[Verdict] = ()
) -> list[Hazard]:
    hazards: list[Hazard] = []
    for node in nodes:
        verdict = verdicts.of_node(node)
        if verdicts.makes_dataset(node.op):
            hazards += _of_dataset_node(node, verdict)
        elif verdict is Verdict.USES_RESOURCE:
            if resources:  # Otherwise the function has made it, and it ends with the call.
                hazards.append(_unsaved(node.op, resources))
        elif verdict not in (Verdict.EXACT, *harmless):
            hazards.append(_of_op(node.op, verdict))
    return sorted({each.cause: each for each in hazards}.values(), key=lambda each: each.cause)


def _of_dataset_node(node: Node, verdict: Verdict) -> Iterator[Hazard]:
    kind = verdicts.kind_of(node.op)
    yield from _of_dataset(kind, verdict)
    if "deterministic" in node.attr and node.attr["deterministic"].s == b"false":
        yield _unordered(kind)


def _of_op(op: str, verdict: Verdict) -> Hazard:
    if verdict is Verdict.RANDOM:
        return Hazard(
            Kind.INEXACT,
            f"{op} is a stateful random op. {_RANDOM_MAP}, or use tf.random.stateless_* or "
            "tf.image.stateless_* with a seed from the data.",
        )
    if verdict is Verdict.PYTHON:
        return Hazard(
            Kind.PYTHON,
            f"{op} (py_function or numpy_function) runs Python, which may have state. If it has "
            "none, declare it pure with tf.numpy_function(..., stateful=False).",
            "In a pipeline, you can also store its results with tdb.materialize, or use a "
            "tdb.DataLoader.",
        )
    if verdict is Verdict.WRITES_VARIABLE:
        return Hazard(
            Kind.INEXACT,
            f"{op} changes a variable, as Keras's random layers and tf.random.Generator do. "
            f"{_RANDOM_MAP}, move the layer into the model, or use tf.random.stateless_*.",
        )
    if verdict is Verdict.INEXACT:
        return Hazard(Kind.INEXACT, _INEXACT[op])
    return Hazard(Kind.UNPROVEN, f"{op} has a state that is not known to be saved.")


def _unsaved(op: str, resources: Sequence[tf.Tensor]) -> Hazard:
    what = "samples from a buffer" if op.startswith("DatabufBuffer") else f"runs {op} on a resource"
    remedy = 'Pass it to tdb.fit, as in track={"buffer": buffer}.'
    return Hazard(Kind.UNSAVED, f"It {what} that is not saved.", remedy, resources=resources)


def _resource_op(nodes: Sequence[Node]) -> str:
    return min(node.op for node in nodes if verdicts.of_node(node) is Verdict.USES_RESOURCE)


def _unordered(kind: str) -> Hazard:
    return Hazard(Kind.UNREPEATABLE, f"{kind} has deterministic=False. Leave that setting out.")
