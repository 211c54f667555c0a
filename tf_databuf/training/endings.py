"""Keeps Keras's loops from taking an error for the end of the data."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


class NotTheEndError(Exception):
    """Carries an error past those loops."""


@contextlib.contextmanager
def past_keras(*kinds: type[Exception]) -> Iterator[None]:
    """A full disk, for one, is an OutOfRangeError."""
    try:
        yield
    except (tf.errors.OutOfRangeError, *kinds) as error:
        raise NotTheEndError(error) from None
