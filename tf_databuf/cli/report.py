"""What a command gives back, and how it is put into words."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

FAILED = 1
MISTAKE = 2  # As argparse exits.

SECONDS_IN = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


class Report(NamedTuple):
    data: Any  # For --json.
    lines: list[str]  # Not yet escaped.
    exit_code: int = 0


Command = tuple[Callable[[argparse.Namespace], Report], Callable[[argparse.ArgumentParser], object]]


def escape(text: str) -> str:
    """`text` with nothing in it that a terminal would act on, or cannot encode."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def message_of(error: Exception) -> str:
    """Without the name of the op that TensorFlow puts around a kernel's words."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    message = str(getattr(error, "message", error))
    if message.startswith("{{"):
        message = message.partition("}} ")[2]
    return message.partition(" [Op:")[0].partition("\n\t [[")[0]


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Aligned lines. The columns numbered in `right` are set flush right."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def size(count: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 10**power:
            return f"{count / 10**power:.1f} {unit}"
    return f"{count} B"


def age(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= SECONDS_IN[unit]), "s")
    return f"{max(0, int(seconds // SECONDS_IN[unit]))}{unit}"
