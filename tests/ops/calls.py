"""A valid call of each op, from which `mistakes` derives the wrong ones."""

import inspect
import json
import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import tf_databuf as tdb
from tf_databuf.pipelines.position import state_of
from tf_databuf.snapshots.reading import reader_ops
from tf_databuf.snapshots.stored import rows_of

FIELDS = {"dtypes": [tf.int32, tf.string], "shapes": [[2], []]}
BUFFER = {"names": ["x", "y"], **FIELDS, "capacity": 4, "seed": 0}
BARRIER = {"component_types": [tf.int32] * 2, "shapes": [[], []], "names": ["x", "n"]}
STATE_SAVER = {**BARRIER, "num_unroll": 1, "num_sequences": 1, "num_states": 1}
BATCHES = {"output_types": [tf.int64], "output_shapes": [[None, None]]}
ORDER = {"seed": 0, "shard_index": 0, "num_shards": 1, "epoch": 0, "num_epochs": 1}


def registered_ops():
    """By name, the definition of each op in the library."""
    wrappers = inspect.getmembers(tdb.load_ops(), inspect.isfunction)
    definitions = {name: op_def_registry.get(name) for name, _ in wrappers}
    return {name: definition for name, definition in definitions.items() if definition}


def columns():
    return [tf.constant([[1, 2], [3, 4]]), tf.constant(["a", "b"])]


def buffer(kind="DataBuffer"):
    ops = tdb.load_ops()
    if kind == "TrajectoryBuffer":
        handle = ops.DatabufBuffer(kind=kind, num_envs=2, prioritized=True, **BUFFER)
        for _ in range(2):
            ops.DatabufBufferAddStep(buffer=handle, is_last=[False, True], columns=columns())
    else:
        handle = ops.DatabufBuffer(kind=kind, **BUFFER)
        ops.DatabufBufferAdd(buffer=handle, columns=columns())
    return handle


def barrier(closed=False, **attributes):
    """Taking too much from a closed one is an error, where an open one would rightly wait."""
    ops = tdb.load_ops()
    handle = ops.DatabufBarrier(**BARRIER, **{"anonymous": True, **attributes})
    for index in range(2):
        ops.DatabufBarrierInsertMany(handle=handle, keys=["a"], values=[1], component_index=index)
    if closed:
        ops.DatabufBarrierClose(handle=handle)
    return handle


def state_saver(closed=False, taken=False):
    ops = tdb.load_ops()
    handle = ops.DatabufBarrier(**STATE_SAVER, anonymous=True)
    ops.DatabufInsertSequence(
        handle=handle, key="a", length=2, batch_size=1, components=[[5, 6], 0]
    )
    if taken:
        ops.DatabufTakeSegments(handle=handle, batch_size=1, component_types=[tf.int32] * 2)
    if closed:
        ops.DatabufBarrierClose(handle=handle)
    return handle


def buffer_calls():
    def prioritized(**arguments):
        return lambda: {"buffer": buffer("PrioritizedBuffer"), **arguments}

    def trajectories(**arguments):
        return lambda: {"buffer": buffer("TrajectoryBuffer"), **arguments}

    def uniform(**arguments):
        return lambda: {"buffer": buffer(), **arguments}

    ops = tdb.load_ops()
    state = ops.DatabufBufferExport(buffer=buffer("PrioritizedBuffer"))._asdict()
    saved = {name: state[name] for name in ("spec", "header", "marks")}
    rows = {"runs": np.int64([[0, 0, 2]]), "records": state["records"], "strings": state["strings"]}
    transitions = {"n": 2, "n_step": 1, "discount": 0.5, "beta": 1.0, "Real": tf.float32}

    def unfinished(is_filled):
        handle = ops.DatabufBufferBeginImport(buffer=buffer("PrioritizedBuffer"), **saved)
        if is_filled:
            ops.DatabufBufferImportRows(unfinished=handle, **rows)
        return handle

    return {
        "DatabufBuffer": lambda: {"kind": "PrioritizedBuffer", **BUFFER},
        "DatabufBufferCreate": lambda: {
            **{"kind": "PrioritizedBuffer", "alpha": 0.5, "num_envs": 1},
            **BUFFER,
        },
        "DatabufBufferSize": uniform(),
        "DatabufBufferClear": uniform(),
        "DatabufBufferAdd": uniform(columns=columns()),
        "DatabufBufferRead": uniform(indices=[1, 0], **FIELDS),
        "DatabufBufferReadAll": uniform(**FIELDS),
        "DatabufBufferSample": uniform(n=2, **FIELDS),
        "DatabufBufferAddWithPriorities": prioritized(priorities=[1.0, 2.0], columns=columns()),
        "DatabufBufferSampleByPriority": prioritized(n=2, beta=0.5, **FIELDS),
        "DatabufBufferUpdatePriorities": prioritized(ids=[0, 1], priorities=[1.0, 2.0]),
        "DatabufBufferAddStep": trajectories(is_last=[True, False], columns=columns()),
        "DatabufBufferCountWindows": trajectories(length=1),
        "DatabufBufferSampleWindows": trajectories(n=2, length=1, **FIELDS),
        "DatabufBufferAddSteps": trajectories(
            **{"is_last": [True, False], "is_terminal": [[True, False]], "env_ids": [[1, 1]]},
            **{"priorities": [[1.0, 2.0]], "columns": columns()},
        ),
        "DatabufBufferEndEpisodes": trajectories(env_ids=[[0]]),
        "DatabufBufferDrawWindows": trajectories(n=2, length=3, beta=1.0, pad="end", **FIELDS),
        "DatabufBufferCountTransitions": trajectories(n_step=1, depth=2),
        "DatabufBufferDrawTransitions": trajectories(
            **transitions, stacks=[0, 2], reward_column=0, **FIELDS
        ),
        "DatabufBufferReadEpisodes": trajectories(**FIELDS),
        "DatabufBufferCancelWaits": uniform(cancelled=True),
        "DatabufBufferFreeze": uniform(),
        "DatabufBufferReadFrozen": lambda: {
            "moment": ops.DatabufBufferFreeze(buffer=buffer()).moment,
            "runs": rows["runs"],
        },
        "DatabufBufferBeginImport": prioritized(**saved),
        "DatabufBufferImportRows": lambda: {"unfinished": unfinished(is_filled=False), **rows},
        "DatabufBufferFinishImport": lambda: {"unfinished": unfinished(is_filled=True)},
        "DatabufBufferExport": uniform(),
        "DatabufBufferImport": prioritized(**state),
    }


