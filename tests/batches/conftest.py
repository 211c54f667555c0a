import pytest

import tf_databuf as tdb
from tests.batches.readers import documents


@pytest.fixture(scope="session")
def snap(tmp_path_factory):
    return tdb.materialize(documents(), tmp_path_factory.mktemp("documents"))
