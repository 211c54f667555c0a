"""Fails the first I/O call of an action, then the second, and so on, through shim.c.

By default the calls take turns with the errnos. With TDB_EVERY_FAULT=1 each call gets each errno.
"""

import contextlib
import ctypes
import dataclasses
import errno
import itertools
import os

import cloudpickle

from tests.processes import DEADLINE_SECONDS, Child

ERRNOS = [
    *(errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ESTALE, errno.EMFILE),
    *(errno.ENFILE, errno.EROFS, errno.EACCES, errno.ENOMEM, errno.ETIMEDOUT, errno.EINTR),
    *(errno.EPERM, errno.ENODEV, errno.ENOTCONN, errno.EOVERFLOW, errno.EBUSY),
]
# TensorFlow gives these the codes that mean something else: OutOfRange, Aborted and NotFound.
MISLEADING = [errno.EFBIG, errno.ESTALE, errno.ENODEV]
EVERY_FAULT = bool(os.environ.get("TDB_EVERY_FAULT"))
FOR_GOOD = 1 << 60


def run_pickled(call):
    """This process imports no TensorFlow, and leaves the unpickling to its child."""

    def run():
        function, *args = cloudpickle.loads(call)
        return function(*args)

    with Child(run) as child:
        return child.result(DEADLINE_SECONDS * (50 if EVERY_FAULT else 1))


@dataclasses.dataclass
class Fault:
    """From call number `call` on, `count` calls fail. `kinds` limits which calls are counted."""

    number: int
    call: int = 0
    count: int = FOR_GOOD
    kinds: str = ""
    unmappable: bool = False  # Then files are read with plain calls, as on some mounts.
    spares_indexes: bool = False  # TensorFlow crashes if a read of an index fails in a restore.
    struck: str = ""  # The kind of the first call that failed.
    calls: int = 0
    error: Exception | None = None

    @contextlib.contextmanager
    def under(self, folder):
        shim = ctypes.CDLL(None)
        shim.shim_failed_kind.restype = ctypes.c_char_p
        first, last = ctypes.c_long(self.call), ctypes.c_long(self.call + self.count - 1)
        shim.shim_forbid_mapping(self.unmappable)
        shim.shim_spare_indexes(self.spares_indexes)
        shim.shim_arm(os.fsencode(folder), self.kinds.encode(), first, last, self.number)
        try:
            yield
        finally:
            shim.shim_disarm()
            self.calls = shim.shim_calls()
            if shim.shim_failures():
                self.struck = shim.shim_failed_kind().decode()

    @contextlib.contextmanager
    def caught_under(self, folder):
        """Keeps the error that the block raises, which has to be one that speaks of a fault."""
        import tensorflow as tf

        try:
            with self.under(folder):
                yield
        except (OSError, tf.errors.OpError) as error:
            self.error = error
            assert self.struck, self
            assert not isinstance(error, tf.errors.OutOfRangeError | tf.errors.DataLossError), self


def sweep(trial, stride=1, misleading_too=True):
    """Calls `trial(fault)` for one call after another, until the action has no such call.

    Returns the faults that struck. The options thin out a sweep whose trials are slow.
    """
    struck = []
    for call in itertools.count(0, 1 if EVERY_FAULT else stride):
        faults = _faults_at(call, misleading_too)
        for fault in faults:
            try:
                trial(fault)
            except Exception as error:
                raise AssertionError(f"with {errno.errorcode[fault.number]}: {fault}") from error
        if not any(fault.struck for fault in faults):
            return struck
        struck += faults


def _faults_at(call, misleading_too):
    once = [ERRNOS[call % len(ERRNOS)], *(MISLEADING if misleading_too else [])]
    lasting = [ERRNOS[(call + 7) % len(ERRNOS)]] if misleading_too else []
    if EVERY_FAULT:
        once = lasting = ERRNOS
    # A call that is interrupted is made again, and so EINTR cannot last.
    return [
        *(Fault(number, call, 1) for number in once),
        *(Fault(number, call) for number in lasting if number != errno.EINTR),
    ]
