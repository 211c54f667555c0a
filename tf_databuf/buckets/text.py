"""Reads sentences, one a line, from text files as people really save them."""

import codecs
import contextlib
import gzip
import io
import itertools
import unicodedata
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

from tf_databuf.paths import PathLike

MAX_LINE_CHARACTERS = 2**24

_HEAD_BYTES = 2**16
_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_ARCHIVES = {b"PK\x03\x04": "zip", b"\xfd7zXZ\x00": "xz", b"\x28\xb5\x2f\xfd": "Zstandard"}
_BYTE_ORDER_MARKS = {  # UTF-32's begin like UTF-16's, so they come first.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}

# A decoder works ahead of the line that is being read. To blame the right line, it leaves this
# lone surrogate, which no valid text holds, in place of bad bytes.
_UNDECODABLE = "\udc80"
_MARK_UNDECODABLE = "tf_databuf.mark"


def _mark_undecodable(error: Any) -> tuple[str, int]:
    return _UNDECODABLE, error.end


codecs.register_error(_MARK_UNDECODABLE, _mark_undecodable)


def split_words(line: str) -> list[str]:
    """Splits at any white space. Byte-order marks go, and accents take their composed form."""
    return unicodedata.normalize("NFC", line.replace("\ufeff", "")).split()


def read_sentences(
    path: PathLike,
    encoding: str | None = None,
    on_bytes: Callable[[int], object] = lambda _: None,
) -> Generator[list[str], None, None]:
    """Yields the words of each line. Only a line feed ends a line. The file may be a pipe.

    Args:
        path: a text file, gzipped or not.
        encoding: that of a file with no byte-order mark; by default UTF-8 or UTF-16.
        on_bytes: is told the size of each read from the file.
    """
    number = 0
    try:
        with open(path, "rb") as file:
            text = _decoded(path, file, encoding, on_bytes)
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if fault := _fault(line, number, text.encoding):
                    raise ValueError(f"{path}, line {number}: {fault}")
                words = split_words(line)
                if words or line.endswith("\n"):  # Spaces after the last line feed are no line.
                    yield words
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path}, after line {number}: the gzip data is damaged or cut short ({error})."
        ) from None


def read_pairs(
    source: PathLike,
    target: PathLike,
    encoding: str | None = None,
    on_bytes: Callable[[int], object] = lambda _: None,
) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the words of each line of `source` with those of the same line of `target`.

    Blank lines after the last words of both files are no pairs, however many each file has.
    """
    blank = 0  # Pairs that are held back until more words come.
    with (
        contextlib.closing(read_sentences(source, encoding, on_bytes)) as sources,
        contextlib.closing(read_sentences(target, encoding, on_bytes)) as targets,
    ):
        for paired, (left, right) in enumerate(itertools.zip_longest(sources, targets)):
            if left is None:
                return _check_rest(target, source, paired, itertools.chain([right], targets))
            if right is None:
                return _check_rest(source, target, paired, itertools.chain([left], sources))
            if left or right:
                yield from itertools.repeat(([], []), blank)
                yield left, right
            blank = 0 if left or right else blank + 1


def _check_rest(longer: object, shorter: object, paired: int, rest: Iterator[list[str]]) -> None:
    lines, blank = paired, True
    for words in rest:
        lines += 1
        blank = blank and not words
    if not blank:
        raise ValueError(
            f"{longer}, line {paired + 1}: the file has {lines} lines, but {shorter} has {paired}. "
            "Each line needs its translation."
        )


def _fault(line: str, number: int, encoding: str) -> str | None:
    if _UNDECODABLE in line:
        return (
            f"some bytes are not valid {encoding}. Save the file as UTF-8, or name its encoding, "
            "such as cp1252."
        )
    if "\0" in line:
        return "there is a NUL character. If this is a text file, name its encoding."
    if number == 1 and not line.endswith("\n") and "\r" in line.strip():
        return "carriage returns alone do not end a line. Save the file with LF or CRLF line ends."
    if len(line) > MAX_LINE_CHARACTERS:
        return f"the line has over {MAX_LINE_CHARACTERS} characters. Put one sentence on each line."
    return None


def _decoded(
    path: object, file: io.BufferedIOBase, encoding: str | None, on_bytes: Callable[[int], object]
) -> io.TextIOWrapper:
    head, stream = _peek(file, on_bytes)
    if head.startswith(_GZIP_MAGIC):
        head, stream = _peek(gzip.GzipFile(fileobj=stream))
    for magic, kind in _OTHER_ARCHIVES.items():
        if head.startswith(magic):
            raise ValueError(f"{path} is packed with {kind}. Unpack it, or use gzip.")
    try:
        return io.TextIOWrapper(stream, _encoding(head, encoding), _MARK_UNDECODABLE, newline="\n")
    except LookupError:
        raise ValueError(f"{encoding!r} is not the name of a text encoding.") from None


def _encoding(head: bytes, given: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if given is not None and codecs.lookup(given).name not in ("utf-16", "utf-32"):
        return given
    # With no mark, the zero bytes beside the line feeds give away wide text and its byte order.
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if 2 * head.decode(encoding, "ignore").count("\n") > head.count(b"\n"):
            return encoding
    return "utf-8"


def _peek(
    file: io.BufferedIOBase, on_bytes: Callable[[int], object] = lambda _: None
) -> tuple[bytes, io.BufferedReader]:
    """The first bytes of `file`, and a stream of all its bytes. A pipe could not seek back."""
    stream: Any = io.BufferedReader(_FullReads(file, on_bytes), _HEAD_BYTES)
    return stream.peek(_HEAD_BYTES), stream


class _FullReads(io.RawIOBase):
    """Fills each read, however slowly a pipe delivers, so that one peek sees enough."""

    def __init__(self, file: io.BufferedIOBase, on_bytes: Callable[[int], object]) -> None:
        self._file = file
        self._on_bytes = on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self._on_bytes(size)
        return size
