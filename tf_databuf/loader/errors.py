"""What a run raises. The user's exceptions keep their type, and get to say where they arose."""

import contextlib
import pickle
import traceback
from typing import Any

from tf_databuf.loader.pickling import dump_reply


class Closed(RuntimeError):
    """The workers were shut down under a run, by another thread or as Python exits."""

    def __str__(self) -> str:
        return "DataLoader: the loader was closed during an epoch."


class Failure:
    """An exception on its way from a worker to the parent. It need not be picklable."""

    def __init__(self, error: Exception, place: str) -> None:
        trace = "".join(traceback.format_exception(error)).rstrip()
        self._message = f"{_summary(error, place)}\n\nIn the worker:\n{trace}"
        self._kind = self._error = b""
        with contextlib.suppress(Exception):
            self._kind = dump_reply(type(error))
            self._error = dump_reply(error)

    def exception(self) -> Exception:
        kind, original = RuntimeError, None
        with contextlib.suppress(Exception):
            kind = pickle.loads(self._kind)
            original = pickle.loads(self._error)
        return _restate(kind, self._message, original)


def located(error: Exception, place: str) -> Exception:
    """What to raise for an `error` that occurred in this process."""
    return _restate(type(error), _summary(error, place), error)


class _Verbatim(str):
    """A message that KeyError prints with its line breaks."""

    def __repr__(self) -> str:
        return str(self)


def _summary(error: Exception, place: str) -> str:
    return f"DataLoader failed on {place}: {error}"


def _restate(kind: type[Exception], message: str, original: Exception | None) -> Exception:
    error = _instantiate(kind, message)
    if original is not None:
        vars(error).update(vars(original))
        if isinstance(error, OSError) and isinstance(original, OSError):
            error.errno = original.errno
        error.__cause__ = original
    return error


def _instantiate(kind: type[Exception], message: str) -> Exception:
    import tensorflow as tf  # Workers import this module, but never get here.

    if issubclass(kind, StopIteration | tf.errors.OutOfRangeError):  # They'd pass for the end.
        return RuntimeError(message)
    with contextlib.suppress(Exception):
        error = kind(_Verbatim(message))
        if str(error) == message:
            return error
    with contextlib.suppress(Exception):
        members = {"__module__": kind.__module__, "__str__": lambda _: message}
        subclass: Any = type(kind.__name__, (kind,), members)
        return subclass.__new__(subclass, message)
    return RuntimeError(message)
