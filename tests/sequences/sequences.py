"""Sequences of many lengths, for the tests."""

import numpy as np
import tensorflow as tf

LENGTHS = [7, 1, 0, 12, 3, 6, 4]


def random_sequences(lengths=LENGTHS, step_shape=(2,)):
    generator = np.random.default_rng(0)
    return [generator.normal(size=(length, *step_shape)).astype("float32") for length in lengths]


def dataset_of(sequences):
    """A checkpointable dataset of `{"id": number, "x": sequence}`."""
    values = tf.constant(np.concatenate(sequences))
    bounds = tf.constant(np.cumsum([0, *map(len, sequences)]))
    return tf.data.Dataset.range(len(sequences)).map(
        lambda id: {"id": id, "x": values[bounds[id] : bounds[id + 1]]}
    )


def assert_equal_to_whole_passes(layer, sequences, pieces):
    """`pieces` has (id, outputs at the true steps) for every segment, in time order."""
    for id, sequence in enumerate(sequences):
        if len(sequence):
            whole = tf.nest.flatten(layer(sequence[None]))[0][0]
            joined = np.concatenate([piece for owner, piece in pieces if owner == id])
            np.testing.assert_allclose(joined, whole, atol=1e-5)
