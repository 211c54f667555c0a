"""Trains Keras on a Parquet table with strings, nulls and a list column.

`python -m examples.table [FOLDER]`

It tells where a car of the 1970s was built. The 406 cars are those that Ernesto Ramos and David
Donoho collected for the 1983 ASA Data Exposition, from the vega_datasets package.
"""

import json
import sys
import tempfile
from pathlib import Path

import keras
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
import vega_datasets

import tf_databuf as tdb

ORIGINS = ["Europe", "Japan", "USA"]
NUMBERS = ["Miles_per_Gallon", "Cylinders", "Horsepower", "Weight_in_lbs", "Acceleration"]
WORD_BINS = 1024

Batch = dict[str, tf.Tensor]


def write_parquet(folder: Path) -> None:
    """Stands for the job that makes your table. Every fifth car is held out."""
    cars = pa.Table.from_pylist(json.loads(vega_datasets.data.cars.raw()))
    cars = cars.append_column("Words", pc.utf8_split_whitespace(cars["Name"]))
    for name, held_out in (("train", False), ("validation", True)):
        rows = [(row % 5 == 0) == held_out for row in range(len(cars))]
        pq.write_table(cars.filter(rows), folder / f"{name}.parquet")


def store(folder: Path, name: str) -> tdb.Snapshot:
    return tdb.from_parquet(
        folder / f"{name}.parquet",
        folder / "snapshots",
        columns=[*NUMBERS, "Words", "Origin"],
        fill={"Horsepower": 100},  # A null integer needs a value. A null float becomes NaN.
        metadata={"classes": ORIGINS},
        name=f"cars, {name}",
    )


def batches(snap: tdb.Snapshot, figures: dict, shuffle: bool) -> tf.data.Dataset:
    def scaled(batch: Batch, name: str) -> tf.Tensor:
        low, mean, high = (figures[name][figure] for figure in ("min", "mean", "max"))
        values = (tf.cast(batch[name], tf.float32) - mean) / (high - low)
        return tf.where(tf.math.is_nan(values), 0.0, values)

    def prepare(batch: Batch) -> tuple[Batch, tf.Tensor]:
        words = tf.strings.to_hash_bucket_fast(batch["Words"], WORD_BINS - 1) + 1
        features = {
            "numbers": tf.stack([scaled(batch, name) for name in NUMBERS], axis=1),
            "words": tf.where(batch["Words"] == "", tf.zeros_like(words), words),  # The padding.
        }
        return features, tf.argmax(batch["Origin"][:, None] == snap.metadata["classes"], axis=1)

    return snap.dataset(batch_size=32, shuffle=shuffle).map(prepare)


def build_model() -> keras.Model:
    numbers = keras.Input([len(NUMBERS)], name="numbers")
    words = keras.Input([None], dtype="int64", name="words")
    embedded = keras.layers.Embedding(WORD_BINS, 8, mask_zero=True)(words)
    joined = keras.layers.concatenate([numbers, keras.layers.GlobalAveragePooling1D()(embedded)])
    scores = keras.layers.Dense(len(ORIGINS), "softmax")(keras.layers.Dense(32, "relu")(joined))
    model = keras.Model({"numbers": numbers, "words": words}, scores)
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main(folder: Path) -> float:
    """Gives the accuracy on the cars that were held out."""
    keras.utils.set_random_seed(0)
    write_parquet(folder)
    train, validation = store(folder, "train"), store(folder, "validation")
    figures = train.describe()
    print(figures)

    model = build_model()
    tdb.fit(model, batches(train, figures, shuffle=True), folder / "run", epochs=12, verbose=0)
    _, accuracy = model.evaluate(batches(validation, figures, shuffle=False), verbose=0)
    print(f"Right about {accuracy:.0%} of {len(validation)} other cars.")
    return accuracy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Path(sys.argv[1] if sys.argv[1:] else scratch)
        chosen.mkdir(parents=True, exist_ok=True)
        main(chosen)