def sequence_calls():
    def on(make, **arguments):
        return lambda: {"handle": make(), **arguments}

    types = BARRIER["component_types"]
    contents = tdb.load_ops().DatabufBarrierExport(handle=state_saver())
    segments = {
        "input_dataset": tf.data.experimental.to_variant(tf.data.Dataset.range(6).batch(3)),
        **{"num_unroll": 2, "batch_size": 2, "output_types": [tf.int64] + [tf.bool] * 3},
        "output_shapes": [[2, 2], [2], [2], [2, 2]],
    }
    return {
        "DatabufBarrier": lambda: {**STATE_SAVER, "anonymous": True},
        "DatabufBarrierInsertMany": on(barrier, keys=["b", "c"], values=[1, 2], component_index=0),
        "DatabufBarrierTakeMany": on(
            lambda: barrier(closed=True), num_elements=1, component_types=types
        ),
        "DatabufBarrierTakeWithin": on(
            lambda: barrier(closed=True), num_elements=1, timeout_ms=10, component_types=types
        ),
        "DatabufBarrierStatus": on(barrier),
        "DatabufBarrierClose": on(barrier),
        "DatabufBarrierExport": on(barrier),
        "DatabufBarrierImport": on(state_saver, contents=contents),
        "DatabufInsertSequence": on(
            state_saver, key="b", length=2, batch_size=1, components=[[5, 6], 0]
        ),
        "DatabufTakeSegments": on(
            lambda: state_saver(closed=True), batch_size=1, component_types=types
        ),
        "DatabufSaveState": on(
            lambda: state_saver(taken=True),
            **{"insertion_index": [-(2**63)], "sequence": [0], "value": [7], "state_index": 0},
        ),
        "DatabufSegmentDataset": lambda: segments,
        "DatabufRandomKeysDataset": lambda: {
            **{"input_dataset": segments["input_dataset"], "seed": 1},
            **{"output_types": [tf.int64, tf.uint64], "output_shapes": [[None], [1]]},
        },
    }


