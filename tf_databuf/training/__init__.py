"""Checkpoints that survive a crash, and Keras training that resumes exactly."""

from tf_databuf.training.checkpointer import Checkpointer
from tf_databuf.training.keras_fit import fit
from tf_databuf.training.weights import load_weights

__all__ = ["Checkpointer", "fit", "load_weights"]
