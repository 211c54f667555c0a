"""Tells the kernels which files a pipeline's Python functions open, through an audit hook."""

import contextlib
import ctypes
import enum
import functools
import glob
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tf_databuf import _native, _tf_private, paths
from tf_databuf.loader import WORKERS_EVENT
from tf_databuf.snapshots.keys import ownership


class _Access(enum.IntEnum):
    """SourceWatch::Access."""

    READ = 0
    MAY_WRITE = 1
    WRITE = 2
    LIST = 3
    START_PROCESS = 4


_TF_OPEN, _TF_LIST, _TF_GLOB = "tf_databuf.gfile", "tf_databuf.listdir", "tf_databuf.glob"
_PROCESS_EVENTS = ("os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen")
_WRITING_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL

# These read code, which the key covers in its own way.
_CODE_READERS = {"importlib._bootstrap", "importlib.metadata", "linecache"}
_POOLS = {"concurrent.futures.thread", "multiprocessing.pool"}


def _opened(path: Any, mode: Any, flags: int) -> tuple[_Access, Any]:
    if flags & _WRITING_FLAGS:
        return _Access.WRITE, path
    return _Access.MAY_WRITE if flags & os.O_RDWR else _Access.READ, path


def _opened_by_gfile(path: Any, mode: str) -> tuple[_Access, Any]:
    return _opened(path, mode, os.O_WRONLY if "r" not in mode else os.O_RDWR * ("+" in mode))


def _listed(folder: Any, pattern: Any = "*") -> tuple[_Access, Any]:
    if isinstance(folder, int):
        return _Access.LIST, folder
    return _Access.LIST, os.path.join(glob.escape(os.fsdecode(folder or "")), os.fsdecode(pattern))


def _globbed(pattern: Any, recursive: bool, folder: Any, descriptor: Any) -> tuple[_Access, Any]:
    text = os.fsdecode(pattern)
    return _listed(folder, text if recursive else text.replace("**", "*"))


# By audit event, what its arguments say was done, and to which name or descriptor.
_EVENTS: dict[str, Callable[..., tuple[_Access, Any]]] = {
    "open": _opened,
    _TF_OPEN: _opened_by_gfile,
    _TF_LIST: _listed,
    _TF_GLOB: lambda pattern: _globbed(pattern, False, None, None),
    "sqlite3.connect": lambda database: (_Access.MAY_WRITE, database),
    "os.rename": lambda source, target, *_: (_Access.WRITE, target),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "glob.glob/2": _globbed,
    "pathlib.Path.glob": _listed,
    "pathlib.Path.rglob": lambda folder, pattern: _listed(folder, f"**/{os.fspath(pattern)}"),
    **dict.fromkeys((*_PROCESS_EVENTS, WORKERS_EVENT), lambda *_: (_Access.START_PROCESS, "")),
}


_working = threading.local()


@contextlib.contextmanager
def working_for(token: str) -> Iterator[None]:
    """Inside, this thread counts as one that runs the pipeline function with that token."""
    outer: frozenset[bytes] = getattr(_working, "tokens", frozenset())
    _working.tokens = outer | {token.encode()}
    try:
        yield
    finally:
        _working.tokens = outer


@functools.cache
def report_from_now_on() -> None:
    """Python cannot remove an audit hook, so only a pipeline with Python code brings this one."""
    reporter, events, start = _Reporter(), frozenset(_EVENTS), threading.Thread.start

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:  # It is called for much else, such as every id().
            reporter.hear(event, arguments)

    @functools.wraps(start)
    def noted_start(thread: threading.Thread) -> None:  # No event tells this before Python 3.12.
        reporter.note_starter(thread)
        start(thread)

    sys.addaudithook(hook)
    threading.Thread.start = noted_start  # type: ignore[assignment,method-assign]
    _tf_private.files.audit_files(_TF_OPEN, _TF_LIST, _TF_GLOB)


class _Reporter:
    def __init__(self) -> None:
        library = str(_native.build())
        self._is_watching = ctypes.PyDLL(library).tf_databuf_is_watching
        self._is_watching.restype = ctypes.c_bool
        self._note = ctypes.CDLL(library).tf_databuf_note_access  # Hashes without the GIL.
        self._note.restype = None
        self._local = threading.local()
        # The tokens of the functions that started a thread, which works for them.
        self._starters: weakref.WeakKeyDictionary[threading.Thread, set[bytes]]
        self._starters = weakref.WeakKeyDictionary()

    def note_starter(self, thread: threading.Thread) -> None:
        if tokens := self._tokens(_callers()):
            self._starters[thread] = tokens

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_watching(None) or getattr(self._local, "busy", False):
            return
        self._local.busy = True
        try:
            # The call that is being audited will say what is wrong with its arguments.
            with contextlib.suppress(OSError, TypeError, ValueError):
                self._report(event, *_EVENTS[event](*arguments))
        finally:
            self._local.busy = False

    def _report(self, event: str, access: _Access, name: Any) -> None:
        frames = _callers()
        modules = set(map(_module_of, frames))
        if modules & _CODE_READERS:
            return
        if event in ("os.listdir", "os.scandir") and any(map(_is_globbing, frames)):
            return  # The pattern says better which names matter.
        if any(module.startswith("multiprocessing.popen_") for module in modules):
            access, name = _Access.START_PROCESS, ""  # Only forking has an event of its own.
        elif isinstance(name, int) or not (name == "" or _may_be_data(os.fsdecode(name))):
            return
        tokens = [token for token in self._tokens(frames) if self._is_watching(token)]
        for token in tokens:
            self._note(token, access, os.fsencode(name))
        if not tokens and access <= _Access.WRITE and modules & _POOLS:
            # A pool that was there before may work for any function, or for none.
            self._note(None, max(access, _Access.MAY_WRITE), os.fsencode(name))

    def _tokens(self, frames: list[FrameType]) -> set[bytes]:
        """Of the pipeline functions that this thread works for."""
        tokens = {
            token.encode() for token in map(_tf_private.graphs.token_called_by, frames) if token
        }
        tokens.update(getattr(_working, "tokens", ()))
        me = threading.get_ident()  # current_thread() would list TensorFlow's threads for good.
        for thread in self._starters.keyrefs():
            if (started := thread()) is not None and started.ident == me and started.is_alive():
                tokens |= self._starters[started]
        return tokens


def _callers() -> list[FrameType]:
    """The stack, up to a pipeline's function: tf.data may run one on its consumer's thread."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while (frame := frame and frame.f_back) is not None:
        frames.append(frame)
    calls = [
        place for place, frame in enumerate(frames) if _tf_private.graphs.token_called_by(frame)
    ]
    return frames[: calls[-1] + 1] if calls else frames


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_globbing(frame: FrameType) -> bool:
    module = _module_of(frame).partition(".")[0]
    return module == "glob" or (module == "pathlib" and frame.f_code.co_name in ("glob", "rglob"))


def _may_be_data(name: str) -> bool:
    """A library's files count as its code does, by the library's name."""
    if paths.is_url(name):
        return True
    folder = os.path.dirname(os.path.abspath(name))
    is_system = f"{folder}/".startswith(("/proc/", "/sys/")) or folder == "/dev"
    return not is_system and ownership.is_own_file(f"{folder}/_")
