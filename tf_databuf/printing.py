"""Puts users' text on a terminal or a page so that it stays text."""

import html as markup
import sys
from collections.abc import Iterable, Sequence


def escape(text: str) -> str:
    """`text` with nothing in it that a terminal would act on, or cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return _printable(text).encode(encoding, "backslashreplace").decode(encoding)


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


def html(text: str) -> str:
    """In a `code` element, where notebooks do not take dollar signs for mathematics."""
    return f"<code>{markup.escape(_printable(text))}</code>"


def html_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The header is text, and the cells are HTML."""
    head = "".join(f"<th>{html(cell)}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
