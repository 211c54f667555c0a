"""Checkpoints that survive a crash, and Keras training that resumes exactly."""

from tf_databuf.training.checkpointer import Checkpointer

__all__ = ["Checkpointer"]
