"""What `fit` tells the user without stopping."""

import warnings


def warn(message: str) -> None:
    """The warning is the message's, not a line's: Keras's loop lies between it and the caller."""
    warnings.warn(f"tdb.fit: {message}", stacklevel=2)


def saved_holds(what: str, remedy: str) -> None:
    warn(f"{what} has changed in the script, but the checkpoint's value holds. {remedy}")
