"""Compiles and links the C++ sources against the installed TensorFlow.

An object file is named after everything that went into it, so a rebuild compiles only what
changed, and processes that share a folder of objects never see a stale or partial one.

Most of a source's compile time goes to its headers and their templates. So a first build compiles
many sources as one unit, and no two of a unit may use the same name for different things.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tf_databuf._native.flags import (
    KERNEL_WARNING_FLAGS,
    UNIT_WARNING_FLAGS,
    WARNING_FLAGS,
    tensorflow_flags,
)

_COMPILERS = ("c++", "g++", "clang++")
_MAX_JOBS = 8
REPORT_EVERY_SECONDS = 10.0

# For kernels that are compiled one by one, these are compiled ahead.
_HEAVY_HEADERS = ("dataset.h", "op_kernel.h", "resource_mgr.h", "common_shape_fns.h")
_OWN_INCLUDE = re.compile(rb'^#include "((?:kernels|tests)/[^"]+)"', re.MULTILINE)

Unit = Sequence[Path]  # Sources that one run of the compiler takes together.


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

    def build(
        self,
        units: Sequence[Unit],
        output: Path,
        link_flags: Sequence[str],
        report: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """Compiles `units` in parallel and links them; `output` appears whole or not at all.

        `report` is told now and then how many sources are done.
        """
        self._objects.mkdir(parents=True, exist_ok=True)
        if any(self._objects.glob("*.o")):  # Sources are being edited, and will be again.
            units = [part for unit in units for part in self._split_if_changed(unit)]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_JOBS)) as pool:
            jobs = {pool.submit(self._object, unit): len(unit) for unit in units}
            try:
                while wait(jobs, REPORT_EVERY_SECONDS).not_done:
                    report(sum(jobs[job] for job in jobs if job.done()), sum(jobs.values()))
            finally:
                pool.shutdown(cancel_futures=True)
        objects = [str(job.result()) for job in jobs]
        # The default linker takes seven times as long to read TensorFlow's symbols.
        linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
        self._make(output, [*self._driver, *linker, *objects, *self._link_flags, *link_flags])

    def _split_if_changed(self, unit: Unit) -> list[Unit]:
        return [unit] if self._object_path(unit).exists() else [[source] for source in unit]

    def _files(self, unit: Unit) -> set[Path]:
        return {file for source in unit for file in included_files(self._root, source)}

    def _object_path(self, unit: Unit) -> Path:
        name = digest(self._root, self._files(unit), *self._compile)
        return self._objects / f"{unit[-1].stem}-{name}.o"

    def _object(self, unit: Unit) -> Path:
        output = self._object_path(unit)
        *others, last = map(str, unit)
        more = [word for source in others for word in ("-include", source)]
        if others:
            more += UNIT_WARNING_FLAGS
        elif not output.exists() and self._is_heavy(unit):
            more += ["-include", str(self._precompiled_header()), *KERNEL_WARNING_FLAGS]
        self._make(output, [*self._compile, *more, "-c", last])
        return output

    def _is_heavy(self, unit: Unit) -> bool:
        return any(b"tensorflow/core/framework/" in self._read(file) for file in self._files(unit))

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
