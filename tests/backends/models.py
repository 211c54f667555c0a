"""Models that compile quickly, and their data."""

import keras

from tests.training import runs


def linear(*before, **compile_arguments):
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Sequential([keras.Input([3]), *before, dense])
    model.compile("sgd", "mse", **compile_arguments)
    return model


def dropout_model():
    return linear(keras.layers.Dropout(0.1, seed=1))


def in_order():
    """Two batches."""
    return runs.rows().batch(5)
