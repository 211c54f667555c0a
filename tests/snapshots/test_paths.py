"""How paths are taken. No test here reaches a network."""

import sys
import types
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tf_databuf import paths
from tf_databuf.cloud import places


@pytest.fixture
def version(monkeypatch):
    """Sets TensorFlow's version, in a process that has no S3 and cannot import it."""
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", lambda: ["", "file", "ram"])
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    monkeypatch.setitem(sys.modules, "obstore", None)
    return lambda text: monkeypatch.setattr(tf, "__version__", text)


@pytest.mark.parametrize(
    "use",
    [
        tdb.snapshot,
        tdb.legacy_snapshot,
        tdb.Snapshot.open,
        lambda url: tdb.materialize(tf.data.Dataset.range(3), url),
        lambda url: tdb.Snapshot.open(url, cache_dir="cache"),
        lambda url: tdb.import_snapshot(url, "imported"),
    ],
)
@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.parametrize("release", ["2.17.1", "2.22.0-rc1"])
def test_an_object_store_without_the_extra_names_it(use, scheme, release, version):
    version(release)
    with pytest.raises(ImportError, match=r"need obstore.*`cloud` extra"):
        use(f"{scheme}://bucket/snapshots")


@pytest.mark.parametrize(("release", "ours"), [("2.17.1", ["gs"]), ("2.18.0", ["s3", "gs", "az"])])
def test_tensorflow_io_keeps_its_schemes_where_it_loads(release, ours, version, monkeypatch):
    version(release)
    for name in ("tensorflow_io", "obstore"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert [each for each in ("s3", "gs", "az") if places.serves(f"{each}://bucket")] == ours


def test_without_the_extra_a_scheme_of_tensorflows_own_serves(version, monkeypatch):
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", lambda: ["gs"])
    assert paths.resolve("gs://bucket/") == "gs://bucket"
    assert not places.serves("gs://bucket")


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
