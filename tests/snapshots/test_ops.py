"""The snapshot ops, called directly with wrong arguments, raise and never abort."""

import json

import pytest
import tensorflow as tf

import tf_databuf as tdb

INT = tf.constant(0, tf.int64)
OUTPUTS = {"output_types": [tf.int64], "output_shapes": [[]]}


def variant(dataset):
    return tf.data.experimental.to_variant(dataset)


def run(handle):
    spec = tf.TensorSpec(None, tf.int64)
    return list(tf.data.experimental.from_variant(handle, spec).as_numpy_iterator())


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return tdb.materialize(tf.data.Dataset.range(3), tmp_path_factory.mktemp("snap"))


def reader(snap, **changes):
    arguments = {
        **{"folder": snap.path, "stored_shard": -1, "batch_size": 0, "drop_remainder": False},
        **{"shuffle": False, "seed": 0, "shuffle_window": 0, "shard_index": 0, "num_shards": 1},
        **{"epoch": 0, "num_epochs": 1, "identity": "", "columns": [0], "flat_columns": []},
        **{"with_seeds": False, **OUTPUTS},
    }
    return tdb.load_ops().databuf_reader_dataset(**arguments | changes)


@pytest.mark.parametrize(
    "changes",
    [
        *({"folder": folder} for folder in ("", ["a", "b"], "unknown://x")),
        *({"batch_size": size} for size in (-1, [1], 2**62)),
        *({"num_shards": count} for count in (0, 2**62)),
        *({"columns": columns} for columns in ([], [1], [-1], [0, 0])),
        *({name: -2} for name in ("epoch", "num_epochs", "shuffle_window", "shard_index")),
        {"stored_shard": 2**40},
        {"num_shards": 2, "shard_index": 1},
        {"identity": "other"},
        {"with_seeds": True},
        {"output_types": [tf.string]},
        {"output_shapes": [[], []]},
        {"batch_size": 2, "flat_columns": [0]},
    ],
    ids=str,
)
def test_the_reader_refuses(snap, changes):
    assert run(reader(snap)) == [0, 1, 2]
    with pytest.raises(tf.errors.OpError):
        run(reader(snap, **changes))


def snapshot(path, **changes):
    arguments = {
        **{"input_dataset": variant(tf.data.Dataset.range(3)), "path": path},
        **{"reader_func": [], "reader_func_args": [], "shard_func": [], "shard_func_args": []},
        **{"batch_size": 0, "drop_remainder": False, "padded_shapes": [], "padding_values": []},
        **{"pinned_key": [], "key": "", "code": [], "check_sources": True, "compression": "AUTO"},
        **{"element_spec": "{}", "column_names": [""], "column_shapes": [[]], **OUTPUTS},
        "policy": json.dumps({"kind": "standard", "shards": 1, "part": 0, "parts": 1}),
    }
    return tdb.load_ops().databuf_snapshot_dataset(**arguments | changes)


@pytest.mark.parametrize(
    "changes",
    [
        *({"path": path} for path in ("", ["a"])),
        *({"key": key} for key in ("..", "a/b")),
        *({"policy": text} for text in ("", "[]", '{"kind": 3}', "[" * 5000)),
        *({"column_shapes": shapes} for shapes in ([], [[2]], [[2**40]])),
        *({"pinned_key": tensors} for tensors in ([INT], [tf.constant(["x"])])),
        {"batch_size": -1},
        {"compression": "LZ4"},
        {"element_spec": "nonsense"},
        {"output_types": [tf.float32]},
        {"padded_shapes": [[1]], "padding_values": [INT]},
        {"batch_size": 2, "padded_shapes": [[1]], "padding_values": [INT]},
        {"batch_size": 2, "padded_shapes": [1], "padding_values": [INT]},
        {"batch_size": 2, "padded_shapes": [[]], "padding_values": [tf.constant("x")]},
    ],
    ids=lambda changes: str(changes)[:50],
)
def test_the_snapshot_refuses(tmp_path, changes):
    assert run(snapshot(f"{tmp_path}/good")) == [0, 1, 2]
    with pytest.raises(tf.errors.OpError):
        run(snapshot(**{"path": f"{tmp_path}/bad", **changes}))


def test_padding_beyond_any_memory_is_an_error(tmp_path):
    rows = tf.data.Dataset.range(3).map(tf.range).apply(tdb.snapshot(tmp_path))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        list(rows.padded_batch(2, [2**50]))


def test_ops_that_take_a_dataset_refuse_any_other(snap):
    ops, other = tdb.load_ops(), variant(tf.data.Dataset.range(3))
    reports = {"output_types": [tf.string, tf.int64, tf.string], "output_shapes": [[]] * 3}
    calls = [
        lambda: ops.databuf_gather(other, [0], [tf.int64]),
        lambda: ops.databuf_gather(tf.stack([other, other]), [0], [tf.int64]),
        lambda: ops.databuf_gather(reader(snap), [0, 1], [tf.int64]),
        lambda: ops.databuf_gather(reader(snap), [[0]], [tf.int64]),
        lambda: ops.databuf_gather(reader(snap), [0], [tf.string]),
        lambda: ops.databuf_materialize_dataset(other, 0, **reports),
        lambda: ops.databuf_verify_segment(snap.path, "", -1),
        lambda: ops.databuf_open_snapshot([snap.path]),
    ]
    for call in calls:
        with pytest.raises(tf.errors.InvalidArgumentError):
            call()
