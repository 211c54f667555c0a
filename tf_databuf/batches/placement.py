"""Where the ops run that NumPy batches need.

By default an eager op's numbers go to a GPU first, where TensorFlow then claims all memory.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private


@contextlib.contextmanager
def on_own_cpu() -> Iterator[None]:
    """At once and in this process, whatever graph or device the caller has chosen."""
    with _tf_private.eager.eagerly(), tf.device(None), tf.device("CPU:0"):
        yield


def off_gpus() -> contextlib.AbstractContextManager[Any]:
    """For a dataset that may be read either way. It leaves a graph, and the task, as they are."""
    return tf.device("CPU:0") if tf.executing_eagerly() else contextlib.nullcontext()
