"""A moto server on 127.0.0.1, and the processes that use it through s3:// paths.

A process that has used tensorflow-io's S3 aborts at a normal exit. So only children use it, which
are killed, and the test itself looks at the bucket through boto3.
"""

import collections
import contextlib
import email.utils
import logging
import os
import threading
import uuid

import boto3
import botocore.config
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.processes import DEADLINE_SECONDS, Child

Request = collections.namedtuple("Request", "method path range")

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


class Server:
    """Shows each request to `watch` before it answers. `watch` may hold it up.

    S3's times are whole seconds. Here all objects have the same one, as on a very fast machine.
    """

    def __init__(self):
        self.watch = lambda request: None
        self._time = email.utils.formatdate(usegmt=True)
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _answer(self, wsgi, start_response):
        self.watch(Request(wsgi["REQUEST_METHOD"], wsgi["PATH_INFO"], wsgi.get("HTTP_RANGE")))

        def start_with_one_time(status, headers, *error):
            headers = [(k, self._time if k.lower() == "last-modified" else v) for k, v in headers]
            return start_response(status, headers, *error)

        return self._moto(wsgi, start_with_one_time)

    def close(self):
        self._server.shutdown()


class Bucket:
    """A new bucket. `url` is a path in it, and names are relative to that."""

    def __init__(self, server):
        self._server, self._name = server, uuid.uuid4().hex
        self._children = contextlib.ExitStack()
        self._client = boto3.Session("dummy", "dummy", region_name="us-east-1").client(
            "s3", endpoint_url=server.endpoint, config=botocore.config.Config(proxies={})
        )
        self._client.create_bucket(Bucket=self._name)
        self.url = f"s3://{self._name}/data"
        self.requests = []
        self.watch(lambda request: None)

    def start(self, function, *args):
        """`function(url, *args)` in a new process."""
        url, environment = self.url, {**ENVIRONMENT, "S3_ENDPOINT": self._server.endpoint}

        def main():
            os.environ.update(environment)
            return function(url, *args)

        return self._children.enter_context(Child(main))

    def run(self, function, *args):
        return self.start(function, *args).result()

    def watch(self, function):
        def record(request):
            self.requests.append(request)
            function(request)

        self._server.watch = record

    def hold_first_commit(self):
        """Holds up the next upload of a snapshot.metadata. Gives the events (held, release)."""
        held, release = threading.Event(), threading.Event()

        def hold(request):
            if is_commit(request) and not held.is_set():
                held.set()
                release.wait(DEADLINE_SECONDS)

        self.watch(hold)
        return held, release

    def names(self, ending=""):
        listed = self._client.list_objects_v2(Bucket=self._name).get("Contents", [])
        names = (entry["Key"].removeprefix("data/") for entry in listed)
        return sorted(name for name in names if name.endswith(ending))

    def get(self, name):
        return self._client.get_object(Bucket=self._name, Key=f"data/{name}")["Body"].read()

    def put(self, name, contents):
        self._client.put_object(Bucket=self._name, Key=f"data/{name}", Body=contents)

    def delete(self, name):
        self._client.delete_object(Bucket=self._name, Key=f"data/{name}")

    def close(self):
        self._children.close()


def is_commit(request):
    return request.method == "PUT" and request.path.endswith("/snapshot.metadata")
