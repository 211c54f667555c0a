"""A job of several worker processes on 127.0.0.1."""

import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path

import tensorflow as tf

from tests.processes import Child, wait_until


def _reserve_address(stack):
    """A port that is bound and not listened on goes to no other test, yet a server can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def job(count, function):
    """Runs `function(strategy, index)` in each of `count` workers, and gives the children."""

    def work(addresses, index):
        task = {"type": "worker", "index": index}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
        os.environ["no_proxy"] = "127.0.0.1"
        return function(tf.distribute.MultiWorkerMirroredStrategy(), index)

    with contextlib.ExitStack() as stack:
        addresses = [_reserve_address(stack) for _ in range(count)]
        yield [stack.enter_context(Child(work, addresses, index)) for index in range(count)]


def results_of_job(count, function):
    def run_and_stay(strategy, index):
        """One that leaves resets the connection over which another still awaits its answer."""
        result = function(strategy, index)
        Path(folder, str(index)).touch()
        wait_until(lambda: len(os.listdir(folder)) == count, "all workers are done")
        return result

    with tempfile.TemporaryDirectory() as folder, job(count, run_and_stay) as workers:
        return [worker.result() for worker in workers]
