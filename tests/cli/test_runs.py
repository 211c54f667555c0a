"""`tf-databuf info` on a folder of checkpoints."""

import re
import shutil

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.cli.test_commands import command as command
from tests.training.runs import Crash, CrashAfter, Listener, make_model, rows, shuffled
from tests.training.test_checkpointer import flip_a_bit
from tests.training.test_load_weights import RELEASED


def test_a_run_shows_its_checkpoints_step_and_last_metrics(command, tmp_path):
    def fit(**arguments):
        arguments |= {"validation_data": rows().batch(10), "save_every": 1, "verbose": 0}
        return tdb.fit(model, shuffled(), folder, **arguments).history

    folder, model = tmp_path / "run[1]", make_model()
    last = {name: values[-1] for name, values in fit(epochs=2).items()}
    text = command("info", folder)
    assert "step 6, after epoch 2\nLast epoch: " in text
    assert f"val_loss {last['val_loss']:.5g}" in text

    with pytest.raises(Crash):
        fit(epochs=3, callbacks=[CrashAfter(1)])
    data = command("info", folder, "--json")
    assert (data["step"], data["epoch"], data["batch"], data["last_epoch"]) == (7, 2, 1, last)
    assert set(data["metrics"]) == {"loss", "accuracy"}
    assert [each["step"] for each in data["checkpoints"]] == [7, 6, 6]
    files = [file for file in folder.glob("step-7-*") if file.suffix != ".json"]
    assert data["checkpoints"][0]["bytes"] == sum(file.stat().st_size for file in files)
    text = command("info", folder)
    assert "step 7, after batch 1 of epoch 3\nThis epoch: " in text
    assert f"accuracy {data['metrics']['accuracy']:.5g}" in text
    assert re.search(r"step-7-\d+ +7 +[\d.]+ kB +\d+[sm]", text)


def test_a_run_of_release_0_1_also_in_a_workers_folder(command, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "worker-0-of-2")
    for folder in (RELEASED, tmp_path):
        data = command("info", folder, "--json")
        assert [each["step"] for each in data["checkpoints"]] == [4, 3]
        assert data["last_epoch"]["loss"] > data["metrics"]["loss"] > 0


def test_logs_that_are_no_finite_numbers(command, tmp_path):
    class Odd(Listener):
        def train_step(self, data):
            return {"loss": tf.constant(float("nan")), "by_class": tf.ones(2), "flag": True}

    tdb.fit(Odd(), tf.data.Dataset.range(2).batch(1), tmp_path, verbose=0)
    assert command("info", tmp_path, "--json")["metrics"] == {"loss": "nan", "flag": 1}
    assert "loss nan" in command("info", tmp_path)


def test_a_checkpointers_folder_shows_its_metadata_until_it_is_damaged(command, tmp_path):
    assert "no snapshot" in command("info", tmp_path, code=2)
    tdb.Checkpointer(tmp_path).save(1200, {"loss": 0.5})
    assert 'step 1,200\nMetadata: {"loss": 0.5}' in command("info", tmp_path)
    flip_a_bit(tmp_path / "step-1200-1.index")
    with pytest.warns(RuntimeWarning):
        assert "is damaged" in command("info", tmp_path, code=1)
