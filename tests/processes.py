"""Runs test code in other processes.

They are forked from a server that has imported TensorFlow and never used it, so each has a
runtime of its own and still starts at once. Functions travel by value: closures work.
"""

import multiprocessing
import time
import traceback

import cloudpickle

DEADLINE_SECONDS = 300

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tensorflow", "keras", "pytest"])


def _main(call, results):
    try:
        function, args = cloudpickle.loads(call)
        results.send_bytes(cloudpickle.dumps((function(*args), None)))
    except Exception:
        results.send_bytes(cloudpickle.dumps((None, traceback.format_exc())))


class Child:
    """`function(*args)` in a new process, which is killed at the end of a `with` block."""

    def __init__(self, function, *args):
        self._results, sender = _context.Pipe(duplex=False)
        call = cloudpickle.dumps((function, args))
        self._process = _context.Process(target=_main, args=(call, sender))
        self._process.start()
        sender.close()
        self.pid = self._process.pid

    def result(self, seconds=DEADLINE_SECONDS):
        """What the function returned. Its exception or its death fails the test."""
        assert self._results.poll(seconds), "the child hangs"
        try:
            value, error = cloudpickle.loads(self._results.recv_bytes())
        except EOFError:
            raise AssertionError(f"the child died with code {self.exit_code()}") from None
        assert error is None, error
        return value

    def done(self):
        """Whether `result` would not wait."""
        return self._results.poll()

    def exit_code(self):
        """Waits for the process to end. A signal gives its negative number."""
        self._process.join(DEADLINE_SECONDS)
        assert self._process.exitcode is not None, "the child hangs"
        return self._process.exitcode

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._results.close()


def in_new_process(function, *args):
    with Child(function, *args) as child:
        return child.result()


def forked(job):
    """What `job` returns or raises, the latter as text, in a fork of this very process."""
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(job())
        except Exception as error:
            sender.send(repr(error))

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        assert results.poll(DEADLINE_SECONDS), "the child hangs"
        return results.recv()
    finally:
        child.kill()


def wait_until(condition, what):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.005)
