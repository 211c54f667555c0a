"""A reader's batches as NumPy arrays, without tf.data."""
