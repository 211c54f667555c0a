import pytest

import tf_databuf as tdb
from tf_databuf.tables import source


@pytest.fixture
def store(tmp_path):
    return lambda data, **arguments: tdb.materialize(data, tmp_path / "snapshots", **arguments)


@pytest.fixture
def small_batches(monkeypatch):
    """So that a few rows cross the end of a batch."""
    monkeypatch.setattr(source, "BATCH_ROWS", 4)
