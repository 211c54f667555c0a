"""Finds, checks, builds and loads the kernel library."""

from tf_databuf._native.library import build, load_ops
from tf_databuf._native.toolchain import BuildError

__all__ = ["BuildError", "build", "load_ops"]
