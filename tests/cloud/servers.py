"""Object stores on 127.0.0.1, with dummy credentials. `make servers` installs the real ones."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
import botocore.config

from tests.processes import wait_until

USER = "dummyuser"
SECRET = base64.b64encode(b"a dummy secret").decode()

_INSTALLED = Path(__file__).parents[2] / ".venv/servers"


def find(program):
    folders = (_INSTALLED / "minio/bin", _INSTALLED / "node_modules/.bin", os.environ["PATH"])
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


@contextlib.contextmanager
def _running(command, environment, is_ready):
    """Gives the port. The words of `command` may hold {port} and {folder}."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [word.format(port=port, folder=folder) for word in command],
            env={"PATH": os.environ["PATH"], "HOME": folder, **environment},
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

        def answers():
            assert process.poll() is None, f"{command[0]} has ended"
            with contextlib.suppress(OSError):
                return is_ready(port)

        try:
            wait_until(answers, f"{command[0]} answers")
            yield port
        finally:
            process.kill()
            process.wait()


def _status(port, method, path, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, headers=headers or {})
        return connection.getresponse().status


def s3():
    """MinIO, or else moto."""
    if not (minio := find("minio")):
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"]
        return _running(command, {}, lambda port: _status(port, "GET", "/moto-api/"))
    return _running(
        [minio, "server", "--quiet", "--address", "127.0.0.1:{port}", "{folder}/data"],
        {
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_API_REQUESTS_MAX": "1000",
            **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
        },
        lambda port: _status(port, "GET", "/minio/health/cluster") == 200,
    )


def azurite():
    flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    return _running(
        [find("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", "{port}", *flags],
        {"AZURITE_ACCOUNTS": f"{USER}:{SECRET}"},
        lambda port: _status(port, "GET", "/"),
    )


def s3_client(port):
    return boto3.Session(USER, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", config=botocore.config.Config(proxies={})
    )


def open_to_all(client, bucket):
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))


def create_container(port, name):
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{key}:{value}" for key, value in headers.items())]
    text = "\n".join([*lines, f"/{USER}/{USER}/{name}", "restype:container"])
    signature = base64.b64encode(hmac.digest(base64.b64decode(SECRET), text.encode(), "sha256"))
    headers["Authorization"] = f"SharedKey {USER}:{signature.decode()}"
    assert _status(port, "PUT", f"/{USER}/{name}?restype=container", headers) == 201


def environment(endpoint):
    """Leads all three kinds of URL to `endpoint`, so that none looks for credentials elsewhere."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "GOOGLE_BASE_URL": endpoint,
        "GOOGLE_BEARER_TOKEN": SECRET,
        "AZURE_STORAGE_CONNECTION_STRING": (
            f"AccountName={USER};AccountKey={SECRET};BlobEndpoint={endpoint}/{USER}"
        ),
        "no_proxy": "127.0.0.1",
    }
