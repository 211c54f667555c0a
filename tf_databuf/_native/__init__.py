"""Finds, checks, builds and loads the kernel library."""

from tf_databuf._native.library import load_ops

__all__ = ["load_ops"]
