"""What release 0.1 wrote in parts, or only began, goes on under format 2."""

import json
import runpy
import shutil
import types
from pathlib import Path

import pytest
import tensorflow as tf

RELEASE = Path(__file__).with_name("0.1-parts")
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
UNBROKEN = json.loads((RELEASE / "files/unbroken.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "files", tmp_path / "files"))


def metadata_of(snap):
    return json.loads(Path(snap.path, "snapshot.metadata").read_text())


@pytest.fixture(params=[1, 2], ids=["as stored", "written anew"])
def snap(request):
    if request.param == 2:
        shutil.rmtree("snapshots")
    snap = program.in_parts()
    assert metadata_of(snap)["version"] == request.param
    assert (snap.identity == UNBROKEN["whole"]) == (request.param == 2)
    return snap


@pytest.mark.parametrize("name", program.READERS)
def test_a_checkpoint_over_parts_restores(snap, name):
    iterator = iter(program.READERS[name](snap))
    tf.train.Checkpoint(iterator=iterator).read(f"checkpoints/{name}")
    assert program.ids_in(iterator) == UNBROKEN[name][program.STEPS :]


@pytest.mark.filterwarnings("ignore:tdb.fit. LambdaCallback")
def test_a_run_over_parts_goes_on(snap):
    sums = program.fit(snap, "fit", stop=1) + program.fit(snap, "fit")
    assert sums == UNBROKEN["fit"][program.STEPS :]


def test_parts_of_both_versions_make_one_snapshot():
    *_, snap = (program.part(number, "begun") for number in (1, 2))
    snap.verify()
    assert snap.identity == UNBROKEN["whole"]
    assert program.ids_in(program.READERS["shuffled"](snap)) == UNBROKEN["shuffled"]
    assert {"page_bytes" in segment for segment in metadata_of(snap)["segments"]} == {False, True}


def test_a_stopped_materialize_is_continued_under_the_tensorflow_that_began_it():
    made = []
    assert program.slowly(made)[:].numpy().tolist() == list(range(20))
    assert (min(made) > 0) == tf.__version__.startswith("2.22.")  # Under another it starts over.


def test_rows_keep_their_identity_and_their_windowed_order():
    assert list(program.large()) == UNBROKEN["large"]
