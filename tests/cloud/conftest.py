import os
import uuid

import pytest

from tests.cloud import servers
from tests.cloud.proxy import Proxy
from tf_databuf.cloud import places


@pytest.fixture(scope="session")
def s3_port():
    with servers.s3() as port:
        yield port


@pytest.fixture(scope="session")
def azure_port():
    if not servers.find("azurite-blob"):
        pytest.skip("Azurite is not installed")
    with servers.azurite() as port:
        yield port


@pytest.fixture
def store(request, monkeypatch):
    """A proxy before a new bucket, to which the environment leads. `url` is a folder in it."""
    scheme, bucket = getattr(request, "param", "s3"), uuid.uuid4().hex
    for name in filter(places.is_read, list(os.environ)):
        monkeypatch.delenv(name)
    port = request.getfixturevalue("azure_port" if scheme == "az" else "s3_port")
    with Proxy(port) as proxy:
        if scheme == "az":
            servers.create_container(port, bucket)
        else:
            proxy.client = servers.s3_client(port)
            proxy.client.create_bucket(Bucket=bucket)
        if scheme == "gs":
            servers.open_to_all(proxy.client, bucket)
        proxy.bucket, proxy.url = bucket, f"{scheme}://{bucket}/my data"
        proxy.environment = servers.environment(proxy.endpoint)
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(places, "_places", {})
        yield proxy
