"""Loads a kernel library that matches the installed TensorFlow, building one if it must.

An installed package has a copy of kernels/ in this folder, and a binary wheel has a library too.
A checkout has neither, and builds the kernels/ at its root whenever they change.
"""

import functools
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from tf_databuf._native import flags, toolchain
from tf_databuf._native.cache import cache_folder, mark_used, prune

BUNDLED_NAME = "libtf_databuf.so"


class Library(NamedTuple):
    path: Path
    ops: Any


def load_ops() -> Any:
    """Registers the package's ops with TensorFlow, and gives the module of their wrappers.

    Every part calls this itself. Call it in a process that only loads a SavedModel or serves
    tf.data service.
    """
    return _with_routes().ops


def build() -> Path:
    """Builds the library unless one is ready, checks that it loads, and gives its path.

    Raises:
        BuildError: There is no compiler or no writable cache, or the compiler failed.
    """
    return load().path


@functools.cache
def _with_routes() -> Library:
    """A process may get a URL only inside a graph."""
    from tf_databuf.cloud import kernels

    kernels.add_routes(load().path)
    return load()


@functools.cache
def load(folder: Path = Path(__file__).parent) -> Library:
    """Loads the kernels of the package whose `_native` is `folder`."""
    import tensorflow as tf

    bundled = folder / BUNDLED_NAME
    built_for = flags.recorded_version(bundled)
    remedy = ""
    if built_for == tf.__version__:
        try:
            return Library(bundled, tf.load_op_library(str(bundled)))
        except tf.errors.NotFoundError:
            # Another C library, or another build of this TensorFlow. None of it has run.
            remedy = " The kernels that came with the package were built for another system."
    elif built_for:
        remedy = (
            f" Or install TensorFlow {built_for}, which the package was built for, in place of "
            f"{tf.__version__}."
        )

    installed = (folder / "kernels").is_dir()
    try:
        path = _cached_library(folder if installed else folder.parents[1], installed)
    except toolchain.NoCompilerError as error:
        raise toolchain.NoCompilerError(f"{error}{remedy}") from None
    except OSError as error:
        raise toolchain.BuildError(
            f"tf_databuf could not build its kernels in {cache_folder()}: {error}. "
            "Set XDG_CACHE_HOME to a writable folder with 1 GB free."
        ) from None
    return Library(path, tf.load_op_library(str(path)))


def kernel_files(root: Path) -> list[Path]:
    """The sources and headers under `root`/kernels, relative to `root`."""
    paths = (path for suffix in ("cc", "h") for path in root.glob(f"kernels/**/[!.]*.{suffix}"))
    return sorted(path.relative_to(root) for path in paths)


def build_once(root: Path, library: Path) -> None:
    """Builds `root`/kernels into `library`, and leaves nothing else behind."""
    with tempfile.TemporaryDirectory(prefix=f"{library.name}.work-", dir=library.parent) as work:
        linked = Path(work, library.name)
        _compile(root, linked, objects=Path(work))
        with linked.open("rb") as file:
            os.fsync(file.fileno())  # Loading a library that a power cut truncated would crash.
        linked.replace(library)


def _compile(root: Path, library: Path, objects: Path, *more_flags: str) -> None:
    tools = toolchain.Toolchain(root, objects, [*flags.LIBRARY_FLAGS, *more_flags])
    started = time.monotonic()

    def report(done: int, total: int) -> None:
        _say(f"{done} of {total} files compiled after {time.monotonic() - started:.0f} s")

    tools.build(_units(root), library, flags.library_link_flags(), report)


def _units(root: Path) -> list[toolchain.Unit]:
    """The kernels and their core, each in halves. The same on any machine, so that it is tested."""
    sources = [file for file in kernel_files(root) if file.suffix == ".cc"]
    core = [file for file in sources if file.is_relative_to("kernels/core")]
    kernels = [file for file in sources if file not in core]
    halves = [(files[: len(files) // 2], files[len(files) // 2 :]) for files in (kernels, core)]
    return [half for both in halves for half in both if half]


def _say(news: str) -> None:
    print(f"tf_databuf: {news}.", file=sys.stderr, flush=True)


def _cached_library(root: Path, installed: bool) -> Path:
    import tensorflow as tf

    # Machines of several kinds may share a home folder, and one version has several builds.
    system = (platform.machine(), *platform.libc_ver())
    tensorflow = (tf.version.GIT_VERSION, tf.version.COMPILER_VERSION)
    name = toolchain.digest(root, kernel_files(root), *flags.LIBRARY_FLAGS, *system, *tensorflow)
    library = cache_folder() / f"libtf_databuf-{name}.so"
    if library.exists():
        mark_used(library)
        return library

    toolchain.find_compiler()  # Fail before promising anything.
    library.parent.mkdir(parents=True, exist_ok=True)
    _say(
        f"compiling the kernels for TensorFlow {tf.__version__} into {library.parent}. "
        "This happens once, and takes about two minutes on two cores"
    )
    if installed:
        with toolchain.locked(library):
            for abandoned in library.parent.glob(f"{library.name}.work-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            if not library.exists():
                build_once(root, library)
    else:
        _compile(root, library, library.parent / "objects", "-Werror")
    prune()
    return library
