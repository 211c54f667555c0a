"""Runnable examples: `python -m examples.NAME`."""

import os

# TensorFlow's start-up notices would bury the output. Errors still arrive as exceptions.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
