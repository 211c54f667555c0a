"""Loads the kernel library that matches the installed TensorFlow."""

import functools
import os
from pathlib import Path
from typing import Any

from tf_databuf._native import toolchain

_ROOT = Path(__file__).parents[2]


def cache_folder() -> Path:
    """Where libraries built on this machine are kept."""
    import tensorflow as tf

    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "tf_databuf", f"tensorflow-{tf.__version__}")


def build() -> Path:
    """Builds the library unless it is up to date, and gives its path."""
    files = [path.relative_to(_ROOT) for path in _ROOT.glob("kernels/**/*.[ch]*")]
    library = cache_folder() / f"libtf_databuf-{toolchain.digest(_ROOT, files)}.so"
    if not library.exists():
        flags = [*toolchain.LIBRARY_FLAGS, "-Werror"]
        tools = toolchain.Toolchain(_ROOT, cache_folder() / "objects", flags)
        sources = sorted(file for file in files if file.suffix == ".cc")
        tools.build(sources, library, ["-shared", "-Wl,--no-undefined"])
    return library


@functools.cache
def load_ops() -> Any:
    """Registers the package's ops with TensorFlow, and gives the module of their wrappers.

    Every part calls this itself. Call it in a process that only loads a SavedModel or serves
    tf.data service.
    """
    import tensorflow as tf

    return tf.load_op_library(str(build()))
