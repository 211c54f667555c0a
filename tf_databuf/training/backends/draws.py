"""Makes the stateful random ops of a step draw by the step's number, so that none needs saving."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.randomness.keyed import Keyed
from tf_databuf.training.backends import usage
from tf_databuf.training.backends.usage import Usage
from tf_databuf.training.feeds.feed import global_seed

_KEYS_PER_WORKER = 1 << 44


def first_key(worker: int) -> int:
    """That of a worker's first training step. The others count on from it."""
    return worker * _KEYS_PER_WORKER


def test_keys(key: int) -> Iterator[int]:
    """Those of the validation before the step with this key. No training step's is negative."""
    return itertools.count(-(2**63) + _scrambled(key, bits=62))


class TracedStep:
    """A concrete function of a batch, which is called with a key too.

    Attributes:
        draws: whether it has stateful random ops. If not, it is called just as it was traced.
    """

    def __init__(self, function: Any, jit_compile: bool) -> None:
        keyed = Keyed(function, with_generators=False)
        self.draws = keyed.draws
        self._function, self._keyed = function, keyed if keyed.draws else None
        if not self.draws:
            return

        def call(batch: Any, key: tf.Tensor) -> Any:
            arguments = [each for each in _flat(batch) if each is not None]
            results = iter(keyed.inline(arguments, tf.bitcast(key[None], tf.uint64)))
            logs = function.structured_outputs
            flat = [None if each is None else next(results) for each in _flat(logs)]
            return tf.nest.pack_sequence_as(logs, flat, expand_composites=True)

        (specs,), _ = function.structured_input_signature
        compiled = tf.function(call, autograph=False, jit_compile=jit_compile)
        self._with_key = compiled.get_concrete_function(specs, tf.TensorSpec([], tf.int64))

    def __call__(self, batch: Any, key: int | tf.Tensor) -> Any:
        if self.draws:
            return self._with_key(batch, tf.convert_to_tensor(key, tf.int64))
        return self._function(batch)

    def usage(self) -> Usage:
        graph = self._keyed.graph if self._keyed else self._function.graph.as_graph_def()
        return usage.of_function(self._function, graph)


class EagerDraws:
    """Gives the eager ops of each step a global seed of their own."""

    def __init__(self) -> None:
        self._has_begun = False

    def under(self, key: int) -> contextlib.AbstractContextManager[None]:
        if not self._has_begun:  # An earlier call may have left kernels that have these seeds.
            self._has_begun = True
            _tf_private.eager.drop_kernels()
        return _tf_private.eager.eager_seed(_scrambled((global_seed(), key), bits=31))


def _scrambled(value: Any, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:8], "little") % 2**bits


def _flat(nest: Any) -> list[Any]:
    return tf.nest.flatten(nest, expand_composites=True)
