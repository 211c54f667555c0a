import contextlib
import os
from unittest import mock

import pytest

from tests.s3.store import ENVIRONMENT, Bucket, Server


@pytest.fixture(scope="package")
def server():
    with mock.patch.dict(os.environ, ENVIRONMENT), contextlib.closing(Server()) as server:
        yield server


@pytest.fixture
def bucket(server):
    with contextlib.closing(Bucket(server)) as bucket:
        yield bucket
