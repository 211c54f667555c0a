"""The parent's side of keeping the workers' copy of the source, and of its settings, up to date.

A shipment lies in one or two files in memory, which never change. An update keeps the file that
holds most of what is unchanged, so large arrays are copied only once, and writes the rest to a new
one. That ends with a table of contents. Workers map the files copy-on-write.
"""

import argparse
import collections
import contextlib
import itertools
import pickle
import struct
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tf_databuf.loader import stored_generators
from tf_databuf.loader.memory import Segment, align, anonymous_file, is_equal
from tf_databuf.loader.pickling import Parcel, Part, pack
from tf_databuf.loader.reach import Reach, is_own
from tf_databuf.loader.settings import SCALARS, Address, outline

TRAILER = struct.Struct("<Q")  # Where the table begins.

_PIECES_PER_CHUNK = 64
_MAX_STEPS = 4  # How far a setting that can't be pickled is taken apart.

Span = tuple[int, int, int]  # A file's number, a start and an end.


class Entry(NamedTuple):
    """A line in the table of contents."""

    version: int  # Of the shipment in which it last changed.
    spans: list[Span]  # Empty for a setting that can't be pickled.
    outline: str


class Shipment:
    """`source` and the settings that it can reach, as of the last `update`."""

    def __init__(self, source: Any) -> None:
        self.version = 0
        self.source = source
        self._warned: set[str] = set()
        self._files: list[_File] = []
        self._table: dict[Address | None, Entry] = {}  # The source comes last, under None.
        self._classes: set[type] = set()  # Replies need them, even if a notebook defines them anew.

    @property
    def descriptors(self) -> list[int]:
        return [file.stream.fileno() for file in self._files]

    def update(self) -> None:
        """Pickles everything again. If that gives other bytes, there is a new `version`."""
        parcels = dict(self._pack())
        kept = {key: self._unchanged(key, parcel) for key, (parcel, _) in parcels.items()}
        changed = {
            key
            for key, spans in kept.items()
            if key not in self._table or spans != self._table[key].spans
        }
        if not changed:
            return
        base = self._worth_keeping(kept.values())
        new, table = _File(), {}
        files = [new] if base is None else [self._files[base], new]
        try:
            for key, (parcel, looks) in parcels.items():
                spans = [
                    (0, *span[1:]) if span and span[0] == base else (len(files) - 1, *new.add(part))
                    for span, part in zip(kept[key], parcel.parts, strict=True)
                ]
                version = self.version + 1 if key in changed else self._table[key].version
                table[key] = Entry(version, spans, looks)
                self._classes.update(parcel.classes)
            new.finish(pickle.dumps((sys.argv, table)))
        except BaseException:
            new.stream.close()
            raise
        dropped = [file for file in self._files if file not in files]
        self._files, self._table, self.version = files, table, self.version + 1
        for file in dropped:
            file.stream.close()

    def warn(self, notices: Iterable[str]) -> None:
        """Tells the user, once each, how the workers' copy falls short."""
        for notice in notices:
            if notice not in self._warned:
                warnings.warn(notice, stacklevel=2)
                self._warned.add(notice)

    def close(self) -> None:
        while self._files:
            self._files.pop().stream.close()

    def _unchanged(self, key: Address | None, parcel: Parcel) -> list[Span | None]:
        """For each part, where it lies already."""
        spans: list[Span | None] = [None] * len(parcel.parts)
        earlier = self._table[key].spans if key in self._table else []
        for index, (part, span) in enumerate(zip(parcel.parts, earlier, strict=False)):
            if holds(self._files[span[0]].memory[span[1] : span[2]], part):
                spans[index] = span
        return spans

    def _worth_keeping(self, kept: Iterable[list[Span | None]]) -> int | None:
        """The file with the most bytes that are still needed, unless most of its bytes aren't."""
        needed: collections.Counter[int] = collections.Counter()
        for number, start, end in filter(None, itertools.chain.from_iterable(kept)):
            needed[number] += end - start
        for number, size in needed.most_common(1):
            if 2 * size >= len(self._files[number].memory):
                return number
        return None

    def _pack(self) -> Iterator[tuple[Address | None, tuple[Parcel, str]]]:
        reach = Reach(self.source)
        shared: dict[int, Address] = {}
        generators = {}
        settings = sorted(reach.settings.items(), key=lambda setting: _rank(setting[1]))
        for address, value in settings:
            try:
                parcel = pack(value, shared)
            except MemoryError:
                raise
            except Exception:
                if address not in reach.self_made:
                    yield address, (Parcel([], [], []), outline(value))
                    settings += _taken_apart(address, value)
                continue
            yield address, (parcel, outline(value))
            generators.update({id(each): each for each in parcel.generators})
            if has_identity(value):
                shared.setdefault(id(value), address)
        parcel = pack(self.source, shared, copies_files=True)
        yield None, (parcel, "")
        generators.update({id(each): each for each in parcel.generators})
        self.warn(stored_generators.unseeded(generators.values(), reach.generators))


def has_identity(value: Any) -> bool:
    """Whether other values refer to this setting, rather than hold a copy of it."""
    by_value = (*SCALARS, type, types.FunctionType, types.ModuleType)
    return type(value) not in (dict, list, tuple, set) and not issubclass(type(value), by_value)


def holds(memory: memoryview, part: Part) -> bool:
    """Whether `memory` has exactly the bytes of `part`."""
    start = 0
    for chunk in _chunks(part):
        if not is_equal(memory[start : start + len(chunk)], chunk):
            return False
        start += len(chunk)
    return start == len(memory)


def _chunks(part: Part) -> Iterator[Any]:
    if len(part) == 1:
        yield part[0]
        return
    for start in range(0, len(part), _PIECES_PER_CHUNK):
        yield b"".join(part[start : start + _PIECES_PER_CHUNK])


def _rank(value: Any) -> tuple[bool, ...]:
    """A setting can refer only to earlier ones, so those that hold nothing come first."""
    is_leaf = issubclass(type(value), (*SCALARS, *stored_generators.generator_types()))
    return not (is_leaf or type(value) is object), not has_identity(value)


def _taken_apart(address: Address, value: Any) -> list[tuple[Address, Any]]:
    """A lock in a configuration doesn't keep the rest of it from the workers."""
    if len(address.steps) < _MAX_STEPS:
        if isinstance(value, dict):
            return [(address.item(key), item) for key, item in value.items() if type(key) is str]
        with contextlib.suppress(KeyError, TypeError):
            is_plain = isinstance(value, argparse.Namespace | types.SimpleNamespace)
            if is_plain or is_own(vars(sys.modules[type(value).__module__])):
                return [(address.attribute(name), item) for name, item in vars(value).items()]
    return []


class _File:
    def __init__(self) -> None:
        self.stream = anonymous_file()

    def add(self, part: Part) -> tuple[int, int]:
        start = self.stream.tell()
        end = start + sum(map(self.stream.write, _chunks(part)))
        self.stream.write(bytes(align(end) - end))
        return start, end

    def finish(self, table: bytes) -> None:
        self.stream.write(table + TRAILER.pack(self.stream.tell()))
        self.stream.flush()
        self.memory = Segment(self.stream.fileno()).view().data
