"""How paths are taken. No test here reaches a network."""

import sys
import types
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf import paths


@pytest.fixture
def version(monkeypatch):
    """Sets TensorFlow's version, in a process that has no S3 and cannot import it."""
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", lambda: ["", "file", "ram"])
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    return lambda text: monkeypatch.setattr(tf, "__version__", text)


@pytest.mark.parametrize(
    "use",
    [
        tdb.snapshot,
        tdb.legacy_snapshot,
        tdb.Snapshot.open,
        lambda url: tdb.materialize(tf.data.Dataset.range(3), url),
        lambda url: tdb.import_snapshot(url, "imported"),
    ],
)
@pytest.mark.parametrize("newer", ["2.18.0", "2.22.0-rc1"])
def test_s3_on_a_newer_tensorflow_names_the_cause_and_the_alternatives(use, newer, version):
    version(newer)
    message = rf"only up to TensorFlow 2\.17, and this is {newer}.*2\.16 or 2\.17, mount.*copy"
    with pytest.raises(ImportError, match=message):
        use("s3://bucket/snapshots")


def test_s3_without_the_extra_names_it(version):
    version("2.17.1")
    with pytest.raises(ImportError, match="`io` extra"):
        paths.resolve("s3://bucket")


def test_a_tensorflow_io_that_registers_nothing_is_reported(version, monkeypatch):
    version("2.16.2")
    monkeypatch.setitem(sys.modules, "tensorflow_io", types.ModuleType("tensorflow_io"))
    with pytest.raises(ImportError, match=r"does not load on TensorFlow 2\.16\.2"):
        paths.resolve("s3://bucket")


def test_a_local_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in ("data", "./data/", Path("data"), b"data", "~/data", f"file://{tmp_path}/data"):
        assert paths.resolve(path) == f"{tmp_path}/data"


@pytest.mark.parametrize("path", ["", "a\0b", "s3://", "ram:///", Path("s3://bucket/data")])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(ValueError, match=r"not a path|no bucket|pathlib"):
        paths.resolve(path)


def test_another_file_system_of_tensorflows_serves(tmp_path):
    url = f"ram://{tmp_path.name}/"
    snap = tdb.materialize(tf.data.Dataset.range(10), url)
    assert snap.path.startswith(url)
    assert tdb.Snapshot.open(snap.path)[:].numpy().tolist() == list(range(10))
