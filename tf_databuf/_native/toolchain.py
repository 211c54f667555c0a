"""Compiles and links the C++ sources against the installed TensorFlow.

An object file is named after everything that went into it, so a rebuild compiles only what
changed, and processes that share a folder of objects never see a stale or partial one.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tf_databuf._native.flags import KERNEL_WARNING_FLAGS, WARNING_FLAGS, tensorflow_flags

_COMPILERS = ("c++", "g++", "clang++")
_MAX_JOBS = 8  # Each takes up to a gigabyte.

# Parsing these is most of a kernel's compile time, so they are compiled once.
_HEAVY_HEADERS = ("dataset.h", "op_kernel.h", "resource_mgr.h", "common_shape_fns.h")
_OWN_INCLUDE = re.compile(rb'^#include "((?:kernels|tests)/[^"]+)"', re.MULTILINE)


class BuildError(RuntimeError):
    """The kernels could not be compiled."""


class NoCompilerError(BuildError):
    """There is no C++ compiler to run."""


def find_compiler(name: str | None = None) -> list[str]:
    """The command of the compiler `name`, or else of $CXX, or else of the system's."""
    name = (name or os.environ.get("CXX", "")).strip()
    candidates = [name] if name else _COMPILERS
    for command in map(shlex.split, candidates):
        if shutil.which(command[0]):
            return command
    raise NoCompilerError(
        f"tf_databuf has to compile its kernels, but found no C++ compiler (it looked for "
        f"{', '.join(candidates)}). Install g++ or clang++, or set CXX to a C++17 compiler."
    )


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    """Holds the lock for making `path`, and gives its descriptor."""
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield lock.fileno()
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if a child has a copy.


def included_files(root: Path, source: Path) -> set[Path]:
    """`source` and the project's headers that it includes, directly or not, relative to `root`."""
    found, pending = {source}, [source]
    while pending:
        for name in _OWN_INCLUDE.findall((root / pending.pop()).read_bytes()):
            header = Path(name.decode())
            if header not in found:
                found.add(header)
                pending.append(header)
    return found


def digest(root: Path, files: Iterable[Path], *settings: str) -> str:
    """A short name for the contents of `files` together with `settings`."""
    hashed = hashlib.sha256("\0".join(settings).encode())
    for file in sorted(files):
        hashed.update(f"\0{file}\0".encode() + (root / file).read_bytes())
    return hashed.hexdigest()[:20]


class Toolchain:
    """Builds sources under `root` with one set of flags, keeping objects in `objects`."""

    def __init__(
        self, root: Path, objects: Path, flags: Sequence[str], compiler: str | None = None
    ) -> None:
        compile_flags, self._link_flags = tensorflow_flags()
        self._root = root
        self._objects = objects
        self._driver = [*find_compiler(compiler), *flags, "-pthread"]
        self._compile = [*self._driver, *compile_flags, *WARNING_FLAGS, "-I."]

    def build(self, sources: Sequence[Path], output: Path, link_flags: Sequence[str]) -> None:
        """Compiles `sources` in parallel and links them; `output` appears whole or not at all."""
        self._objects.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_JOBS)) as pool:
            objects = [str(path) for path in pool.map(self._object, sources)]
        # The default linker takes seven times as long to read TensorFlow's symbols.
        linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
        self._make(output, [*self._driver, *linker, *objects, *self._link_flags, *link_flags])

    def _object(self, source: Path) -> Path:
        files = included_files(self._root, source)
        output = self._objects / f"{source.stem}-{digest(self._root, files, *self._compile)}.o"
        heavy = any(b"tensorflow/core/framework/" in self._read(file) for file in files)
        precompiled = []
        if heavy and not output.exists():
            precompiled = ["-include", str(self._precompiled_header()), *KERNEL_WARNING_FLAGS]
        self._make(output, [*self._compile, *precompiled, "-c", str(source)])
        return output

    def _read(self, file: Path) -> bytes:
        return (self._root / file).read_bytes()

    def _precompiled_header(self) -> Path:
        header = self._objects / f"tensorflow-{digest(self._root, (), *self._compile)}.h"
        text = "".join(f'#include "tensorflow/core/framework/{name}"\n' for name in _HEAVY_HEADERS)
        with header.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if header.stat().st_size == 0:
                file.write(text)
        self._make(header.with_suffix(".h.gch"), [*self._compile, "-xc++-header", str(header)])
        return header

    def _make(self, output: Path, command: list[str]) -> None:
        """Runs `command` to write `output`, unless another process gets there first."""
        with locked(output) as lock:
            if output.exists():
                return
            partial = output.with_name(f"{output.name}.partial")
            done = subprocess.run(
                [*command, "-o", str(partial)],
                cwd=self._root,
                capture_output=True,
                errors="replace",
                pass_fds=[lock],  # A compiler that outlives this process still owns `partial`.
            )
            if done.returncode != 0:
                raise BuildError(
                    f"Could not build {output.name}: {command[0]} ended with status "
                    f"{done.returncode}.\n{done.stderr[-8000:]}"
                )
            partial.replace(output)
