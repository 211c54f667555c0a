"""Only what is proven exact is trusted, and nothing in TensorFlow has gone unjudged."""

import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.data.experimental.ops import testing
from tensorflow.python.data.ops import dataset_ops

import tf_databuf as tdb
from tests.training.runs import Listener, Range, assert_resumes_from_every_save, train
from tf_databuf.pipelines import verdicts
from tf_databuf.pipelines.verdicts import Verdict


def registered_ops():
    tdb.load_ops()
    buffer = pywrap_tf_session.TF_GetAllOpList()
    try:
        return op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op
    finally:
        pywrap_tf_session.TF_DeleteBuffer(buffer)


def test_every_dataset_op_and_stateful_op_has_a_verdict():
    ops = registered_ops()
    judged = [op.name for op in ops if op.is_stateful or verdicts.makes_dataset(op.name)]
    assert {"RandomUniform", "ShuffleDatasetV3", "DatabufReaderDataset"} <= {*judged}
    assert [name for name in judged if verdicts.of_op(name) is None] == []


def test_whatever_takes_a_seed_of_its_kernel_is_not_exact():
    seeded = [op for op in registered_ops() if "seed2" in {attr.name for attr in op.attr}]
    trusted = {op.name for op in seeded if verdicts.of_op(op.name) is Verdict.EXACT}
    # `of_node` judges the first two by their attributes, and the third draws nothing.
    known = ("CudnnRNN", "Fractional", "ComputeAccidentalHits")
    assert [name for name in trusted if not name.startswith(known)] == []


class Sampled(dataset_ops.UnaryUnchangedStructureDataset):
    """As another library would add a dataset."""

    def __init__(self, rows):
        self._input_dataset = rows
        variant = tf.raw_ops.SamplingDataset(
            input_dataset=rows._variant_tensor, rate=0.7, seed=1, seed2=1, **self._flat_structure
        )
        super().__init__(rows, variant)


def test_a_dataset_without_a_verdict_is_reported_and_read_again(tmp_path):
    with pytest.warns(UserWarning, match="SampledDataset is not known to save"):
        assert_resumes_from_every_save(
            Listener(), lambda: Sampled(Range(9)).batch(2), tmp_path, epochs=2
        )


def test_a_stock_snapshot_is_refused_before_the_first_step(tmp_path):
    model = Listener()
    with pytest.raises(ValueError, match=r"Dataset.snapshot .* Use tdb.snapshot"):
        train(model, Range(4).snapshot(str(tmp_path / "stock")).batch(2), tmp_path / "run")
    assert not model.numbers()


def test_a_count_of_epochs_that_cannot_be_reached_is_reported(tmp_path):
    rows = Range(4).apply(tf.data.experimental.shuffle_and_repeat(4, 2, seed=1))
    with pytest.warns(UserWarning, match=r"Use shuffle\(...\).repeat"):
        train(Listener(), rows.batch(2), tmp_path)


def test_a_stage_that_only_waits_is_exact(tmp_path):
    model = Listener()
    train(model, Range(4).apply(testing.sleep(1)).batch(2), tmp_path, epochs=1)
    assert model.numbers() == [0, 1, 2, 3]


@pytest.mark.parametrize("step", ["train_step", "test_step"])
@pytest.mark.parametrize("cause", ["EagerPyFunc", "Timestamp", "samples from a buffer"])
def test_a_state_in_a_step_is_reported(tmp_path, step, cause):
    buffer = tdb.DataBuffer(tf.TensorSpec([], tf.int64), capacity=4, seed=0)
    buffer.add_batch(tf.range(4, dtype=tf.int64))
    use = {
        "EagerPyFunc": lambda: tf.py_function(lambda: 1.0, [], tf.float32),
        "Timestamp": tf.timestamp,
        "samples from a buffer": lambda: buffer.get_batch(1),
    }[cause]

    def stateful(self, data):
        return {"value": tf.reduce_sum(tf.cast(use(), tf.float32))}

    steps = {"train_step": Listener.train_step, "test_step": Listener.train_step, step: stateful}
    data = {"data": Range(4).batch(2), "validation_data": Range(2).batch(2), "epochs": 1}
    with pytest.warns(UserWarning, match=f"(?s)may not resume exactly.*{cause}"):
        train(type("Model", (Listener,), steps)(), folder=tmp_path / "reported", **data)


@pytest.mark.filterwarnings("error:tdb.fit")
def test_a_tracked_buffer_in_a_step_is_not_reported(tmp_path):
    buffer = tdb.DataBuffer(tf.TensorSpec([], tf.int64), capacity=4, seed=0)

    class Replaying(Listener):
        def train_step(self, data):
            buffer.add_batch(data)
            return super().train_step(buffer.get_batch(2))

    assert_resumes_from_every_save(
        Replaying(), lambda: Range(6).batch(2), tmp_path, epochs=2, track={"buffer": buffer}
    )
