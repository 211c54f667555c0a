"""Every private name of TensorFlow or Keras that the package uses."""

from tf_databuf._tf_private import checkpoints, datasets, eager, files, graphs, models, specs

__all__ = ["checkpoints", "datasets", "eager", "files", "graphs", "models", "specs"]
