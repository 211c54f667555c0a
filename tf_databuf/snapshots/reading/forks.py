"""Finds out, before a forked child reads, whether TensorFlow can run an op there at all."""

import os
import threading

import tensorflow as tf

from tf_databuf.batches.placement import on_own_cpu

# The trial takes milliseconds. Short waits add up to no false alarm in a process that is suspended.
_WAITS, _WAIT_SECONDS = 100, 0.1

_is_untried = False
_is_stuck = False


def check_runtime() -> None:
    """Raises where an op would wait for a thread of the parent's."""
    global _is_untried, _is_stuck
    if _is_untried:
        if not tf.config.experimental.get_synchronous_execution():
            raise _refusal("runs its ops asynchronously, on a thread of the parent")
        trial = threading.Thread(target=_run_a_new_op, name="tf_databuf trial", daemon=True)
        trial.start()
        for _ in range(_WAITS):
            trial.join(_WAIT_SECONDS)
        _is_untried, _is_stuck = False, trial.is_alive()
    if _is_stuck:
        raise _refusal("is locked, since a thread of the parent was running an op at the fork")


def _run_a_new_op() -> None:
    """One that no cache has takes all the runtime's locks."""
    with on_own_cpu():
        tf.raw_ops.StringFormat(inputs=[tf.constant(0)], template=f"%s {os.getpid()}")


def _refusal(reason: str) -> Exception:
    message = (
        f"This forked process cannot read a snapshot: TensorFlow {reason}. Start it with the spawn "
        'or forkserver method, as multiprocessing_context="spawn" does for PyTorch.'
    )
    return tf.errors.FailedPreconditionError(None, None, message)


def _note_fork() -> None:
    global _is_untried
    _is_untried = True


os.register_at_fork(after_in_child=_note_fork)
