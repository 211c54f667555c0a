"""Keeps the digests of the values inside a function by name, so that a notice can name one."""

import hashlib
from collections.abc import Iterable

# A snapshot's metadata holds this many at most, the outermost first.
MAX_STORED = 1000
# A mapping with more entries is data rather than settings, and counts as one value.
MAX_ENTRIES = 200
_MAX_NOTED = 50 * MAX_STORED
_MAX_NAME_LENGTH = 60

Path = tuple[str, ...]


def variable(name: str) -> str:
    """The step from a function to something that it uses."""
    return f" > {name}"


def member(name: str) -> str:
    """The step from an object, a mapping or a module to one of its values."""
    return "." + (name if name.isidentifier() else ascii(name))[:_MAX_NAME_LENGTH]


class NamedValues:
    """Values that have the same path, as the items of a list do, count together."""

    def __init__(self) -> None:
        self.digests: dict[Path, bytes] = {}

    def note(self, path: Path, digest: bytes) -> None:
        if path in self.digests:
            self.digests[path] = hashlib.sha256(self.digests[path] + digest).digest()
        elif len(self.digests) < _MAX_NOTED:
            self.digests[path] = digest


def stored(functions: Iterable[NamedValues]) -> dict[str, str]:
    """The op's `python_values`, such as {"rows > args.run_id": "5f0c…"}."""
    digests: dict[Path, set[bytes]] = {}
    for values in functions:
        for path, digest in values.digests.items():
            digests.setdefault(path, set()).add(digest)
    return {
        "".join(path).lstrip(" >."): hashlib.sha256(b"".join(sorted(digests[path]))).hexdigest()[:8]
        for path in sorted(digests, key=lambda path: (len(path), path))[:MAX_STORED]
    }
