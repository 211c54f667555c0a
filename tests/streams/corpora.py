"""Documents whose every token tells which it is, and the means to take packed rows apart."""

import numpy as np
import tensorflow as tf

import tf_databuf as tdb

EOS = -1
PLACES = 100_000  # A token is its document's number times this, and its place from 1.


def corpus(folder, lengths, first=0, **options):
    lengths = np.asarray(lengths, np.int64)
    documents = np.repeat(np.arange(len(lengths)), lengths)
    places = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    ids = tf.RaggedTensor.from_row_lengths((first + documents) * PLACES + places + 1, lengths)
    return tdb.materialize({"ids": ids, "number": np.arange(len(lengths))}, folder, **options)


def document(number, length):
    return [number * PLACES + place + 1 for place in range(length)]


def joined(batches):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)


def segments(batch):
    """For each row the tokens of each segment, once its numbering has been checked."""
    rows = []
    for ids, numbers, positions in zip(
        *(batch[name] for name in ("ids", "segment_ids", "positions")), strict=True
    ):
        sizes = np.bincount(numbers)[1:]
        padding = [0] * (len(ids) - sizes.sum())
        assert sizes.all() and ids[sizes.sum() :].tolist() == padding
        assert numbers.tolist() == [*np.repeat(np.arange(len(sizes)) + 1, sizes), *padding]
        assert positions.tolist() == [place for size in sizes for place in range(size)] + padding
        rows.append([part.tolist() for part in np.split(ids, sizes.cumsum())[:-1]])
    return rows
