"""Every op of TensorFlow that reads files makes them sources, or has the writing pass warn."""

import inspect
import json
import re
import shutil

import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

import tf_databuf as tdb
from tests.processes import wait_until
from tests.snapshots.on_disk import metadata, rows_of

Dataset = tf.data.Dataset

LIKE_A_FILE = re.compile("file|path|prefix|dir$|directory|folder|pattern|source|region|uri|url")
READ_NO_FILE = re.compile(
    "Save|Write|ToTFRecord|MergeV2Checkpoints|Debug|DumpTensor"  # They write one.
    "|Regex|TensorArrayGrad|SetStatsAggregator|DataService|DatasetFromGraph"  # They name none.
    "|MatchingFiles"  # Its result counts where a reader gets it.
    "|^(Tensor|TensorSlice|List)Dataset$"
)
# These take functions, and have tests of their own.
WITH_FUNCTIONS = {"LoadDataset", "SnapshotDatasetV2"}
WARNED_OF = {"SnapshotDataset", "ReaderReadV2", "ReaderReadUpToV2"}


def file_arguments(op):
    texts = [arg.name for arg in op.input_arg if arg.type == tf.string]
    texts += [attr.name for attr in op.attr if attr.type == "string"]
    return [name for name in texts if LIKE_A_FILE.search(name)]


def may_read_files(op):
    types = {arg.type for arg in op.input_arg}
    is_source = "Dataset" in op.name and tf.variant.as_datatype_enum not in types
    takes_text = tf.string.as_datatype_enum in types
    return (
        (file_arguments(op) or (is_source and takes_text) or op.name.startswith("ReaderRead"))
        and not READ_NO_FILE.search(op.name)
        and not op.name.startswith(("Databuf", "RegisterDataset"))
        and not any(arg.is_ref for arg in op.input_arg)  # No function can hold such an op.
    )


def registry():
    ops = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    return {op.name: op for op in ops.op if may_read_files(op)}


def call(op, folder):
    """Adds the op to the graph, with a file of its own for each argument that takes one."""

    def anything(arg):
        if arg.name in file_arguments(op):
            return tf.constant(f"{folder}/{arg.name}")
        if arg.type == tf.resource:
            return tf.raw_ops.DummyMemoryCache()
        if arg.type == tf.variant:
            return tf.data.experimental.to_variant(Dataset.range(1))
        zero = tf.zeros([], arg.type or tf.int64)
        return tf.raw_ops.PlaceholderWithDefault(input=zero, shape=None)

    fillers = {"int": 1, "string": "x", "type": tf.int64, "shape": [], "list(string)": ["x"]}
    fillers |= {"bool": False, "list(type)": [tf.int64], "list(shape)": [[]]}
    arguments = {attr.name: fillers.get(attr.type) for attr in op.attr}
    for arg in op.input_arg:
        arguments[arg.name] = [anything(arg)] if arg.type_list_attr else anything(arg)
    function = getattr(tf.raw_ops, op.name)
    needed = [
        p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty
    ]
    named = {a.name: f"{folder}/{a.name}" for a in op.attr if a.name in file_arguments(op)}
    return function(**{name: arguments[name] for name in needed} | named)


def test_the_registry_is_searched():
    assert {"ReadFile", "CacheDatasetV2", "SnapshotChunkDataset"} <= registry().keys()


@pytest.mark.parametrize(
    "name", sorted((registry().keys() & set(dir(tf.raw_ops))) - WITH_FUNCTIONS)
)
def test_an_op_that_reads_files_has_them_recorded(name, tmp_path, capfd):
    op = registry()[name]

    @tf.autograph.experimental.do_not_convert
    def function(_):
        results = [x for x in tf.nest.flatten(call(op, tmp_path)) if tf.is_tensor(x)]
        return tf.add_n([tf.constant(0), *(tf.raw_ops.Size(input=x) for x in results)])

    for argument in file_arguments(op):
        for file in (argument, f"{argument}.index"):
            (tmp_path / file).touch()
    # The op is part of the pipeline, and never runs.
    rows = Dataset.range(0).flat_map(lambda _: Dataset.range(1).map(function))
    tdb.materialize(rows, tmp_path / "s")
    recorded = json.dumps(metadata(tmp_path / "s")["ingredients"])
    if name in WARNED_OF:
        assert "will not notice" in capfd.readouterr().err
    else:
        assert file_arguments(op), f"Which argument of {name} names its files?"
        assert all(f"{tmp_path}/{argument}" in recorded for argument in file_arguments(op))


def run(dataset, tmp_path):
    return rows_of(dataset.apply(tdb.snapshot(tmp_path / "s")))


def count(tmp_path):
    return len(list(tmp_path.glob("s/*")))


def test_a_cache_file_is_a_source(tmp_path):
    def cached(start):
        return Dataset.range(start, start + 2).cache(str(tmp_path / "cache"))

    def refill(start):
        for file in tmp_path.glob("cache*"):
            file.unlink()
        if start is not None:
            rows_of(cached(start))

    refill(5)
    assert run(cached(0), tmp_path) == [5, 6]
    refill(None)  # The rows came from it.
    assert run(cached(0), tmp_path) == run(cached(0), tmp_path) == [0, 1]
    refill(None)  # They did not.
    assert (run(cached(0), tmp_path), count(tmp_path)) == ([0, 1], 2)
    refill(7)
    assert run(cached(0), tmp_path) == [7, 8]


def test_a_distributed_save_is_a_source(tmp_path, capfd):
    service = tf.data.experimental.service
    config = service.DispatcherConfig(
        work_dir=str(tmp_path / "work"), protocol="grpc", fault_tolerant_mode=True
    )
    dispatcher = service.DispatchServer(config)
    address = dispatcher.target.removeprefix("grpc://")
    worker = service.WorkerServer(service.WorkerConfig(address, heartbeat_interval_ms=50))
    for start in (0, 5):
        saved = tmp_path / f"saved from {start}"
        tf.data.experimental.distributed_save(Dataset.range(start, start + 2), str(saved), address)
        wait_until((saved / "DONE").exists, "the save is done")
        shutil.rmtree(tmp_path / "saved", ignore_errors=True)
        shutil.copytree(saved, tmp_path / "saved")
        assert sorted(run(Dataset.load(str(tmp_path / "saved")), tmp_path)) == [start, start + 1]
    assert "will not notice" not in capfd.readouterr().err
    del worker


def test_a_snapshot_of_tensorflows_own_gets_a_warning(tmp_path, capfd):
    assert run(Dataset.range(1).snapshot(str(tmp_path / "stock")), tmp_path) == [0]
    assert "the files that SnapshotDataset reads" in capfd.readouterr().err
