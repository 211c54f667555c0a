"""Runs ops on a `tf.distribute.Server`, through a session of their own.

Remote eager execution would change the whole process, open a port in it, report an op's error at
some later call and drop that one, and fetch each output by a round trip of its own.
"""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_databuf import _tf_private

# Protocol buffers end at 2 GiB, and gRPC aborts the process that goes past that.
_MAX_MESSAGE_BYTES = 2_000_000_000
_TOO_LARGE = (
    "a call to a server carries at most 2 GB. Use smaller batches, and save or copy a large buffer "
    "in the server's own process."
)
# How long an answer may take, whatever the buffer's timeout. Ctrl-C is not seen meanwhile.
_LEAST_PATIENCE_SECONDS, _MOST_PATIENCE_SECONDS = 10.0, 120.0
# For one try at setting a session up. Also how long an exit waits for a server that is gone.
_SETUP_MS = 2000

_LOST = tf.errors.AbortedError, tf.errors.UnavailableError

Build = Callable[[list[tf.Tensor]], Any]


class _Call(NamedTuple):
    run: Callable[[Sequence[np.ndarray]], list[Any]]
    outputs: Any


def tensors_in(outputs: Any) -> list[tf.Tensor]:
    """Of what an op's wrapper gives."""
    return [] if isinstance(outputs, tf.Operation) else tf.nest.flatten(outputs)


class Connection:
    """Thread-safe. A call runs at most once. After one has lost the server, the next seeks it anew.

    Args:
        server: "host:port", or a server's `target`.
        label: starts the message of each error.
        timeout: how many seconds to wait for a server that is not up, if that is over 10.
    """

    def __init__(self, server: str, label: str, timeout: float) -> None:
        self._target = server if "://" in server else f"grpc://{server}"
        self._label, self._timeout = f"{label} on {self._target}", timeout
        self._patience = min(max(timeout, _LEAST_PATIENCE_SECONDS), _MOST_PATIENCE_SECONDS)
        self._lock, self._process = threading.Lock(), os.getpid()
        self._session: tf.compat.v1.Session | None = None
        self._calls: dict[Hashable, _Call] = {}

    def run(self, key: Hashable, build: Build, values: Sequence[np.ndarray]) -> tuple[Any, Any]:
        """Runs the op that `build` makes of a placeholder for each value, once for each `key`.

        Returns:
            The values of its outputs in a list, and what `build` gave.
        """
        if os.getpid() != self._process:
            message = "gRPC does not work in a forked child. Start actors with the spawn method."
            raise self._error(tf.errors.FailedPreconditionError, message)
        if sum(map(_bytes_of, values)) > _MAX_MESSAGE_BYTES:
            raise self._error(tf.errors.InvalidArgumentError, _TOO_LARGE)
        call = self._calls.get(key) or self._prepare(key, build, values)
        start = time.monotonic()
        try:
            return call.run(values), call.outputs
        except RuntimeError as error:
            if _tf_private.eager.hides_interrupt(error):
                raise KeyboardInterrupt from None
            raise
        except tf.errors.OpError as error:
            if time.monotonic() - start < self._patience and not isinstance(error, _LOST):
                raise self._error(type(error), _cause_of(error)) from None
            with self._lock:
                self._session, self._calls = None, {}
            message = f"the server is lost, before or after it ran this call. {_cause_of(error)}"
            raise self._error(tf.errors.UnavailableError, message) from None

    def _prepare(self, key: Hashable, build: Build, values: Sequence[np.ndarray]) -> _Call:
        deadline = time.monotonic() + max(self._timeout, self._patience)
        with self._lock:
            while key not in self._calls:
                try:
                    self._calls[key] = self._add_call(build, values)
                except tf.errors.OpError as error:
                    self._session, self._calls = None, {}
                    if not isinstance(error, (*_LOST, tf.errors.DeadlineExceededError)):
                        raise self._error(type(error), _cause_of(error)) from None
                    if time.monotonic() >= deadline:
                        message = f"no server has answered. {_cause_of(error)}"
                        raise self._error(tf.errors.UnavailableError, message) from None
            return self._calls[key]

    def _add_call(self, build: Build, values: Sequence[np.ndarray]) -> _Call:
        if self._session is None:
            self._session = tf.compat.v1.Session(self._target, tf.Graph(), _configuration())
        with self._session.graph.as_default():
            feeds = [tf.compat.v1.placeholder(tf.as_dtype(value.dtype)) for value in values]
            outputs = build(feeds)
            op = _if_small(tensors) if (tensors := tensors_in(outputs)) else outputs
            # This sends the graph, and unlike the call itself it may be tried again.
            self._session.run(tf.no_op())
        options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(self._patience * 1000))
        run = _tf_private.graphs.session_call(self._session, feeds, op, options.SerializeToString())
        return _Call(run, outputs)

    def _error(self, kind: type[tf.errors.OpError], message: str) -> tf.errors.OpError:
        return kind(None, None, f"{self._label}: {message}")


def _configuration() -> tf.compat.v1.ConfigProto:
    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=_SETUP_MS)
    # No other task of a cluster matches this filter, so the server runs every op by itself.
    config.device_filters.append("/job:tf_databuf_none")
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _if_small(tensors: list[tf.Tensor]) -> tf.Operation:
    """Gives the same tensors, or fails where they would not fit into an answer."""
    sizes = [
        tf.reduce_sum(tf.cast(tf.strings.length(each), tf.int64) + 8)
        if each.dtype == tf.string
        else tf.size(each, tf.int64) * each.dtype.size
        for each in tensors
    ]
    check = tf.raw_ops.Assert(condition=tf.add_n(sizes) <= _MAX_MESSAGE_BYTES, data=[_TOO_LARGE])
    with tf.control_dependencies([check]):
        return tf.identity_n(tensors)[0].op


def _bytes_of(array: np.ndarray) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def _cause_of(error: tf.errors.OpError) -> str:
    """The server's own words, without the session's account of its graph."""
    return re.sub(r"(?s)^From /job:\S+\n|\n(\t \[\[|Additional GRPC).*", "", error.message)
