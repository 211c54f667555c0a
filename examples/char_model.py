"""Trains a character model twice: with the state carried from segment to segment, and without.

    python -m examples.char_model

The text is the Python language reference, by the Python Software Foundation, which comes with the
standard library. Without carried state the model meets each segment blind, and its validation
loss is higher.
"""

import argparse
from pydoc_data.topics import topics

import keras
import tensorflow as tf

import tf_databuf as tdb

NUM_UNROLL = 8
BATCH_SIZE = 64
NUM_BYTES = 128  # Other characters than ASCII become "?".


def paragraphs() -> list[bytes]:
    """Each once: topics share text, which would leak into the validation set."""
    found = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return [text.encode("ascii", "replace") for text in dict.fromkeys(found) if len(text) > 40]


def segments(texts: list[bytes], passes: int | None) -> tf.data.Dataset:
    def next_characters(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        characters = tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int32)
        return characters[:-1], characters[1:]

    dataset = tf.data.Dataset.from_tensor_slices(texts).shuffle(len(texts), seed=0)
    # Repeating first keeps every row busy. A pass on its own ends with nearly empty batches.
    return dataset.repeat(passes).map(next_characters).apply(tdb.segment(NUM_UNROLL, BATCH_SIZE))


def make_model(carry: bool, units: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    features = {
        "inputs": keras.Input([NUM_UNROLL], dtype="int32", name="inputs"),
        "start": keras.Input([], dtype="bool", name="start"),
        "mask": keras.Input([NUM_UNROLL], dtype="bool", name="mask"),
    }
    # To forget is to treat every segment as a start.
    start = features["start"] if carry else keras.ops.logical_or(features["start"], True)
    x = keras.layers.Embedding(NUM_BYTES, 32)(features["inputs"])
    gru = tdb.CarryState(keras.layers.GRU(units, return_sequences=True))
    x = gru(x, start, mask=features["mask"])
    model = keras.Model(features, keras.layers.Dense(NUM_BYTES)(x))
    # The metric weighs every character alike; Keras's own "loss" weighs every batch alike.
    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=[keras.metrics.SparseCategoricalCrossentropy("nats", from_logits=True)],
    )
    return model


def validation_loss(carry: bool, steps: int, units: int) -> float:
    """In nats per character, on every tenth paragraph, after training on the others."""
    texts = paragraphs()
    training = segments([text for i, text in enumerate(texts) if i % 10], passes=None)
    validation = segments(texts[::10], passes=1)
    model = make_model(carry, units)
    model.fit(training, steps_per_epoch=steps, shuffle=False, verbose=0)
    return model.evaluate(validation, verbose=0, return_dict=True)["nats"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--units", type=int, default=128)
    options = parser.parse_args()
    for carry, label in [(True, "with carried state"), (False, "without")]:
        loss = validation_loss(carry, options.steps, options.units)
        print(f"Validation loss {label}: {loss:.3f} nats per character")


if __name__ == "__main__":
    main()