def snapshot_calls(folder):
    ops, rows = tdb.load_ops(), tf.data.Dataset.range(1, 4).map(tf.range)
    snap, variant = tdb.materialize(rows, folder), tf.data.experimental.to_variant(rows)
    stored = {"folder": snap.path, "identity": snap.identity, "columns": [0], **ORDER, **BATCHES}
    reading = {
        **{**stored, "stored_shard": -1, "batch_size": 2, "drop_remainder": False},
        **{"shuffle": True, "shuffle_window": 0, "flat_columns": [], "with_seeds": False},
    }
    bucketing = {**stored, "batch_tokens": 8, "drop_long": False, "by": [0], "boundaries": [2, 4]}

    view = rows_of(snap.select([2, 0]), "")
    settings = reader_ops.DEFAULTS | {"batch_size": 2, "columns": [0], "flat_columns": []}
    streaming = reader_ops.choose(view, reader_ops.order_of(view), settings, ()).arguments | BATCHES

    def writing():
        return {
            **{"input_dataset": variant, "path": tempfile.mkdtemp(dir=folder), "key": ""},
            **{"reader_func": [], "reader_func_args": [], "shard_func": [], "shard_func_args": []},
            **{"batch_size": 2, "drop_remainder": False, "pinned_key": [], "code": []},
            **{"padded_shapes": [np.int64([4])], "padding_values": [np.int64(0)]},
            **{"check_sources": True, "compression": "AUTO", "element_spec": "{}"},
            **{"column_names": [""], "column_shapes": [[None]], **BATCHES},
            "policy": json.dumps({"kind": "standard", "shards": 1, "part": 0, "parts": 1}),
        }

    def materializing():
        single = {"batch_size": 0, "padded_shapes": [], "padding_values": []}
        dataset = ops.DatabufSnapshotDataset(**writing() | single | {"output_shapes": [[None]]})
        reports = {"output_types": [tf.string, tf.int64, tf.string], "output_shapes": [[]] * 3}
        return {"input_dataset": dataset, "save_every_micros": 10**6, **reports}

    columns = {
        "column_names": ["ids", "word"],
        "column_types": [tf.int64, tf.string],
        "column_shapes": [[None], []],
    }
    batch = [np.int64(2), np.int64([4, 5, 6]), np.int64([[1], [2]]), np.uint8([7, 8]), [0, 2, 2]]
    beginning = {"element_spec": "{}", "labels": "{}", **columns}

    def opening():
        shared = {
            name: writing()[name] for name in ("path", "check_sources", "compression", "policy")
        }
        code = ["element_spec", "", "token", "0123 rows"]
        return {
            **shared,
            "source": "rows",
            "key": "",
            "code": code,
            "python_values": "{}",
            "sources": [],
        }

    def on_intake(**arguments):
        def call():
            intake, _, _ = ops.DatabufOpenIntake(**opening())
            ops.DatabufBeginIntake(intake=intake, **beginning)
            return {"intake": intake, **arguments}

        return call

    return {
        "DatabufOpenIntake": opening,
        "DatabufBeginIntake": on_intake(**beginning),
        "DatabufAppendToIntake": on_intake(batch=batch),
        "DatabufSaveIntake": on_intake(position=1),
        "DatabufCommitIntake": on_intake(key="other"),
        "DatabufCloseIntake": on_intake(),
        "DatabufRowsDigest": lambda: columns,
        "DatabufAddToDigest": lambda: {"digest": ops.DatabufRowsDigest(**columns), "batch": batch},
        "DatabufLabelSnapshot": lambda: {"folder": snap.path, "labels": '{"name": "rows"}'},
        "DatabufSnapshotDataset": writing,
        "DatabufIsStored": lambda: {"snapshot": ops.DatabufSnapshotDataset(**writing())},
        "DatabufMaterializeDataset": materializing,
        "DatabufReaderDataset": lambda: reading,
        "DatabufBucketedDataset": lambda: bucketing,
        "DatabufStreamDataset": lambda: streaming,
        "DatabufCountMixture": lambda: {
            "mixture": json.dumps({"stages": [{"start": 0, "weights": [2**56], "text": ""}]}),
            "rows": 3,
        },
        "DatabufGather": lambda: {
            "reader": ops.DatabufReaderDataset(**reading),
            "indices": [2, 0],
            "output_types": [tf.int64],
        },
        "DatabufReaderAddress": lambda: {"reader": ops.DatabufReaderDataset(**reading)},
        "DatabufOpenSnapshot": lambda: {"folder": snap.path},
        "DatabufVerifySegment": lambda: {
            "folder": snap.path,
            "identity": snap.identity,
            "segment": 0,
        },
        "DatabufBytesLoaded": lambda: {},
        "DatabufDescribeStorage": lambda: {"folder": snap.path},
        "DatabufCompareSnapshots": lambda: {"folder": snap.path, "other_folder": snap.path},
        "DatabufCollectGarbage": lambda: {"folder": snap.path, "expiry_micros": 1, "dry_run": True},
        "DatabufPythonTokens": lambda: {"values": variant},
        "DatabufPermute": lambda: {"positions": [0, 2], "size": 3, "seed": 0, "epoch": 0},
        "DatabufShareSteps": lambda: {
            **{"positions": [0, 4], "size": 7},
            **{"batch_size": 2, "shard_index": 1, "num_shards": 2},
        },
    }


def position_calls():
    ops = tdb.load_ops()
    shuffled = tf.data.experimental.to_variant(tf.data.Dataset.range(3).shuffle(3, seed=1))

    def counters(**arguments):
        return lambda: {"counters": ops.DatabufEpochCounters(datasets=[shuffled]), **arguments}

    return {
        "DatabufEpochCounters": lambda: {"datasets": [shuffled]},
        "DatabufReadEpochCounters": counters(),
        "DatabufWriteEpochCounters": counters(table=np.int64([[2, 0, 0]])),
        "DatabufHoldsError": lambda: {"state": state_of(iter(tf.data.Dataset.range(3)))},
        "DatabufHasEndedInput": lambda: {"state": state_of(iter(tf.data.Dataset.range(3)))},
    }


def valid_calls(folder):
    """By op, a function that gives its arguments, with resources that nothing has used yet."""
    return buffer_calls() | sequence_calls() | snapshot_calls(str(folder)) | position_calls()
