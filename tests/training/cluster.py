"""A job of several worker processes on 127.0.0.1."""

import contextlib
import json
import os
import socket

import tensorflow as tf

from tests.processes import Child


def _free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


@contextlib.contextmanager
def job(count, function):
    """Runs `function(strategy, index)` in each of `count` workers, and gives the children."""
    addresses = _free_addresses(count)

    def work(index):
        task = {"type": "worker", "index": index}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
        os.environ["no_proxy"] = "127.0.0.1"
        return function(tf.distribute.MultiWorkerMirroredStrategy(), index)

    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Child(work, index)) for index in range(count)]


def results_of_job(count, function):
    with job(count, function) as workers:
        return [worker.result() for worker in workers]
