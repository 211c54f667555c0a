"""What a command gives back, and how it is put into words."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

FAILED = 1
MISTAKE = 2  # As argparse exits.

SECONDS_IN = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}

_MAX_CHARACTERS_SHOWN = 200


class Report(NamedTuple):
    data: Any  # For --json.
    lines: list[str]  # Not yet escaped.
    exit_code: int = 0


Command = tuple[Callable[[argparse.Namespace], Report], Callable[[argparse.ArgumentParser], object]]


def message_of(error: Exception) -> str:
    """Without the name of the op that TensorFlow puts around a kernel's words."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    message = str(getattr(error, "message", error))
    if message.startswith("{{"):
        message = message.partition("}} ")[2]
    return message.partition(" [Op:")[0].partition("\n\t [[")[0]


def for_json(figures: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinities."""
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in figures.items()
    }


def shortened(text: str) -> str:
    return text[:_MAX_CHARACTERS_SHOWN] + "..." * (len(text) > _MAX_CHARACTERS_SHOWN)


def age(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= SECONDS_IN[unit]), "s")
    return f"{max(0, int(seconds // SECONDS_IN[unit]))}{unit}"
